"""Checks that two networks compute the same outputs and input gradients, up to rounding.

Rounding can flip a near-tie in a max or a top-k, which changes the gradient by much more than the rounding
error. Jitter removes that tie, whereas a wrong operator or a missing gradient path persists. A cloud that
fails is therefore retried with jitter, and its smallest error counts.
"""

import torch
from torch import Tensor, nn

from pointproof.errors import InputError
from pointproof.networks.onnx.errors import wrap_error

OUTPUT_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 5e-3  # A full-size DGCNN flips some tie in most clouds, usually with a smaller error.
_MAX_RETRIES = 8
_JITTER_SCALE = 1e-3  # Relative to the batch's standard deviation.


def check_repeatable(network: nn.Module, batch: Tensor) -> None:
    with torch.no_grad():
        first, *others = (_call_network(network, batch).reshape(1, -1) for _ in range(4))
    max_error = max(float(_compute_relative_errors(other, first).max()) for other in others)
    if max_error > OUTPUT_TOLERANCE:
        raise InputError(
            f"The module is random in eval mode: its outputs for one input differ by {max_error:.2g} of "
            "their norm. Only the start of farthest-point sampling may be random. Make the rest "
            "deterministic (pass `self.training` to dropout), or install the module as a plug-in."
        )


def check_equivalence(original: nn.Module, exported: nn.Module, batch: Tensor) -> None:
    """Compare the outputs and the input gradients of each cloud in `batch`, (B, ...)."""
    generator = torch.Generator().manual_seed(0)
    tolerances = torch.tensor([[OUTPUT_TOLERANCE], [GRADIENT_TOLERANCE]])
    min_errors = _compare_networks(original, exported, batch, generator)
    for _ in range(_MAX_RETRIES):
        if (min_errors <= tolerances).all():
            return
        jittered = batch + _JITTER_SCALE * batch.std() * _sample_noise(batch, generator)
        min_errors = min_errors.minimum(
            _compare_networks(original, exported, jittered, generator)
        )  # Propagates NaN.
    output_error, gradient_error = min_errors.amax(1).tolist()
    context = f"of their norm, on a batch of shape {tuple(batch.shape)}"
    if not output_error <= OUTPUT_TOLERANCE:
        raise InputError(
            f"The ONNX model's outputs differ from the module's by {output_error:.2g} {context}; rounding "
            f"explains {OUTPUT_TOLERANCE:g}. Check that it was exported from these weights, in eval mode, "
            "and that the module does not branch on its input."
        )
    if not gradient_error <= GRADIENT_TOLERANCE:
        raise InputError(
            f"The ONNX model's input gradients differ from the module's by {gradient_error:.2g} {context}; "
            f"rounding explains {GRADIENT_TOLERANCE:g}. ONNX does not store a custom backward "
            "pass: rewrite it with `detach`, or install the model as a plug-in."
        )


def _compare_networks(
    original: nn.Module, exported: nn.Module, batch: Tensor, generator: torch.Generator
) -> Tensor:
    """(2, B): the relative error of each cloud's outputs, and of its gradient."""
    points = batch.detach().requires_grad_()
    expected, actual = _call_network(original, points), exported(points)
    if actual.shape != expected.shape or expected.shape[:1] != batch.shape[:1]:
        raise InputError(
            f"For {len(batch)} clouds the module gives shape {tuple(expected.shape)} and the ONNX model "
            f"{tuple(actual.shape)}. Both must give the same scores, one row for each cloud."
        )
    weights = _sample_noise(expected, generator)
    if expected.min() >= 0 and expected.max() <= 1:
        weights *= (
            1 - expected.detach()
        )  # The gradient of a saturated probability is dominated by rounding error.
    expected_gradient, gradient = (
        _compute_gradient(output, weights, points) for output in (expected, actual)
    )
    if not (expected.isfinite().all() and expected_gradient.isfinite().all()):
        raise InputError(
            "The module's own outputs or input gradients are not finite, so it cannot be attacked."
        )
    return torch.stack(
        [_compute_relative_errors(actual, expected), _compute_relative_errors(gradient, expected_gradient)]
    )


def _call_network(network: nn.Module, batch: Tensor) -> Tensor:
    try:
        output: Tensor = network(batch)
    except Exception as error:
        raise wrap_error(f"The module fails on a batch of shape {tuple(batch.shape)}", error) from error
    return output


def _compute_gradient(output: Tensor, weights: Tensor, points: Tensor) -> Tensor:
    if not output.requires_grad:
        return torch.zeros_like(points)
    try:
        return torch.autograd.grad(output, points, weights, materialize_grads=True)[0]
    except RuntimeError as error:
        raise wrap_error("The model cannot be differentiated in its input", error) from error


def _compute_relative_errors(actual: Tensor, expected: Tensor) -> Tensor:
    """(B,): the L2 distance between corresponding rows, divided by the larger of their norms."""
    rows = [x.detach().cpu().double() for x in (actual - expected, actual, expected)]
    distance, *norms = (torch.linalg.vector_norm(x.reshape(len(x), -1), dim=1) for x in rows)
    errors: Tensor = distance / torch.maximum(*norms).clamp_min(1e-30)
    return errors


def _sample_noise(tensor: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(tensor.shape, generator=generator).to(tensor)
