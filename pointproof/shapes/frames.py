"""Builds a sequence from its frames, and refuses frames that do not match."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.assemble import validate_shape
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import Indices, Shape, get_middle

# The smallest ratio between two units of length is 10.
_MAX_SIZE_RATIO = 8
_MAX_RETRIANGULATED_FRACTION = 0.25
_MAX_FRAME_WARNINGS = 5


def build_sequence(frames: Mapping[str, Shape], limits: Limits) -> Shape:
    """`frames` are validated shapes in order, each by the name that messages give it."""
    limits.check(max_frames=len(frames))
    _check_consistency(frames)
    shapes = list(frames.values())
    middle = get_middle(shapes)
    channel_counts = Counter(name for shape in shapes for name in shape.channels)
    channel_names = [name for name in middle.channels if channel_counts[name] == len(shapes)]
    warnings = [f"{name}: {warning}" for name, shape in frames.items() for warning in shape.warnings]
    if len(warnings) > _MAX_FRAME_WARNINGS:
        omitted_count = len(warnings) - _MAX_FRAME_WARNINGS
        warnings[_MAX_FRAME_WARNINGS:] = [f"{omitted_count:,} further warnings about frames are omitted."]
    if dropped_names := channel_counts.keys() - channel_names:
        warnings.append(f"Dropped {', '.join(sorted(dropped_names))}, which only some of the frames have.")
    return replace(middle, warnings=tuple(warnings)).with_frames(
        replace(
            shape,
            faces=middle.faces if _has_same_polygons(shape, middle) else shape.faces,
            channels={name: shape.channels[name] for name in channel_names},
            warnings=(),
        )
        for shape in shapes
    )


def validate_frames(shape: Shape, limits: Limits) -> Shape:
    """`validate_shape` for a shape in memory, which may be a sequence."""
    if not shape.frames:
        return validate_shape(shape, limits)
    limits.check(max_frames=len(shape.frames))
    frames = {f"frame {index}": validate_shape(frame, limits) for index, frame in enumerate(shape.frames)}
    sequence = build_sequence(frames, limits)
    return replace(shape, warnings=(*shape.warnings, *sequence.warnings)).with_frames(sequence.frames)


def _check_consistency(frames: Mapping[str, Shape]) -> None:
    sizes = {name: float(np.ptp(shape.vertices, axis=0).max()) for name, shape in frames.items()}
    for (previous_name, previous), (name, shape) in pairwise(frames.items()):
        if shape.kind != previous.kind:
            cause = f"one is a {previous.kind} and the other a {shape.kind}. Export all frames alike"
        elif shape.up != previous.up:
            cause = f"their axes are {previous.up!r} and {shape.up!r}. Export all frames alike"
        elif not 1 / _MAX_SIZE_RATIO <= sizes[name] / sizes[previous_name] <= _MAX_SIZE_RATIO:
            cause = (
                f"their extents are {sizes[previous_name]:.3g} and {sizes[name]:.3g}. "
                "Export all frames in the same units, and remove outliers"
            )
        else:
            continue
        raise InputError(f"{previous_name} and {name} do not match as frames: {cause}.")


def _has_same_polygons(shape: Shape, reference: Shape) -> bool:
    """Whether two meshes differ at most in how some polygons were cut, which depends on their vertices."""
    faces, reference_faces = shape.faces, reference.faces
    if faces is None or reference_faces is None:
        return False
    if (faces.shape, shape.vertices.shape) != (reference_faces.shape, reference.vertices.shape):
        return False
    is_different = (faces != reference_faces).any(axis=1)
    if is_different.mean() > _MAX_RETRIANGULATED_FRACTION:
        return False
    edges, reference_edges = (
        _find_boundary_edges(part[is_different], len(shape.vertices)) for part in (faces, reference_faces)
    )
    return np.array_equal(edges, reference_edges)


def _find_boundary_edges(faces: Indices, vertex_count: int) -> Indices:
    """The sorted codes of the directed edges of (F, 3) `faces` whose reverse is not among them."""
    starts, ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    return np.setdiff1d(starts * vertex_count + ends, ends * vertex_count + starts)
