"""Attacks whose kind of budget is a parameter."""

from typing import Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec, BudgetSpec, Epsilon
from pointproof.specs.attacks.parameters import Steps
from pointproof.specs.budget_kinds import BudgetKind, DisplacementKind


class AnyBudgetAttack(AttackSpec):
    bound: BudgetKind

    @property
    def budget(self) -> BudgetSpec:
        return BudgetSpec(kind=self.bound, size=self.epsilon, units=self.units)


class Auto(AnyBudgetAttack):
    """The attack behind every verdict: a fixed cascade, each stage on the shapes that are still robust."""

    name: Literal["auto"] = "auto"
    epsilon: Epsilon = 0.01
    bound: BudgetKind = "linf"
    """The kind of budget."""
    version: Literal[1] = 1
    """The cascade's version. Results are comparable only within one."""
    draws: Literal[2] = 2
    """EOT samples of a random defense or model that each step averages."""
    temporal_weight: Literal[0] = 0
    """A budget bounds each frame of a sequence separately, so a verdict assumes no smoothness."""

    implementation = "pointproof.attacks.auto:run_auto"
    decides_verdicts = True

    @property
    def passes(self) -> int:
        return 300


class APGD(AnyBudgetAttack):
    """PGD with momentum and an adaptive step size (Croce and Hein, ICML 2020)."""

    name: Literal["apgd"] = "apgd"
    epsilon: Epsilon = 0.01
    bound: DisplacementKind = "linf"
    """The kind of budget."""
    steps: Steps = 100
    loss: Literal["ce", "dlr"] = "ce"
    """The cross-entropy, or the difference of logits ratio."""
    target_classes: int = Field(0, ge=0, le=100)
    """Further runs with the targeted DLR loss, one for each of the likeliest wrong classes (APGD-T)."""

    implementation = "pointproof.attacks.apgd:run_apgd"

    @property
    def passes(self) -> int:
        return self.steps * (1 + self.target_classes)


class RandomSearch(AnyBudgetAttack):
    """Uses only the model's scores, so masked gradients cannot mislead it."""

    name: Literal["random-search"] = "random-search"
    epsilon: Epsilon = 0.01
    bound: DisplacementKind = "linf"
    """The kind of budget."""
    steps: int = Field(1000, ge=1, le=100_000)
    """The number of queries."""

    implementation = "pointproof.attacks.random_search:run_random_search"

    @property
    def passes(self) -> int:
        return self.steps


class Noise(AnyBudgetAttack):
    """A random perturbation that uses the whole budget: the control for every other attack."""

    name: Literal["noise"] = "noise"
    epsilon: Epsilon = 0.18
    bound: BudgetKind = "point-l2"
    """The kind of budget."""

    implementation = "pointproof.attacks.noise:run_noise"

    @property
    def passes(self) -> int:
        return 0
