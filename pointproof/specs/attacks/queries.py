"""Attacks that only query the model, and take no gradient of it."""

from typing import Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec, Epsilon
from pointproof.specs.attacks.any_budget import AnyBudgetAttack
from pointproof.specs.attacks.min_norm import ScalableKind
from pointproof.specs.base import Reference


class SIAdvQuery(AttackSpec):
    """Queries the model's scores, moving one point at a time in its tangent plane (Huang et al., 2022)."""

    name: Literal["si-adv-query"] = "si-adv-query"
    epsilon: Epsilon = 0.32
    steps: int = Field(2048, ge=1, le=100_000)
    """The most queries, after the one for the clean cloud. Each point takes at most two."""
    surrogate: Reference | None = None
    """Another model with the same classes, whose gradient gives the order and directions of the moves.
    Without one they are random."""

    implementation = "pointproof.attacks.si_adv:run_si_adv_query"

    @property
    def helpers(self) -> tuple[tuple[str, str], ...]:
        return ((self.surrogate, "classifier"),) if self.surrogate else ()

    @property
    def passes(self) -> int:
        return self.steps // 2


class LabelOnly(AnyBudgetAttack):
    """Uses only the predicted label, so it works on a model that gives no scores."""

    name: Literal["label-only"] = "label-only"
    epsilon: Epsilon = 1.25
    bound: ScalableKind = "cloud-l2"
    """The kind of budget."""
    steps: int = Field(2000, ge=1, le=100_000)
    """The most queries."""

    implementation = "pointproof.attacks.label_only:run_label_only"

    @property
    def passes(self) -> int:
        return self.steps
