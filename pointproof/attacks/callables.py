"""Runs a researcher's function as an attack. The evaluator validates its output like any other's."""

import inspect
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pointproof.attacks.problem import Problem
from pointproof.errors import InputError
from pointproof.specs.callables import CallableAttack
from pointproof.threats.base import Perturbation


def run_callable_attack(spec: CallableAttack, problem: Problem) -> Tensor | Perturbation:
    """Call `function(model, points, labels)`, with those optional keywords that it declares."""
    is_in_input_units = spec.units == "input"
    keywords = {
        "epsilon": spec.epsilon * problem.unit if is_in_input_units else spec.epsilon,
        "targets": None if problem.targets is None else problem.targets.clone(),
        "problem": problem,
    }
    function = spec.function.forward if isinstance(spec.function, torch.nn.Module) else spec.function
    parameters = inspect.signature(function).parameters
    if problem.targets is not None and not {"targets", "problem"} & parameters.keys():
        raise InputError(f"Attack {spec.name!r} has no parameter `targets`, so it cannot run with a target.")
    # Copies, so that an update in place cannot move the center of the budget.
    output = spec.function(
        partial(_classify, problem),
        problem.clean.clone(),
        problem.labels.clone(),
        **{name: value for name, value in keywords.items() if name in parameters},
    )
    return output if isinstance(output, Perturbation) else _validate_output(spec, output, problem.clean)


def _classify(problem: Problem, points: Tensor, indices: Tensor | Sequence[int] | None = None) -> Tensor:
    """(V · B, M, 3) → logits (V · B, classes), for V versions of the batch or of its clouds at `indices`."""
    problem.report_progress(0)
    if indices is not None:
        with problem.select(torch.as_tensor(indices, device=problem.labels.device)) as subproblem:
            return _classify(subproblem, points)
    if points.dim() != 3 or points.shape[2] != 3 or len(points) % len(problem.labels):
        raise InputError(
            f"`model` takes (B, N, 3) with B a multiple of {len(problem.labels)}, but got "
            f"{list(points.shape)}. For some of the clouds, call `model(points[indices], indices)`."
        )
    logits = problem.classify(points)
    if points.requires_grad and logits.requires_grad and len(points) == len(problem.labels):
        points.register_hook(partial(_record_gradient, problem))
    return logits


def _record_gradient(problem: Problem, gradient: Tensor) -> None:
    """Let the evaluator report gradients that are zero or not finite, as it does for the built-in attacks."""
    norm = gradient.detach().abs().sum((1, 2))
    torch.maximum(problem.max_gradient_norm, norm, out=problem.max_gradient_norm)


def _validate_output(spec: CallableAttack, output: object, clean: Tensor) -> Tensor:
    is_mask = spec.bound == "points"
    expected_shape = clean.shape[:2] if is_mask else clean.shape
    if spec.bound == "added-points" and isinstance(output, Tensor) and output.dim() == 3:
        expected_shape = torch.Size([len(clean), max(output.shape[1], clean.shape[1]), 3])
    if isinstance(output, Tensor) and (output.dtype == torch.bool, output.shape) == (is_mask, expected_shape):
        return output.to(clean.device) if is_mask else output.to(clean)
    expected = "a boolean mask of the points to keep" if is_mask else "the adversarial clouds"
    actual = f"{output.dtype} {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
    raise InputError(
        f"Attack {spec.name!r} must return {expected} as a tensor {list(expected_shape)}, not {actual}."
    )
