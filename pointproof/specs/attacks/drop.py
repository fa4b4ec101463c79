"""The attack that removes points."""

from typing import Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec


class Drop(AttackSpec):
    """Removes the points that matter most, as occlusion would (Zheng et al., ICCV 2019)."""

    name: Literal["drop"] = "drop"
    epsilon: int = Field(200, ge=1, le=100_000)
    """How many points are dropped."""
    steps: int = Field(40, ge=1, le=100_000)
    """Steps over which they are dropped, each with fresh gradients."""
    early_stopping: bool = False
    """Drop no more points from a cloud once it is misclassified. The paper always drops all `epsilon`."""

    implementation = "pointproof.attacks.drop:run_drop"
    kind = "points"

    @property
    def passes(self) -> int:
        return self.steps
