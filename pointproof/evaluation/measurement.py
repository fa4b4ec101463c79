"""Measures an adversarial cloud, mesh or sequence against the clean one."""

from functools import partial

import torch

from pointproof.evaluation import distances
from pointproof.evaluation.meshes import compute_mesh_distances
from pointproof.evaluation.preparation import PreparedInput
from pointproof.evaluation.sequence_distances import measure_sequence
from pointproof.evaluation.sizes import measure_sizes
from pointproof.shapes.deformed import is_deformed
from pointproof.shapes.shape import Floats, Shape
from pointproof.specs.results import Sample


def measure_sample(
    sample: Sample, prepared: PreparedInput, shape: Shape, device: torch.device, has_spectrum: bool = False
) -> Sample:
    """Return a copy of `sample` with the distances and sizes of the adversarial `shape`."""
    sample, transform = sample.model_copy(), prepared.transform
    if is_deformed(shape):
        sample.distances = compute_mesh_distances(shape, transform, len(prepared.cloud.vertices))
        sample.is_resampled = True
    else:
        clean, adversarial = (transform.to_unit_sphere(cloud.vertices) for cloud in (prepared.cloud, shape))
        if sample.kept is not None:
            # A partial view repeats its points, after the distinct ones.
            sample.is_resampled = len(sample.kept) < len(adversarial)
            adversarial = adversarial[: len(sample.kept)]
        surface_distance = _measure_surface_distance(prepared, adversarial)
        sample.distances = distances.compute_distances(clean, adversarial, surface_distance, device)
        sample.sizes, sample.input_sizes = measure_sizes(prepared.cloud, shape, transform)
        if has_spectrum:
            sample.spectrum = distances.compute_cumulative_spectrum(clean, adversarial, device)
    sample.input_distances = distances.scale_distances(sample.distances, transform.radius)
    if not prepared.frames:
        return sample
    measure_frame = partial(measure_sample, sample, device=device)
    return sample.model_copy(update=measure_sequence(prepared, shape, measure_frame))


def _measure_surface_distance(prepared: PreparedInput, points: Floats) -> float | None:
    """`points` (N, 3) are on the unit sphere. None unless each has a source triangle."""
    if prepared.source_mesh is None or len(points) != len(prepared.cloud.vertices):
        return None
    to_unit_sphere = prepared.transform.to_unit_sphere
    mesh = to_unit_sphere(prepared.surface.vertices)[prepared.surface.faces]
    return distances.compute_max_surface_distance(points, to_unit_sphere(prepared.gather_triangles()), mesh)
