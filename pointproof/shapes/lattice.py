"""A cubic lattice whose cells are split into six tetrahedra each (the Freudenthal triangulation).

A displacement for each node defines a continuous field that is affine within each tetrahedron.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pointproof.shapes.shape import Floats, Indices

CELL_COUNT = 14
"""Along each axis."""
PLANE_NORMALS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, -1, 0], [0, 1, -1], [1, 0, -1]])
"""A tetrahedron's faces lie where a point's lattice coordinates times one of these is an integer."""

# Stray vertices far from the unit sphere must not make the cells coarse.
_MAX_COORDINATE = 1.5
# In cells. Unequal fractions keep the planes off the symmetry planes of CAD models, where cuts leave slivers.
_CENTER_OFFSET = np.array([0.0317, -0.0713, 0.1129])
_PADDING = 0.25


@dataclass(frozen=True, eq=False)
class Lattice:
    """`origin` (3,) is the node with the lowest coordinates."""

    origin: Floats
    cell_size: float

    @classmethod
    def fit(cls, vertices: Floats) -> Self:
        """Enclose the `vertices` (V, 3) of a mesh on the unit sphere."""
        low, high = np.clip([vertices.min(0), vertices.max(0)], -_MAX_COORDINATE, _MAX_COORDINATE)
        cell_size = float((high - low).max() / (CELL_COUNT - _PADDING))
        return cls((low + high) / 2 + (_CENTER_OFFSET - CELL_COUNT / 2) * cell_size, cell_size)

    @property
    def nodes(self) -> Floats:
        """(K, 3), with z varying fastest."""
        return self.origin + self.cell_size * np.indices([CELL_COUNT + 1] * 3).reshape(3, -1).T

    def to_coordinates(self, points: Floats) -> Floats:
        """(N, 3) → (N, 3), in cells from the origin."""
        return (points - self.origin) / self.cell_size

    def locate(self, points: Floats) -> tuple[Indices, Floats, Floats]:
        """For points (N, 3): their tetrahedra's nodes (N, 4), the weights (N, 4) and gradients (N, 4, 3).

        A point outside the lattice is treated as the nearest point inside.
        """
        coordinates = self.to_coordinates(points).clip(0, CELL_COUNT)
        cells = coordinates.astype(np.int64).clip(max=CELL_COUNT - 1)
        fractions = coordinates - cells
        # The tetrahedron's nodes are a path through the cell, along the axes by descending fraction.
        axes = np.argsort(-fractions, axis=1)
        strides = (CELL_COUNT + 1) ** np.array([2, 1, 0])
        node_indices = np.column_stack([cells @ strides, strides[axes]]).cumsum(1)
        weights = -np.diff(np.take_along_axis(fractions, axes, 1), prepend=1, append=0)
        gradients = -np.diff(np.eye(3)[axes], axis=1, prepend=0, append=0) / self.cell_size
        return node_indices, weights, gradients
