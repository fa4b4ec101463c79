"""Bounds on robust accuracy as functions of the budget's size."""

from typing import Literal

from pointproof.specs.attack_base import Units
from pointproof.specs.results import Result


class CurvePoint(Result):
    epsilon: float
    count: int
    accuracy: float
    interval: tuple[float, float]


class AccuracyCurve(Result):
    """One bound on the robust accuracy of `model` with `defense` applied, which says nothing about others."""

    model: str
    defense: str | None
    bound: Literal["upper", "lower"]
    """`upper` comes from attacks, and `lower` from certificates."""
    kind: str
    """What `epsilon` measures: a kind of budget or of certificate."""
    units: Units
    shapes: int
    points: list[CurvePoint]
    """Each is exact. Between two, an upper bound has the earlier one's value, and a lower one the later's."""
    median: float | None
    """Over the shapes that are correct when clean: of the smallest successful perturbation (null if half or
    more have none), or of the certified radius."""
    attacks: list[str]
    """The attacks behind an upper bound."""
    abstained: int
    """The clean shapes on which a voting defense abstained. They count as errors."""
