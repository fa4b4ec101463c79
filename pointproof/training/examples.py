"""Training examples, held in memory as clouds of equal size, and their augmentations."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from pointproof.specs.cards import Card
from pointproof.specs.recipes import Augmentation, Recipe


@dataclass(frozen=True)
class Examples:
    """Shapes that are z up, and normalized as the card specifies.

    Attributes:
        clouds: (S, N, C).
        labels: (S,) class indices.
        triangles: (S, N, 3, 3), each point's source triangle as offsets from it, for training against ε-Mesh.
        query_points: (S, Q, 3) around each shape, for an occupancy network.
        occupancy: (S, Q), whether each query point is inside the shape.
    """

    clouds: Tensor
    labels: Tensor
    triangles: Tensor | None = None
    query_points: Tensor | None = None
    occupancy: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Tensor | slice) -> Self:
        return self._map_tensors(lambda tensor: tensor[indices])

    @property
    def byte_count(self) -> int:
        return sum(tensor.nbytes for tensor in vars(self).values() if tensor is not None)

    def to(self, device: torch.device) -> Self:
        return self._map_tensors(lambda tensor: tensor.to(device))

    def split_validation(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """Return (training, validation), with a seeded `fraction` of each class in the second."""
        training_indices, validation_indices = split_indices(self.labels, fraction, seed)
        return self[training_indices], self[validation_indices]

    def subsample_points(self, point_count: int) -> Self:
        """Keep `point_count` random points of each cloud, in random order."""
        sort_keys = torch.rand(self.clouds.shape[:2], device=self.clouds.device)
        return self._select_points(sort_keys.topk(min(point_count, sort_keys.shape[1])).indices)

    def drop_points(self, max_fraction: float) -> Self:
        """Replace up to `max_fraction` of each cloud's last points by repeats of its first points."""
        point_count = self.clouds.shape[1]
        kept_counts = (point_count * (1 - max_fraction * torch.rand_like(self.clouds[:, :1, 0]))).ceil()
        return self._select_points(torch.arange(point_count, device=self.clouds.device) % kept_counts.long())

    def augment_pose(self, recipe: Recipe) -> Self:
        """Apply the recipe's random stretch and rotation, preserving each cloud's radius."""
        augmentation, points = recipe.augmentation, self.clouds[..., :3]
        examples = self
        if augmentation.stretch:
            scales = torch.empty_like(points[:, :1]).uniform_(-1, 1) * augmentation.stretch + 1
            scales = scales * compute_radii(points) / compute_radii(points * scales)
            examples = self._apply_matrices(scales * torch.eye(3, device=points.device))
        return examples.rotate_about_z(recipe.card) if augmentation.heading else examples

    def rotate_about_z(self, card: Card) -> Self:
        """Rotate each shape, and its normals if it has any, by a random angle."""
        angles = torch.rand(len(self), device=self.clouds.device) * math.tau
        return self._apply_matrices(build_rotations(angles, axis=2), card.vector_columns)

    def scale_and_shift(self, augmentation: Augmentation) -> Self:
        noise = torch.empty(len(self), 1, 4, device=self.clouds.device).uniform_(-1, 1)
        scales = (noise[..., 3:] * math.log1p(augmentation.scale)).exp()
        examples = self._apply_matrices(scales * torch.eye(3, device=noise.device))
        examples.clouds[..., :3] += noise[..., :3] * augmentation.shift
        return examples

    def add_jitter(self, standard_deviation: float | Tensor) -> Self:
        clouds = self.clouds.clone()
        clouds[..., :3] += torch.randn_like(clouds[..., :3]) * standard_deviation
        return replace(self, clouds=clouds)

    def _select_points(self, point_indices: Tensor) -> Self:
        shape_indices = torch.arange(len(self), device=point_indices.device)[:, None]
        return self._map_tensors(lambda tensor: tensor[shape_indices, point_indices], "clouds", "triangles")

    def _apply_matrices(self, matrices: Tensor, vector_columns: list[list[int]] | None = None) -> Self:
        """Multiply all positions and offsets by `matrices` (S, 3, 3). The clouds are always a copy."""

        def transform_vectors(vectors: Tensor) -> Tensor:
            return multiply_rows(vectors.flatten(1, -2), matrices).view_as(vectors)

        clouds = map_vectors(self.clouds, vector_columns or [[0, 1, 2]], transform_vectors)
        return replace(self._map_tensors(transform_vectors, "triangles", "query_points"), clouds=clouds)

    def _map_tensors(self, function: Callable[[Tensor], Tensor], *names: str) -> Self:
        """Apply `function` to the fields in `names`, or to all if there are none."""
        tensors = {name: getattr(self, name) for name in names or (field.name for field in fields(self))}
        return replace(
            self, **{name: function(tensor) for name, tensor in tensors.items() if tensor is not None}
        )


def split_indices(labels: Tensor, fraction: float, seed: int) -> tuple[Tensor, Tensor]:
    """`labels` (S,) → the indices for training, and those of a seeded `fraction` of each class."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    is_validation = torch.zeros(len(labels), dtype=torch.bool)
    is_validation[torch.linspace(0, len(labels) - 1, math.ceil(fraction * len(labels))).long()] = True
    return by_class[~is_validation], by_class[is_validation]


def compute_radii(points: Tensor) -> Tensor:
    """(B, N, 3) → (B, 1, 1), each cloud's largest distance from the origin."""
    return points.square().sum(-1, keepdim=True).amax(1, keepdim=True).sqrt()


def multiply_rows(rows: Tensor, matrices: Tensor) -> Tensor:
    """rows (..., N, K) @ matrices (..., K, C), elementwise, because training rounds a matmul's operands."""
    return (rows[..., None] * matrices[..., None, :, :]).sum(-2)


def build_rotations(angles: Tensor, axis: int) -> Tensor:
    """(...) → (..., 3, 3), which rotate row vectors about `axis`."""
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    about_z: Tensor = torch.stack([cos, sin, zero, -sin, cos, zero, zero, zero, zero + 1], -1).unflatten(
        -1, (3, 3)
    )
    return about_z.roll((axis + 1, axis + 1), (-2, -1))


def map_vectors(
    clouds: Tensor, vector_columns: list[list[int]], function: Callable[[Tensor], Tensor]
) -> Tensor:
    """Apply `function` to each triple of columns. Indexing by a list would copy that list to the device."""
    columns = list(clouds.unbind(-1))
    for indices in vector_columns:
        vectors = function(torch.stack([columns[index] for index in indices], -1))
        for index, column in zip(indices, vectors.unbind(-1), strict=True):
            columns[index] = column
    return torch.stack(columns, -1)
