"""Threat models whose perturbation is given by a few angles: a rigid rotation, or a sensor's viewpoint."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.errors import PointproofError
from pointproof.shapes.shape import Floats, Indices, Shape
from pointproof.shapes.visibility import compute_direction, find_visible_points
from pointproof.threats.base import Perturbation, ThreatModel

SENSOR_DISTANCE = 3
"""In radii of the cloud, from its centroid."""

# Search coordinates beyond the budget are clamped, so that some of them lie on its boundary.
_BOUNDARY_OVERSHOOT = 1.3


@dataclass(frozen=True, kw_only=True)
class AngularPerturbation(Perturbation):
    """`angles` (B, K) are in degrees, and determine the rest."""

    angles: Tensor


class AngularThreat(ThreatModel):
    """`epsilon` is an angle in degrees. An attack returns the result of `build_perturbation`."""

    angle_names: ClassVar[tuple[str, ...]]
    uses_host: ClassVar[bool] = False
    """Whether `build_perturbation` synchronizes with the host."""

    @abstractmethod
    def map_from_cube(self, coordinates: Tensor) -> Tensor:
        """(B, K) in [0, 1] → angles (B, K) that cover the budget."""

    @abstractmethod
    def clamp_angles(self, angles: Tensor) -> Tensor:
        """(B, K) → the nearest angles within the budget."""

    @abstractmethod
    def measure_angles(self, angles: Tensor) -> Tensor:
        """(B, K) → (B, 1), the angle that `epsilon` bounds."""

    @abstractmethod
    def scale_angles(self, angles: Tensor, factors: Tensor) -> Tensor:
        """Multiply the angle that `epsilon` bounds by `factors` (B, 1)."""

    @abstractmethod
    def build_perturbation(self, angles: Tensor) -> AngularPerturbation: ...

    def measure_size(self, perturbation: Perturbation) -> Tensor:
        assert isinstance(perturbation, AngularPerturbation)
        return self.measure_angles(perturbation.angles)[:, 0]

    def build_clouds(self, angles: Tensor) -> tuple[Tensor, Tensor | None]:
        """The perturbed clouds (B, N, 3) and, if points are selected, their indices (B, N)."""
        return self.clean + self.build_perturbation(angles).delta, None

    def project(self, delta: Tensor) -> Tensor:
        return delta

    def parse_output(self, output: Tensor) -> Perturbation:
        return Perturbation(output.detach() - self.clean)

    def make_random_perturbation(self, noise: Tensor) -> Perturbation:
        coordinates = torch.special.ndtr(noise[:, 0, : len(self.angle_names)])
        return self.build_perturbation(self.map_from_cube(coordinates))

    def measure_excess(self, perturbation: Perturbation) -> Tensor:
        if not isinstance(perturbation, AngularPerturbation):
            raise PointproofError(
                "An attack whose budget is an angle must return `problem.threat.build_perturbation(angles)`."
            )
        allowed = self.build_perturbation(self.clamp_angles(perturbation.angles))
        full_mask = torch.ones_like(self.clean[..., 0], dtype=torch.bool)
        actual_mask, allowed_mask = (
            full_mask if item.keep_mask is None else item.keep_mask for item in (perturbation, allowed)
        )
        displacement = (perturbation.delta - allowed.delta).abs().amax((1, 2))
        return torch.maximum(displacement, (actual_mask != allowed_mask).sum(1))


class RotationThreat(AngularThreat):
    """A rotation about any axis through the centroid. The angles are its rotation vector."""

    angle_names: ClassVar[tuple[str, ...]] = "x", "y", "z"
    deforms_surface = True

    def map_from_cube(self, coordinates: Tensor) -> Tensor:
        volume, height, azimuth = coordinates.unbind(1)
        z = 2 * height - 1
        horizontal, azimuth = (1 - z.square()).sqrt(), 2 * torch.pi * azimuth
        axes = torch.stack([horizontal * azimuth.cos(), horizontal * azimuth.sin(), z], 1)
        return self.epsilon * (_BOUNDARY_OVERSHOOT * volume).clamp(max=1).pow(1 / 3)[:, None] * axes

    def clamp_angles(self, angles: Tensor) -> Tensor:
        return angles.renorm(2, 0, self.epsilon)

    def measure_angles(self, angles: Tensor) -> Tensor:
        return angles.square().sum(1, keepdim=True).sqrt()

    def scale_angles(self, angles: Tensor, factors: Tensor) -> Tensor:
        return angles * factors

    def build_perturbation(self, angles: Tensor) -> AngularPerturbation:
        # Rodrigues' formula has no matrix multiplication, which a GPU would round to TF32 during an attack.
        vectors = F.pad(angles, (3 - angles.shape[1], 0)).deg2rad()[:, None]
        axes, radians = F.normalize(vectors, dim=2), vectors.norm(dim=2, keepdim=True)
        tangents = torch.linalg.cross(axes, self.clean)
        delta = radians.sin() * tangents + (1 - radians.cos()) * torch.linalg.cross(axes, tangents)
        return AngularPerturbation(delta, angles=angles)

    def make_random_perturbation(self, noise: Tensor) -> Perturbation:
        return self.build_perturbation(
            self.epsilon * F.normalize(noise[:, 0, : len(self.angle_names)], dim=1)
        )


class YawThreat(RotationThreat):
    """A rotation about the up axis through the centroid."""

    angle_names = ("z",)

    def map_from_cube(self, coordinates: Tensor) -> Tensor:
        return self.epsilon * (2 * coordinates - 1)


class ViewpointThreat(AngularThreat):
    """The points that are visible from any azimuth, and an elevation of 0 to `epsilon` above the horizon.

    They are repeated up to the clean cloud's size, as a sensor returns as many points from one side.
    """

    angle_names = "azimuth", "elevation"
    uses_host = True

    def map_from_cube(self, coordinates: Tensor) -> Tensor:
        azimuth, height = coordinates.unbind(1)
        elevation = (height * float(np.sin(np.radians(self.epsilon)))).asin().rad2deg()
        return self.clamp_angles(torch.stack([360 * azimuth, elevation], 1))

    def clamp_angles(self, angles: Tensor) -> Tensor:
        return torch.stack([angles[:, 0], angles[:, 1].clamp(0, self.epsilon)], 1)

    def measure_angles(self, angles: Tensor) -> Tensor:
        return angles[:, 1:]

    def scale_angles(self, angles: Tensor, factors: Tensor) -> Tensor:
        return torch.cat([angles[:, :1], angles[:, 1:] * factors], 1)

    def build_perturbation(self, angles: Tensor) -> AngularPerturbation:
        keep_mask = torch.zeros_like(self.clean[..., 0], dtype=torch.bool).scatter(
            1, self._select(angles), True
        )
        return AngularPerturbation(torch.zeros_like(self.clean), keep_mask, angles=angles)

    def build_clouds(self, angles: Tensor) -> tuple[Tensor, Tensor | None]:
        point_indices = self._select(angles)
        return self.clean.take_along_dim(point_indices[..., None], 1), point_indices

    def apply(self, cloud: Shape, delta: Floats, point_indices: Indices | None) -> Shape:
        return super().apply(
            cloud, delta, None if point_indices is None else np.resize(point_indices, len(delta))
        )

    def _select(self, angles: Tensor) -> Tensor:
        """(B, N): the indices of the visible points, repeated in order."""
        sensors = SENSOR_DISTANCE * compute_direction(*angles.double().numpy(force=True).T)
        pairs = zip(self.clean.double().numpy(force=True), sensors, strict=True)
        indices = [np.resize(find_visible_points(cloud, sensor), len(cloud)) for cloud, sensor in pairs]
        return torch.from_numpy(np.stack(indices)).to(self.clean.device)


def get_angles(threat: ThreatModel, perturbation: Perturbation, index: int) -> dict[str, float] | None:
    """The named angles of the cloud at `index`, or None if `threat` has none."""
    if not (isinstance(threat, AngularThreat) and isinstance(perturbation, AngularPerturbation)):
        return None
    return dict(zip(threat.angle_names, perturbation.angles[index].tolist(), strict=True))
