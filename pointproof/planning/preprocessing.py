"""Converts a file's shape to a model's input, and maps between the file's frame and the unit sphere."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.sample import SurfaceSample, interpolate_surface, sample_barycenters, sample_surface
from pointproof.shapes.shape import MODELNET_UP, Floats, Indices, Shape
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.axes import parse_axes
from pointproof.specs.cards import Card


def derive_seed(*parts: object) -> int:
    """A seed for one purpose, independent of the seeds for any other."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def resolve_up(requested: str | None, shape: Shape, card: Card) -> str:
    """The axes that `shape` is taken to have. If they equal the card's, the network gets it unconverted."""
    if requested or shape.up_source == "recorded":
        return requested or shape.up
    if shape.up == "z" or card.up is None:
        return card.file_up
    if shape.up_source == "guess" and not card.is_built_in:
        return card.up if card.file_up == "z" else card.file_up
    order, signs = parse_axes(card.up)
    # Between two y-up frames, ModelNet's convention would only add a reflection.
    return card.up if shape.up == MODELNET_UP and (order[1], signs[1]) == (2, 1) else shape.up


@dataclass(frozen=True, eq=False)
class UnitSphereTransform:
    """A cloud's bounding sphere: `center` (3,) and `radius` are in the file's axes and units."""

    center: Floats
    radius: float
    up: str

    @classmethod
    def fit(cls, points: Floats, up: str) -> Self:
        center = points.mean(0)
        radius = float(np.linalg.norm(points - center, axis=1).max())
        if not radius > 0:
            raise InputError("the points that the model takes all coincide")
        return cls(center, radius, up)

    def to_z_up(self, vectors: Floats) -> Floats:
        """(..., 3) in the file's axes → z up."""
        order, signs = parse_axes(self.up)
        return np.asarray((vectors * signs)[..., np.argsort(order)])

    def to_unit_sphere(self, points: Floats) -> Floats:
        return self.to_z_up(points - self.center) / self.radius

    def perturbation_to_file(self, perturbation: Floats) -> Floats:
        order, signs = parse_axes(self.up)
        return np.asarray(perturbation[..., order] * signs * self.radius)


def ensure_mesh(shape: Shape, budget: BudgetSpec | None) -> Shape:
    """`shape`, or a surface fitted to it if it is a bare cloud and the budget needs triangles."""
    if shape.faces is None and budget and budget.needs_mesh:
        from pointproof.shapes.reconstruct import reconstruct_surface

        if shape.frames:
            return shape.with_frames(map(reconstruct_surface, shape.frames))
        return reconstruct_surface(shape)
    return shape


def sample_model_input(
    shape: Shape, card: Card, seed: int, reference: Shape | None = None
) -> tuple[Shape, Shape | None]:
    """The cloud that `card` takes from `shape`, and for a mesh a view of it with each point's face, in order.

    A cloud within the card's range of point counts is returned unchanged. With `reference`, a mesh with
    the same faces, the points have the barycentric coordinates that they would have on it.
    """
    rng = np.random.default_rng(seed)
    if shape.faces is None:
        sample = SurfaceSample(shape.vertices, shape.channels)
    elif card.sampling == "surface":
        sample = sample_surface(reference or shape, card.points, rng)
    else:
        sample = sample_barycenters(
            reference or shape,
            card.points if len(shape.faces) > card.point_count_range[1] else card.point_count_range[1],
            rng,
        )
    if reference and sample.faces is not None and sample.weights is not None:
        sample = interpolate_surface(shape, sample.faces, sample.weights)
    point_count = len(sample.points)
    indices = resample_indices(point_count, card, rng)
    rows = slice(None) if len(indices) == point_count else indices  # A view saves a copy of each frame.
    points, warnings = np.ascontiguousarray(sample.points[rows]), []
    if point_count < len(indices):
        warnings.append(
            f"{card.name} takes at least {card.point_count_range[0]:,} points, "
            f"so some of the {point_count:,} were repeated"
        )
    elif shape.faces is None and 2 * (distinct_count := _count_distinct_points(points)) <= len(points):
        warnings.append(f"only {distinct_count:,} of the {len(points):,} points are distinct")
    cloud = Shape(
        points,
        channels={name: values[rows] for name, values in sample.channels.items()},
        warnings=tuple(warnings),
    )
    return cloud, None if sample.faces is None else Shape(shape.vertices, sample.faces[rows])


def _count_distinct_points(points: Floats) -> int:
    # Comparing each row as one byte string is several times faster than `np.unique(axis=0)`.
    return len(np.unique(np.ascontiguousarray(points).view(f"V{3 * points.itemsize}")))


def resample_indices(count: int, card: Card, rng: np.random.Generator) -> Indices:
    """Indices of the points that the card takes: all `count`, a random subset, or all with repeats."""
    if count > card.point_count_range[1]:
        return rng.choice(count, card.points, replace=False)
    if count < card.point_count_range[0]:
        return np.concatenate([np.arange(count), np.resize(rng.permutation(count), card.points - count)])
    return np.arange(count)


def resolve_channel_names(shape: Shape, card: Card) -> list[str]:
    """The channels of `shape` that correspond to the card's: by name, or in order if the file names none."""
    if set(card.channels) <= set(shape.channels):
        return list(card.channels)
    if list(shape.channels) == [f"column{4 + index}" for index in range(len(card.channels))]:
        return list(shape.channels)
    available = ", ".join(shape.channels) or "nothing more"
    raise InputError(
        f"{card.name} takes {', '.join(card.channels)} after x, y and z, but the file has {available}"
    )


def build_network_input(cloud: Shape, card: Card, frame: UnitSphereTransform) -> Floats:
    """(N, 3 + channels): positions on the frame's unit sphere, then the card's channels, all z up."""
    extra = [cloud.channels[name] for name in resolve_channel_names(cloud, card)]
    table = np.column_stack([frame.to_unit_sphere(cloud.vertices), *extra])
    for columns in card.vector_columns[1:]:
        table[:, columns] = frame.to_z_up(table[:, columns])
    return table
