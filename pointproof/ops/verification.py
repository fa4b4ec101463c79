"""Checks a Triton operator against the torch back end, on generated inputs, before its first use."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pointproof import ops
from pointproof.ops.dispatch import is_reduced_precision

Probe = tuple[Callable[..., Tensor], tuple[Tensor, ...]]
"""A function that calls an operator, and its arguments. Those that require a gradient have it checked."""


def build_probes(point_count: int, depth: int, width: int, k: int, seed: int) -> dict[str, list[Probe]]:
    """Return the probes of each operator: two clouds, `depth` input channels and `width` output channels."""
    generator = torch.Generator().manual_seed(seed)

    def sample(*shape: int) -> Tensor:
        # TF32 represents these values exactly, so reduced precision selects the same maxima.
        return torch.randn(shape, generator=generator).bfloat16().double()

    def sample_lattice(dimension: int) -> Tensor:
        return torch.randint(-6, 7, (2, point_count, dimension), generator=generator).double()

    x, points = sample(2, point_count, depth).requires_grad_(), sample_lattice(3)
    indices = torch.randint(point_count, (2, point_count, k), generator=generator)
    layer = sample(width, depth), sample(width)
    edge_layer = (8 * sample(width, 2 * depth)).round() / 8, sample(width)
    return {
        "find_knn": [(partial(_compute_knn_distances, k=k), (p,)) for p in (points, sample_lattice(depth))],
        "sample_farthest_points": [
            (lambda p, starts: ops.sample_farthest_points(p, k, starts), (points, indices[:, 0, 0]))
        ],
        "query_ball": [(lambda p: ops.query_ball(p[:, :5] + 2, p, 3.0, k), (points,))],
        "compute_density": [(lambda p: ops.compute_density(p, 0.4), ((points / 8).requires_grad_(),))],
        "gather_points": [(ops.gather_points, (x, indices[:, :9]))],
        "gather_sum": [(ops.gather_sum, (x, indices[:, :9], sample(*indices[:, :9].shape).requires_grad_()))],
        "gather_max": [(ops.gather_max, (x, indices[:, :9]))],
        "pool_max_and_mean": [(ops.pool_max_and_mean, (x,))],
        "normalize_instances": [(lambda x: ops.normalize_instances(x + 3, 0.2), (x,))],
        "apply_linear": [(lambda x, *layer: ops.Linear(*layer)(_repeat_rows(x), 0.2), (x, *layer))],
        "pool_linear_max": [(lambda x, *layer: ops.Linear(*layer).max(x, 0.2), (x, *layer))],
        "pool_normalized_max": [(lambda x, *layer: ops.Linear(*layer).max(x, 0.2, True), (x, *layer))],
        "pool_edges": [
            (partial(_convolve_edges, normalize=flag), (x, indices, *edge_layer)) for flag in (False, True)
        ],
        "project_onto_triangles": [(_project_both_ways, (sample(2, point_count, 3, 3), points / 4))],
    }


def check_operator(operator: str, device: torch.device) -> None:
    """Raise AssertionError if `operator` on `device` differs from the float64 result on the CPU."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        for probe in build_probes(point_count=150, depth=64, width=128, k=20, seed=0)[operator]:
            check_probe(probe, device)


def check_probe(probe: Probe, device: torch.device) -> None:
    function, inputs = probe
    expected_results = compute_output_and_gradients(function, inputs)
    tolerance = 1e-2 if is_reduced_precision() else 1e-4
    actual_results = compute_output_and_gradients(function, convert_inputs(inputs, device))
    for index, (actual, expected) in enumerate(zip(actual_results, expected_results, strict=True)):
        error = (actual.cpu().double() - expected).norm()
        limit = tolerance * (expected.norm() + 1) if expected.is_floating_point() else 0
        if actual.shape != expected.shape or not error <= limit:
            name = f"gradient {index - 1}" if index else "the output"
            raise AssertionError(f"The L2 error of {name} is {error:.3g}, but the limit is {limit:.3g}.")


def convert_inputs(inputs: tuple[Tensor, ...], device: torch.device) -> tuple[Tensor, ...]:
    return tuple(x.to(device, torch.float32 if x.is_floating_point() else None) for x in inputs)


def compute_output_and_gradients(function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> list[Tensor]:
    output = function(*inputs)
    if not output.requires_grad:
        return [output]
    grad_output = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    return [
        output.detach(),
        *torch.autograd.grad(output, [x for x in inputs if x.requires_grad], grad_output),
    ]


def _compute_knn_distances(points: Tensor, k: int) -> Tensor:
    """Return sorted integer squared distances, which do not depend on how ties are broken."""
    neighbors = points[:, None].take_along_dim(ops.find_knn(points[:, :70], points, k)[..., None], 2)
    return (neighbors - points[:, :70, None]).square().sum(-1).sort().values.long()


def _repeat_rows(x: Tensor) -> Tensor:
    """Return at least 1,024 rows, below which `Linear` uses cuBLAS."""
    return x.repeat(1, -(-512 // x.shape[1]), 1)


def _convolve_edges(x: Tensor, indices: Tensor, weight: Tensor, bias: Tensor, normalize: bool) -> Tensor:
    return ops.convolve_edges(x, indices, ops.Linear(weight, bias), 0.2, normalize)


def _project_both_ways(corners: Tensor, offsets: Tensor) -> Tensor:
    projector = ops.TriangleProjector(corners.double() - corners.double().mean(-2, True), offsets.dtype)
    return torch.stack([projector.project_nearest(offsets), projector.project_central(offsets)])
