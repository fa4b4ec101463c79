"""The attack that searches for each shape's smallest budget."""

from typing import Any, Literal

from pydantic import Field, model_validator

from pointproof.specs.attack_base import Draws
from pointproof.specs.attacks.any_budget import AnyBudgetAttack
from pointproof.specs.budget_kinds import BudgetKind

ScalableKind = Literal["cloud-l2", "point-l2", "linf", "triangle"]
"""The displacement budgets whose allowed set scales with `epsilon`."""

_DEFAULT_EPSILONS = {
    "point-l2": 0.18,
    "linf": 0.1,
    "triangle": 1,
    "surface": 0.18,
    "deformation": 0.18,
    "vertex": 0.18,
    "points": 200,
    "added-points": 100,
    "rotation": 180,
    "yaw": 180,
    "viewpoint": 90,
}


class MinNorm(AnyBudgetAttack):
    """Finds each shape's smallest successful perturbation, after FMN (Pintor et al., NeurIPS 2021)."""

    name: Literal["min-norm"] = "min-norm"
    epsilon: float = Field(3, gt=0, le=1e9)
    """The largest budget that is searched. Its default depends on `bound`: 3 for `cloud-l2`, 0.1 for
    `linf`, 0.18 for other lengths, 1 for `triangle`, 200 for `points`, 100 for `added-points`, and the whole
    range for an angle."""
    bound: BudgetKind = "cloud-l2"
    """The kind of budget whose size is minimized."""
    steps: int = Field(200, ge=1, le=100_000)
    """Gradient steps in all, or queries for an angle."""
    draws: Draws = 4

    implementation = "pointproof.attacks.min_norm:run_min_norm"

    @property
    def passes(self) -> int:
        return self.steps

    @model_validator(mode="before")
    @classmethod
    def _set_default_epsilon(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (epsilon := _DEFAULT_EPSILONS.get(str(fields.get("bound")))):
            return {"epsilon": epsilon} | fields
        return fields
