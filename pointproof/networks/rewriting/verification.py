"""Compares a fused network with its reference: outputs, input gradients and use of the random generators."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from pointproof.ops import use_reduced_precision
from pointproof.runtime import fork_seeded_rng

# A near tie between two neighbors or maxima can change a result by far more than rounding. That affects
# few inputs, unlike a fault: so all clouds must meet a loose bound, and at least one a tight bound.
_TIGHT_TOLERANCES = {"output": 1e-3, "input gradient": 2e-2}
_LOOSE_TOLERANCES = {"output": 5e-2, "input gradient": 0.5}
_INPUT_COUNT = 4
_SEED = 0x5EED

type Network = Callable[[Tensor], Tensor]


class MismatchError(Exception):
    """A fused network differs from its reference."""


@dataclass(frozen=True)
class Probe:
    """Draws seeded inputs of any size near the points of `cloud` (N, C), which is on the CPU."""

    cloud: Tensor
    is_channels_first: bool

    def draw_inputs(self, sizes: tuple[int, int], device: torch.device) -> Iterator[Tensor]:
        """Yield a few batches in the network's layout. `sizes` are the batch size and the point count."""
        generator = torch.Generator().manual_seed(_SEED)
        for _ in range(_INPUT_COUNT):
            clouds = self.cloud[torch.randint(len(self.cloud), sizes, generator=generator)]
            clouds = clouds * (0.7 + 0.3 * torch.rand(sizes[0], 1, clouds.shape[2], generator=generator))
            clouds = clouds + 0.1 * self.cloud.std() * torch.randn(clouds.shape, generator=generator)
            yield (clouds.mT if self.is_channels_first else clouds).to(device)


@dataclass(frozen=True)
class Observation:
    """`gradient` is that of a fixed random projection of `output`, or None if it was not requested."""

    output: Tensor
    gradient: Tensor | None
    next_draws: list[float]


@contextmanager
def use_reproducible_float32(device: torch.device) -> Iterator[None]:
    """Seed the generators, and suspend the reduced precision and grad mode of a caller such as an attack."""
    backends = torch.backends.mkldnn.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    precisions = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with (
            use_reduced_precision(False),
            torch.inference_mode(False),
            torch.enable_grad(),
            fork_seeded_rng(_SEED, device),
        ):
            yield
    finally:
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


def observe_network(network: Network, points: Tensor, *, with_gradient: bool) -> Observation:
    with use_reproducible_float32(points.device), torch.set_grad_enabled(with_gradient):
        points = points.detach().clone().requires_grad_(with_gradient)
        output = network(points.clone())  # which `network` may modify
        next_draws = [torch.rand((), device=device).item() for device in ("cpu", points.device)]
        gradient = torch.zeros_like(points) if with_gradient else None
        if output.requires_grad:
            projection = torch.randn(output.shape, dtype=output.dtype, device=output.device)
            # Passing `grad_outputs` instead would import sympy, which takes half a second.
            [gradient] = torch.autograd.grad((output * projection).sum(), points, materialize_grads=True)
    return Observation(output.detach(), gradient, next_draws)


def verify_equivalence(
    fused: Network, reference: Network, inputs: Iterable[Tensor], *, with_gradient: bool
) -> None:
    """Raise MismatchError unless the networks agree. Later `inputs` are used only after a near tie."""
    for points in inputs:
        expected, actual = (
            observe_network(x, points, with_gradient=with_gradient) for x in (reference, fused)
        )
        if actual.next_draws != expected.next_draws:
            raise MismatchError("the fused form uses the random generator differently")
        errors = {"output": _compute_errors(actual.output, expected.output)}
        if actual.gradient is not None and expected.gradient is not None:
            errors["input gradient"] = _compute_errors(actual.gradient, expected.gradient)
        if not all(values.max() <= _LOOSE_TOLERANCES[name] for name, values in errors.items()):
            break
        if all(values.min() <= _TIGHT_TOLERANCES[name] for name, values in errors.items()):
            return
    details = ", ".join(f"{values.max():.2g} in the {name}" for name, values in errors.items())
    raise MismatchError(f"the fused form has a relative error of {details}")


def _compute_errors(actual: Tensor, expected: Tensor) -> Tensor:
    """(B, ...) → (B,): relative L2 errors."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise MismatchError(
            f"the fused form returns {actual.dtype} {list(actual.shape)}, "
            f"not {expected.dtype} {list(expected.shape)}"
        )
    actual, expected = (x.reshape(len(x), -1).double() for x in (actual, expected))
    errors: Tensor = (actual - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1e-30)
    return errors
