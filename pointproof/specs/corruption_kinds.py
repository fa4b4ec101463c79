"""The kinds of corruption and the benchmarks' severities. The generators are in `pointproof.corruptions`."""

from dataclasses import dataclass
from typing import Literal

Measure = Literal["length", "fraction", "count", "degrees", "factor"]

SEVERITIES = (1, 2, 3, 4, 5)
BENCHMARK_POINT_COUNT = 1024
"""The size of the benchmarks' clouds. Their point counts are scaled to other sizes in proportion."""


@dataclass(frozen=True)
class CorruptionKind:
    """What is known about a kind of corruption without generating it.

    Attributes:
        generator: Its function, as `module:name` within `pointproof.corruptions`.
        description: What it does, with `{}` for the size.
        measure: What the size is. Only a length can be given in the file's units.
        sizes: The size at each severity.
        max_size: The largest size that a request may give.
        is_boxed: Whether ModelNet40-C rescales the result to the cube [−1, 1]³. Only `paper` does so here.
    """

    generator: str
    description: str
    measure: Measure
    sizes: tuple[float, ...]
    max_size: float = 1
    is_boxed: bool = False

    @property
    def selects_points(self) -> bool:
        """Whether the rows of its result may not correspond to the clean cloud's."""
        return self.is_view or self.generator.startswith("density:")

    @property
    def is_noise(self) -> bool:
        """Whether a sensor would repeat it differently in each frame of a sequence."""
        return self.generator.startswith("noise:")

    @property
    def is_view(self) -> bool:
        """Whether its severity picks a viewpoint, and not a strength."""
        return self.generator.startswith("sensors:")


def _space_evenly(step: float, offset: float = 0) -> tuple[float, ...]:
    return tuple(round(offset + step * severity, 12) for severity in SEVERITIES)


def _invert(*divisors: int) -> tuple[float, ...]:
    return tuple(1 / divisor for divisor in divisors)


_MAX_LENGTH = 1e9

# fmt: off
_MODELNET_C = {
    "scale": CorruptionKind(
        "deformation:scale_axes", "each axis is scaled by a factor of up to {} or down to its inverse",
        "factor", _space_evenly(0.1, 1.5), 100,
    ),
    "jitter": CorruptionKind(
        "noise:add_gaussian_noise", "Gaussian noise with a standard deviation of {}",
        "length", _space_evenly(0.01), _MAX_LENGTH,
    ),
    "drop-global": CorruptionKind(
        "density:drop_random_points", "{} of the points are removed at random",
        "fraction", _space_evenly(0.125, 0.125),
    ),
    "drop-local": CorruptionKind(
        "density:drop_clusters", "{} of the points are removed, in 1 to 7 clusters",
        "fraction", _space_evenly(100 / BENCHMARK_POINT_COUNT),
    ),
    "add-global": CorruptionKind(
        "noise:add_outliers_in_ball", "{} more points, uniform in the bounding sphere",
        "fraction", _space_evenly(10 / BENCHMARK_POINT_COUNT),
    ),
    "add-local": CorruptionKind(
        "noise:add_clusters", "{} more points, in 1 to 7 Gaussian clusters",
        "fraction", _space_evenly(100 / BENCHMARK_POINT_COUNT),
    ),
    "rotate": CorruptionKind(
        "deformation:rotate_within", "a rotation by up to {} about each axis",
        "degrees", _space_evenly(6), 180,
    ),
}

_MODELNET40_C = {
    "occlusion": CorruptionKind(
        "sensors:occlude", "a depth camera's view, from an azimuth within 36° of {}",
        "degrees", _space_evenly(72), 360, is_boxed=True,
    ),
    "lidar": CorruptionKind(
        "sensors:scan_lidar", "scan lines 1° apart, from an azimuth within 36° of {}",
        "degrees", _space_evenly(72), 360,
    ),
    "density-up": CorruptionKind(
        "density:densify_patches", "{} patches have twice the density",
        "count", _space_evenly(1), 10,
    ),
    "density-down": CorruptionKind(
        "density:thin_patches", "{} patches lose three quarters of their points",
        "count", _space_evenly(1), 10,
    ),
    "cutout": CorruptionKind(
        "density:cut_out_patches", "{} patches, each of 2.9% of the points, are removed",
        "count", (2, 3, 5, 7, 10), 30,
    ),
    "uniform": CorruptionKind(
        "noise:add_uniform_noise", "uniform noise of up to {} in each coordinate",
        "length", _space_evenly(0.01), _MAX_LENGTH, is_boxed=True,
    ),
    "gaussian": CorruptionKind(
        "noise:add_clipped_gaussian_noise", "Gaussian noise with a standard deviation of {}, within the cube",
        "length", _space_evenly(0.005, 0.005), _MAX_LENGTH,
    ),
    "impulse": CorruptionKind(
        "noise:add_impulse_noise", "{} of the points move by a tenth of the radius in each coordinate",
        "fraction", _invert(30, 25, 20, 15, 10), is_boxed=True,
    ),
    "upsampling": CorruptionKind(
        "noise:add_displaced_copies", "{} more points, each close to an existing one",
        "fraction", _invert(5, 4, 3, 2, 1), is_boxed=True,
    ),
    "background": CorruptionKind(
        "noise:add_outliers_in_cube", "{} more points, uniform in the cube around the bounding sphere",
        "fraction", _invert(45, 40, 35, 30, 20), is_boxed=True,
    ),
    "rotation": CorruptionKind(
        "deformation:rotate_by", "a rotation about each axis by {}, within 2.5°",
        "degrees", (2.5, 5, 7.5, 10, 15), 180, is_boxed=True,
    ),
    "shear": CorruptionKind(
        "deformation:shear", "a horizontal shear with coefficients within 0.05 of {}",
        "factor", _space_evenly(0.05), 0.9, is_boxed=True,
    ),
    "ffd": CorruptionKind(
        "deformation:deform_lattice", "a free-form deformation whose nodes move by up to {} box lengths",
        "factor", _space_evenly(0.1), is_boxed=True,
    ),
    "rbf": CorruptionKind(
        "deformation:deform_multiquadric", "a multiquadric deformation whose nodes move by {}",
        "length", _space_evenly(0.025), _MAX_LENGTH, is_boxed=True,
    ),
    "inverse-rbf": CorruptionKind(
        "deformation:deform_inverse_multiquadric", "an inverse multiquadric one whose nodes move by {}",
        "length", _space_evenly(0.025), _MAX_LENGTH, is_boxed=True,
    ),
}
# fmt: on

CORRUPTION_KINDS = {
    **_MODELNET_C,
    **_MODELNET40_C,
    "yaw": CorruptionKind(
        "deformation:rotate_about_up", "a rotation by {} about the up axis", "degrees", _space_evenly(15), 180
    ),
}
BENCHMARKS = {"modelnet-c": tuple(_MODELNET_C), "modelnet40-c": tuple(_MODELNET40_C)}

BASELINE_CLEAN_ACCURACY = 0.926
BASELINE_ACCURACIES = {
    "scale": 0.906,
    "jitter": 0.684,
    "drop-global": 0.752,
    "drop-local": 0.793,
    "add-global": 0.705,
    "add-local": 0.725,
    "rotate": 0.785,
}
"""The published DGCNN accuracies that normalize ModelNet-C's corruption errors (Ren et al., ICML 2022)."""
