"""The cost of work from the real sizes of its inputs, and the batch sizes that follow from it.

The unit is one forward and backward pass of PointNet over 1,024 points on a CPU.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from pointproof.shapes.shape import Shape
from pointproof.specs.base import Spec
from pointproof.specs.cards import Card
from pointproof.specs.defenses import Chain

MAX_BATCH_SIZE = 32
_GPU_TASK_SCALE = 16
_MAX_TASK_COST = 12_000
_REFERENCE_POINT_COUNT = 1024
_MAX_BATCH_POINTS = MAX_BATCH_SIZE * _REFERENCE_POINT_COUNT
# The cost at 1,024 points, and the fraction of it that is quadratic in the point count (a neighbor search).
_ARCHITECTURE_COSTS = {
    "pointnet": (1, 0),
    "pointnet2": (3, 0),
    "pointnet2-msg": (15, 0),
    "dgcnn": (5, 0.2),
    "pointconv": (8, 0.2),
}
_DEFAULT_ARCHITECTURE_COST = (20, 0)


class ShapeSize(NamedTuple):
    """A shape as it is stored. `vertex_count` is None for one that version 0.1 stored."""

    vertex_count: int | None = None
    face_count: int | None = None
    frame_count: int | None = None

    @classmethod
    def measure(cls, shape: Shape) -> Self:
        face_count = None if shape.faces is None else len(shape.faces)
        return cls(len(shape.vertices), face_count, len(shape.frames) or None)

    def count_model_points(self, card: Card) -> int:
        """Return how many points `sample_model_input` gives `card`."""
        is_mesh, (min_count, max_count) = self.face_count is not None, card.point_count_range
        count = self.face_count if is_mesh else self.vertex_count
        if count is None or (is_mesh and card.sampling == "surface") or not min_count <= count <= max_count:
            return card.points
        return count


class InputSize(Spec):
    """The largest input that a source model takes from a job's shapes."""

    point_count: int
    frame_count: int = 1

    @classmethod
    def measure(cls, card: Card, sizes: Iterable[ShapeSize]) -> Self:
        sizes = set(sizes)
        frame_count = max((size.frame_count or 1 for size in sizes), default=1)
        return cls(
            point_count=max((size.count_model_points(card) for size in sizes), default=card.points),
            frame_count=card.frames or frame_count,
        )

    def estimate_pass_cost(self, card: Card) -> float:
        """Return the cost of one pass of `card`'s model, which may resample the input."""
        ratio = ShapeSize(self.point_count).count_model_points(card) / _REFERENCE_POINT_COUNT
        cost, quadratic_fraction = _ARCHITECTURE_COSTS.get(card.architecture.name, _DEFAULT_ARCHITECTURE_COST)
        return self.frame_count * cost * max(ratio, 0.25) * (1 + quadratic_fraction * max(ratio - 1, 0))

    def estimate_defense_cost(self, chain: Chain | None) -> float:
        ratio = max(self.point_count / _REFERENCE_POINT_COUNT, 1)
        return self.frame_count * ratio * sum(defense.cost for defense in chain or ())

    def compute_batch_size(self, shape_cost: float, task_scale: int) -> int:
        """Return how many shapes one task takes, within bounds on its duration and its memory."""
        max_by_memory = _MAX_BATCH_POINTS / (self.point_count * self.frame_count)
        return max(1, int(task_scale * min(MAX_BATCH_SIZE, max_by_memory, _MAX_TASK_COST / shape_cost)))


def get_task_scale(device_type: str) -> int:
    """Return the size of a task on this type of torch device, as a multiple of its size on a CPU."""
    return _GPU_TASK_SCALE if device_type == "cuda" else 1
