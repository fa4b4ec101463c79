"""The state of torch in this process: its threads, memory, device and random numbers."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.deterministic
from torch import nn

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def configure_process(threads: int | None = None) -> None:
    """Settings for processes that Pointproof owns: workers, training and benchmarks."""
    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is fresh pages from the kernel, which costs more than filling them.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def is_out_of_memory(error: BaseException) -> bool:
    # Torch reports a failed allocation on the CPU as a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generators, which networks and defenses draw from, and restore them on exit."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def use_reproducible_cuda(device: torch.device) -> Iterator[None]:
    """On CUDA, use deterministic algorithms, and float32 convolutions where the default is TF32."""
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        # `allow_tf32` also sets the flag of each operator, and reading it raises if those disagree with it.
        for operator in cudnn.conv, cudnn.rnn:
            stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
        stack.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
        cudnn.allow_tf32 = False
        for owner, name in (cudnn, "benchmark"), (torch.utils.deterministic, "fill_uninitialized_memory"):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, False)
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        # An operator of a user's network that has no deterministic form gets a warning, and still runs.
        torch.set_deterministic_debug_mode("warn")
        yield


@contextmanager
def use_bfloat16_matmul() -> Iterator[None]:
    """Let float32 products on the CPU go through oneDNN, which may round them. MKL is half as fast on AMD."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = previous


@contextmanager
def use_eval_mode(network: object) -> Iterator[None]:
    """Put a caller's module in eval mode, and restore each submodule's mode on exit."""
    training = (
        [module for module in network.modules() if module.training] if isinstance(network, nn.Module) else []
    )
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
