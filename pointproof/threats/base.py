"""The interface of a threat model, and the output of an attack."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from pointproof.errors import PointproofError
from pointproof.shapes.shape import Floats, Indices, Shape

TOLERANCE = 1e-5
_BISECTION_STEPS = 16


@dataclass(frozen=True)
class Perturbation:
    """What an attack does to a batch of clouds.

    Attributes:
        delta: (B, N, 3), each point's displacement on the unit sphere.
        keep_mask: (B, N), False for the points that are removed. None keeps all.
        added_points: (B, K, 3), further points on the unit sphere, which follow the clean ones.
        added_counts: (B,), how many of each cloud's `added_points` are used, from the first. None uses all.
        query_counts: (B,), for a query attack: its queries up to the first success, or all if it had none.
    """

    delta: Tensor
    keep_mask: Tensor | None = None
    added_points: Tensor | None = None
    added_counts: Tensor | None = None
    query_counts: Tensor | None = None

    def count_added_points(self) -> Tensor:
        """(B,)."""
        if self.added_points is not None and self.added_counts is not None:
            return self.added_counts.clamp(0, self.added_points.shape[1])
        max_count = 0 if self.added_points is None else self.added_points.shape[1]
        return torch.full((len(self.delta),), max_count, device=self.delta.device)


@dataclass(frozen=True)
class ThreatModel(ABC):
    """The perturbations that a budget allows for a batch of clouds.

    Attributes:
        clean: (B, N, 3), z up on the unit sphere.
        unit: (B, 1, 1), the length on the unit sphere of the unit of `epsilon`.
        triangles: (B, N, 3, 3) in float64, each point's triangle relative to it, if the kind needs a mesh.
    """

    epsilon: float
    clean: Tensor
    unit: Tensor
    triangles: Tensor | None = None

    deforms_surface: ClassVar[bool] = False
    """Whether the surface normals change."""

    @property
    def min_point_count(self) -> int:
        """The fewest points that a perturbed cloud can have."""
        return self.clean.shape[1]

    @property
    def max_added_count(self) -> int:
        """The most points that a perturbation can add."""
        return 0

    def make_identity(self) -> Perturbation:
        return Perturbation(torch.zeros_like(self.clean))

    @abstractmethod
    def parse_output(self, output: Tensor) -> Perturbation:
        """Interpret the bare tensor that a plug-in attack returns."""

    @abstractmethod
    def make_random_perturbation(self, noise: Tensor) -> Perturbation:
        """Standard normal noise (B, N, 3) → a perturbation that uses the whole budget."""

    @abstractmethod
    def measure_excess(self, perturbation: Perturbation) -> Tensor:
        """(B,): by how much each cloud exceeds the budget, on the unit sphere or in points."""

    def measure_size(self, perturbation: Perturbation) -> Tensor | None:
        """(B,): the smallest `epsilon` that allows each cloud, with lengths on the unit sphere.

        None for the kinds whose size is measured on the stored clouds.
        """
        return None

    def validate(self, perturbation: Perturbation, attack_name: str) -> Perturbation:
        """Return `perturbation` strictly within the budget. Raise if it exceeds it by more than rounding."""
        coordinates = perturbation.delta
        if perturbation.added_points is not None:
            coordinates = torch.cat([coordinates, perturbation.added_points], 1)
        if not (is_finite := coordinates.isfinite().flatten(1).all(1)).all():
            raise PointproofError(
                f"Attack {attack_name!r} returned NaN or infinite coordinates "
                f"at batch index {int(is_finite.int().argmin())}."
            )
        excess_count = perturbation.count_added_points() - self.max_added_count
        if (excess := float(self.measure_excess(perturbation).maximum(excess_count).max())) > TOLERANCE:
            raise PointproofError(
                f"Attack {attack_name!r} exceeded its budget (epsilon={self.epsilon:g}) by {excess:.2g}; "
                f"the tolerance is {TOLERANCE:g}."
            )
        return replace(perturbation, delta=self.project(perturbation.delta))

    @abstractmethod
    def project(self, delta: Tensor) -> Tensor:
        """(B, N, 3) → (B, N, 3): the nearest allowed displacements."""

    def apply(self, cloud: Shape, delta: Floats, point_indices: Indices | None) -> Shape:
        """Perturb one cloud. `delta` (N, 3) is in its file's frame, and `point_indices` are those kept."""
        selection = slice(None) if point_indices is None else point_indices
        channels = {name: values[selection] for name, values in cloud.channels.items()}
        return replace(cloud, vertices=(cloud.vertices + delta)[selection], channels=channels)


class DisplacementThreat(ThreatModel):
    """A threat model in which points move and none is removed."""

    deforms_surface = True

    @property
    def radius(self) -> Tensor:
        """The size of the allowed set on the unit sphere: (B, 1, 1), or (B, N, 1) if it varies by point."""
        return self.epsilon * self.unit

    @abstractmethod
    def normalize(self, gradient: Tensor) -> Tensor:
        """(B, N, 3) → (B, N, 3): the direction of steepest ascent, of unit length in this threat's norm."""

    def project_to_boundary(self, directions: Tensor) -> Tensor:
        """`directions` (B, N, 3) of about unit length → displacements that use the whole budget."""
        return self.project(directions * (1e4 * self.epsilon * self.unit))

    def project_scaled(self, delta: Tensor, fraction: Tensor) -> Tensor:
        """Project `delta` (B, N, 3) onto the budget of size `fraction` (B, 1, 1) times `epsilon`."""
        return fraction * self.project(delta / fraction)

    def measure_fraction(self, delta: Tensor) -> Tensor:
        """(B, N, 3) → (B,): the smallest fraction of `epsilon` whose budget holds `delta`, at most 1."""
        lower, upper = torch.zeros_like(delta[:, :1, :1]), torch.ones_like(delta[:, :1, :1])
        for _ in range(_BISECTION_STEPS):
            middle = (lower + upper) / 2
            excess = (self.project_scaled(delta, middle) - delta).abs().amax((1, 2), keepdim=True)
            is_inside = excess <= TOLERANCE / 10
            lower, upper = lower.where(is_inside, middle), middle.where(is_inside, upper)
        return upper.flatten()

    def sample_interior(self, noise: Tensor) -> Tensor:
        """Standard normal noise (B, N, 3) → displacements, uniform in each coordinate and projected."""
        return self.project(self.radius * (noise / 2**0.5).erf())

    def replace_patch(self, delta: Tensor, patch_delta: Tensor, patch_mask: Tensor) -> Tensor:
        """Combine `delta` with `patch_delta`, both (B, N, 3), at the points in `patch_mask` (B, N, 1)."""
        return self.project(patch_delta.where(patch_mask, delta))

    def parse_output(self, output: Tensor) -> Perturbation:
        return Perturbation(output.detach() - self.clean)

    def make_random_perturbation(self, noise: Tensor) -> Perturbation:
        return Perturbation(self.project_to_boundary(noise))

    def measure_excess(self, perturbation: Perturbation) -> Tensor:
        excess = (self.project(perturbation.delta) - perturbation.delta).abs().amax((1, 2))
        if perturbation.keep_mask is None:
            return excess
        return torch.maximum(excess, (~perturbation.keep_mask).sum(1))
