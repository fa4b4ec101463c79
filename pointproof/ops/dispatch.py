"""Back end selection and numerical precision."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Literal, get_args

import torch
from torch import Tensor

from pointproof.errors import InputError

Backend = Literal["auto", "torch", "triton"]
"""`auto` is Numba on the CPU and Triton on CUDA. `triton` on the CPU requires `TRITON_INTERPRET=1`."""
Implementation = Callable[..., Tensor]

_backend: ContextVar[str | None] = ContextVar("backend", default=None)
_reduced_precision = ContextVar("reduced_precision", default=False)
_triton_implementations: dict[tuple[str, torch.device, bool], Implementation | None] = {}
_logger = logging.getLogger(__name__)


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Select `backend` in this context. It overrides the environment variable `POINTPROOF_BACKEND`."""
    token = _backend.set(backend)
    try:
        yield
    finally:
        _backend.reset(token)


@contextmanager
def use_reduced_precision(enabled: bool = True) -> Iterator[None]:
    """Allow matrix multiplications to round their operands: to int16 on the CPU, and to TF32 on CUDA.

    The relative error is about 1e-4 on the CPU and 5e-4 on CUDA. Attacks run in this context; scoring never
    does. The cuBLAS setting is global to the process, so it also applies to other threads.
    """
    token = _reduced_precision.set(enabled)
    try:
        with _use_tf32(enabled):
            yield
    finally:
        _reduced_precision.reset(token)


@contextmanager
def _use_tf32(enabled: bool) -> Iterator[None]:
    cublas = torch.backends.cuda.matmul
    previous_precision = cublas.fp32_precision
    if not torch.cuda.is_initialized() or (previous_precision == "tf32") == enabled:
        yield
        return
    # `allow_tf32` sets both of torch's flags. If they disagree, reading the older one raises.
    cublas.allow_tf32 = enabled
    try:
        yield
    finally:
        cublas.allow_tf32 = not enabled
        cublas.fp32_precision = previous_precision


def is_reduced_precision() -> bool:
    return _reduced_precision.get()


def are_cpu_kernels_cached() -> bool:
    """Return False if the first network to run on the CPU will wait several seconds for Numba to compile."""
    if _get_backend() != "auto":
        return True
    from pointproof.ops.backends.numba.kernels.matmul import apply_linear
    from pointproof.ops.backends.numba.launch import is_cached

    return is_cached(apply_linear)


def find_implementation(operator: str, x: Tensor) -> Implementation | None:
    """Return the accelerated implementation of `operator` for tensors like `x`, or None to use torch."""
    backend = _get_backend()
    if backend == "torch" or x.dtype != torch.float32 or not x.numel():
        return None
    if x.is_cuda or backend == "triton":
        return _find_triton_implementation(operator, x.device)
    return _import_implementation("numba", operator) if x.is_cpu else None


def _find_triton_implementation(operator: str, device: torch.device) -> Implementation | None:
    """Return the Triton implementation if it passes its check, which runs once per device and precision."""
    key = operator, device, is_reduced_precision()
    if key not in _triton_implementations:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return None  # The check synchronizes with the host.
        from pointproof.ops.verification import check_operator

        try:
            # Registered first, because the check calls the public operator.
            _triton_implementations[key] = _import_implementation("triton", operator)
            if _triton_implementations[key]:
                check_operator(operator, device)
        except Exception as error:
            _triton_implementations[key] = None
            _logger.warning(
                "Triton operator %s failed its check on %s, so torch is used: %r", *key[:2], error
            )
    return _triton_implementations[key]


def _get_backend() -> str:
    return _backend.get() or _read_default_backend()


@cache
def _read_default_backend() -> str:
    backend = os.environ.get("POINTPROOF_BACKEND") or "auto"
    if backend not in get_args(Backend):
        raise InputError(f"POINTPROOF_BACKEND must be one of {get_args(Backend)}, but is {backend!r}.")
    return backend


@cache
def _import_implementation(backend: str, operator: str) -> Implementation | None:
    return getattr(import_module(f"pointproof.ops.backends.{backend}"), operator, None)
