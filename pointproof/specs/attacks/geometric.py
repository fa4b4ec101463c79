"""Attacks that use the surface's geometry to hide the perturbation."""

from typing import Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec, Epsilon
from pointproof.specs.attacks.margin import MarginAttack
from pointproof.specs.attacks.parameters import Kappa, LearningRate, Restarts, Steps

# A point and the 16 neighbors that its curvature is measured on.
_MIN_CURVATURE_POINTS = 17


class SIAdv(AttackSpec):
    """Moves points only within their tangent planes, until the model is fooled (Huang et al., CVPR 2022)."""

    name: Literal["si-adv"] = "si-adv"
    epsilon: Epsilon = 0.16
    steps: Steps = 50
    step_size: float = Field(0.007, gt=0, le=10)
    """The RMS change of a coordinate in each step, on the unit sphere."""

    implementation = "pointproof.attacks.si_adv:run_si_adv"
    kind = "linf"

    @property
    def passes(self) -> int:
        return self.steps


class CurvatureAttack(MarginAttack):
    restarts: Restarts = 10

    @property
    def min_point_count(self) -> int:
        return _MIN_CURVATURE_POINTS


class GeoA3(CurvatureAttack):
    """Keeps the surface's curvature as well as its position (Wen et al., TPAMI 2020)."""

    name: Literal["geoa3"] = "geoa3"
    steps: Steps = 500
    loss: Literal["ce", "margin"] = "ce"
    """The cross-entropy, or the logit margin, to which `kappa` applies."""
    kappa: Kappa = 0

    implementation = "pointproof.attacks.geoa3:run_geoa3"


class HiTADV(CurvatureAttack):
    """Deforms the shape smoothly, by much more than other attacks move points (Lou et al., CVPR 2024)."""

    name: Literal["hit-adv"] = "hit-adv"
    epsilon: Epsilon = 0.55
    steps: Steps = 100
    learning_rate: LearningRate = 0.05
    centers: int = Field(192, ge=2, le=1024)
    """The number of Gaussian kernels."""

    implementation = "pointproof.attacks.hit_adv:run_hit_adv"
    kind = "linf"
