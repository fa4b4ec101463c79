"""Attacks that search over a few angles, and leave the shape itself unchanged."""

from typing import Annotated, Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.attacks.any_budget import AnyBudgetAttack

_QueryCount = Annotated[int, Field(ge=1, le=100_000, description="The largest number of queries.")]
_IMPLEMENTATION = "pointproof.attacks.angles:run_angle_search"


class Pose(AnyBudgetAttack):
    """Searches for a rotation that fools the model, with its scores alone."""

    name: Literal["pose"] = "pose"
    epsilon: float = Field(30, gt=0, le=180)
    """The largest angle, in degrees."""
    bound: Literal["rotation", "yaw"] = "rotation"
    """`rotation` is about any axis, and `yaw` about the up axis."""
    steps: _QueryCount = 200

    implementation = _IMPLEMENTATION

    @property
    def passes(self) -> int:
        return self.steps


class Viewpoint(AttackSpec):
    """Searches for a sensor position whose partial view fools the model, with its scores alone."""

    name: Literal["viewpoint"] = "viewpoint"
    epsilon: float = Field(60, gt=0, le=90)
    """The sensor's largest elevation above the horizon, in degrees."""
    steps: _QueryCount = 100

    implementation = _IMPLEMENTATION
    kind = "viewpoint"

    @property
    def passes(self) -> int:
        return self.steps
