"""A shape's clean cloud, from which its corrupted versions are generated."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from pointproof.planning.preprocessing import (
    UnitSphereTransform,
    derive_seed,
    resolve_channel_names,
    resolve_up,
    sample_model_input,
)
from pointproof.shapes.sample import SurfaceSample, sample_surface
from pointproof.shapes.shape import NORMAL_CHANNELS, Floats, Shape
from pointproof.specs.cards import Card
from pointproof.specs.corruption_kinds import BENCHMARK_POINT_COUNT
from pointproof.specs.corruptions import Corruption
from pointproof.specs.records import EvaluationInput


class CleanCloud:
    """The cloud that `card` takes from a shape, sampled as an audit with this `seed` and `up` samples it.

    Args:
        all_channels: Whether tables hold every channel of the file, or only those that `card` takes. The
            positions are the same either way.
        cloud: The points of a sequence's frame, which are sampled together with those of the others.

    Attributes:
        shape: The whole mesh or cloud, in the file's frame.
        cloud: The sampled cloud, in the file's frame.
        table: (N, 3 + channels), z up on the unit sphere.
        normal_columns: The columns of `table` that hold a normal. Empty if there is none.
    """

    def __init__(
        self,
        source: EvaluationInput,
        card: Card,
        seed: int,
        up: str | None,
        all_channels: bool = False,
        cloud: Shape | None = None,
    ) -> None:
        self.shape, self._name, self._seed = source.shape, source.name, seed
        self.cloud = (
            cloud or sample_model_input(source.shape, card, derive_seed(seed, "sample", source.name))[0]
        )
        self.transform = UnitSphereTransform.fit(self.cloud.vertices, resolve_up(up, source.shape, card))
        file_names = resolve_channel_names(self.cloud, card)
        self._channel_names = list(self.cloud.channels) if all_channels else file_names
        # A file without column names has its normals where the card says.
        card_names = dict(zip(file_names, card.channels, strict=True))
        roles = [card_names.get(name, name) for name in self._channel_names]
        has_normals = set(NORMAL_CHANNELS) <= set(roles)
        self.normal_columns = [3 + roles.index(name) for name in NORMAL_CHANNELS if has_normals]
        self.table = self.build_table(SurfaceSample(self.cloud.vertices, self.cloud.channels))
        self._derived: dict[object, object] = {}

    def generate(self, corruption: Corruption, follows_paper: bool = False) -> Shape:
        """Return the corrupted cloud in the file's frame and units."""
        return self.build_shape(self.corrupt(corruption, follows_paper))

    def corrupt(self, corruption: Corruption, follows_paper: bool = False, frame_index: int = 0) -> Floats:
        """A table (M, 3 + channels). It depends only on the shape, its name, the seed and `corruption`.

        `follows_paper` adds ModelNet40-C's rescaling to a cube, which no real sensor fault causes.
        """
        size = corruption.resolved_size / (self.transform.radius if corruption.units == "input" else 1)
        rng = self._create_rng(f"{corruption.variant}{frame_index or ''}")
        table = _load_generator(corruption.kind.generator)(self, size, rng)
        if follows_paper and corruption.kind.is_boxed:
            center, half_side = compute_bounding_cube(table[:, :3])
            table = replace_points(table, (table[:, :3] - center) / half_side)
        return table

    def is_equivalent(self, other: object) -> bool:
        """Whether `other`, of the same shape and seed, has the same corrupted versions."""
        return (
            isinstance(other, CleanCloud)
            and (
                (self.transform.up, self._channel_names, self.normal_columns)
                == (other.transform.up, other._channel_names, other.normal_columns)
            )
            and np.array_equal(self.cloud.vertices, other.cloud.vertices)
        )

    @cached_property
    def dense_table(self) -> Floats:
        """The same surface with twice the points, or with as many as a bare cloud has."""
        shape, point_count, rng = self.shape, 2 * len(self.table), self._create_rng("dense")
        if shape.faces is not None:
            return self.build_table(sample_surface(shape, point_count, rng))
        indices = rng.choice(len(shape.vertices), min(point_count, len(shape.vertices)), replace=False)
        channels = {name: values[indices] for name, values in shape.channels.items()}
        return self.build_table(SurfaceSample(shape.vertices[indices], channels))

    def derive[T](self, build: Callable[["CleanCloud"], T]) -> T:
        """Return `build(self)`, computed once for all corruptions of this cloud."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return self._derived[build]  # type: ignore[return-value]

    def clear_derived(self) -> None:
        self._derived.clear()

    def count_points(self, fraction: float) -> int:
        """`fraction` of the cloud's points, rounded down as the benchmarks do."""
        return int(len(self.table) * fraction + 1e-6)

    def scale_count(self, benchmark_count: int) -> int:
        """The number of this cloud's points that corresponds to `benchmark_count` of 1,024."""
        return max(self.count_points(benchmark_count / BENCHMARK_POINT_COUNT), 1)

    def build_table(self, sample: SurfaceSample) -> Floats:
        """Points and channels in the file's frame → a table."""
        channels = [sample.channels[name] for name in self._channel_names]
        table = np.column_stack([self.transform.to_unit_sphere(sample.points), *channels])
        if self.normal_columns:
            table[:, self.normal_columns] = self.transform.to_z_up(table[:, self.normal_columns])
        return table

    def build_shape(self, table: Floats) -> Shape:
        """A table → a cloud in the file's frame and units."""
        table = table.copy()
        if self.normal_columns:
            rotation = replace(self.transform, radius=1)
            table[:, self.normal_columns] = rotation.perturbation_to_file(table[:, self.normal_columns])
        vertices = self.transform.center + self.transform.perturbation_to_file(table[:, :3])
        return Shape(vertices, channels=dict(zip(self._channel_names, table[:, 3:].T, strict=True)))

    def _create_rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._seed, "corrupt", self._name, purpose))


def replace_points(table: Floats, points: Floats) -> Floats:
    """`points` (M, 3) with the channels of `table` (M, 3 + channels)."""
    return points if table.shape[1] == 3 else np.hstack([points, table[:, 3:]])


def compute_bounding_cube(points: Floats) -> tuple[Floats, float]:
    """The center (3,) of the bounding box of `points` (N, 3), and half of its longest side."""
    coordinates = np.ascontiguousarray(points.T)
    low, high = coordinates.min(1), coordinates.max(1)
    return (low + high) / 2, float((high - low).max() / 2) or 1.0


@cache
def _load_generator(name: str) -> Callable[[CleanCloud, float, np.random.Generator], Floats]:
    return pkgutil.resolve_name(f"{__package__}.{name}")  # type: ignore[no-any-return]
