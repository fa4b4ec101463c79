"""Budgets, and the base of every attack's spec. A plug-in imports from here."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pointproof.specs.base import Spec
from pointproof.specs.budget_kinds import BUDGET_KINDS, BudgetKind, BudgetKindInfo
from pointproof.specs.methods import Method

__all__ = ["AttackSpec", "BudgetKind", "BudgetSpec", "Draws", "Epsilon", "Units"]

Units = Literal["unit-sphere", "input"]

Epsilon = Annotated[float, Field(gt=0, le=1e9, description="The size of the budget.")]
Draws = Annotated[
    int, Field(ge=1, le=64, description="EOT samples of a random defense or model that each step averages.")
]

_MIN_REMAINING_POINTS = 4


class BudgetSpec(Spec):
    """A threat model's kind and size.

    `point-l2` bounds each point's displacement, `linf` each coordinate's and `cloud-l2` the L2 norm of the
    whole perturbation. `triangle` keeps each point in its own triangle, scaled by `size`. `points` is how
    many may be dropped, and `added-points` how many may be added within the bounding sphere.
    `rotation`, `yaw` and `viewpoint` bound an angle, in degrees.
    `surface` bounds each point's displacement within the surface. `deformation` bounds
    that of the surface itself, which must not fold, and `vertex` that of each vertex.
    """

    kind: BudgetKind
    size: Epsilon
    units: Units = "unit-sphere"

    @property
    def kind_info(self) -> BudgetKindInfo:
        return BUDGET_KINDS[self.kind]

    @property
    def needs_mesh(self) -> bool:
        return self.kind_info.needs_mesh

    @property
    def min_point_count(self) -> int:
        return int(self.size) + _MIN_REMAINING_POINTS if self.kind == "points" else 1

    def allows(self, other: Self) -> bool:
        """Whether every cloud within `other` is within this budget."""
        is_comparable = other.kind in (self.kind, *self.kind_info.contains) and self.units == other.units
        return is_comparable and other.size <= self.size

    def describe(self) -> str:
        """The constraint in words."""
        size = f"{self.size:g}"
        if self.kind_info.measure == "length":
            is_relative = self.units == "unit-sphere"
            size = (
                f"{100 * self.size:g}% of the shape's radius"
                if is_relative
                else f"{size} in the file's units"
            )
        return self.kind_info.description.format(size)

    def __str__(self) -> str:
        return f"{self.kind} {self.size:g}" + (" in input units" if self.units == "input" else "")


class AttackSpec(Method):
    """The base of all attacks. `implementation` takes (spec, `Problem`) and returns a `Perturbation`.

    It may instead return the clouds (B, N, 3) or, with a budget of `points`, their keep mask (B, N). With
    `added-points`, the clouds are (B, N + K, 3), the clean points first.
    """

    epsilon: Epsilon
    units: Units = "unit-sphere"
    """Whether `epsilon` is measured with the clean cloud on the unit sphere, or in the file's own units."""
    adaptive: bool = False
    """Attack the model with the defense applied, instead of the undefended model."""
    draws: Draws = 1
    temporal_weight: float = Field(100, ge=0, le=1e6)
    """For a sequence: the weight of the term that keeps each gradient step smooth between frames."""

    kind: ClassVar[BudgetKind] = "point-l2"
    decides_verdicts: ClassVar[bool] = False
    """Whether it is always untargeted and `strict`, whatever the job's `target` and `protocol`."""

    @property
    def budget(self) -> BudgetSpec:
        return BudgetSpec(kind=self.kind, size=self.epsilon, units=self.units)

    @property
    def passes(self) -> int:
        """The approximate number of forward and backward passes for each shape. It determines task sizes."""
        return 100

    @property
    def min_point_count(self) -> int:
        return self.budget.min_point_count

    def get_coordinate_bound(self) -> float | None:
        """By how much barycentric coordinates may change between frames, if that is bounded."""
        return None

    def get_sampled_frame_count(self) -> int | None:
        """How many frames each step evaluates, if not all."""
        return None

    def explain_unsuitable_sequence(self, has_shared_topology: bool) -> str | None:
        """Why it cannot attack a sequence, or None if it can."""
        return None

    def explain_too_few_points(self, point_count: int) -> str | None:
        """Why it cannot attack a cloud of `point_count` points, or None if it can."""
        if point_count >= self.min_point_count:
            return None
        fix = (
            "Lower `epsilon`."
            if point_count < self.budget.min_point_count
            else "Lower `m` and `k`, or use `auto`."
        )
        return (
            f"Attack {self.variant!r} needs at least {self.min_point_count} points, "
            f"but the cloud has {point_count}. {fix}"
        )

    @model_validator(mode="after")
    def _validate_epsilon(self) -> Self:
        kind, measure = self.budget.kind, self.budget.kind_info.measure
        if measure != "length" and self.units == "input":
            raise ValueError(f"`epsilon` is a {measure} for a budget of kind {kind!r}: remove `units`")
        if measure == "fraction" and self.epsilon > 1:
            raise ValueError(f"`epsilon` is a fraction for a budget of kind {kind!r}: it must be at most 1")
        if self.epsilon > (max_size := self.budget.kind_info.max_size):
            raise ValueError(f"`epsilon` must be at most {max_size:,g} for a budget of kind {kind!r}")
        if measure == "count" and self.epsilon % 1:
            raise ValueError(f"`epsilon` is a count for a budget of kind {kind!r}: it must be a whole number")
        return self
