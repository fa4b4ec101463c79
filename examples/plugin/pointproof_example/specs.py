"""Names and parameters. The API imports this module, so it must not import torch."""

from typing import Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec, Epsilon
from pointproof.specs.defense_base import DefenseSpec


class FGSM(AttackSpec):
    """One signed gradient step across the whole budget (Goodfellow et al., ICLR 2015)."""

    name: Literal["fgsm"] = "fgsm"
    epsilon: Epsilon = 0.02

    kind = "linf"
    implementation = "pointproof_example.methods:fgsm"


class Snap(DefenseSpec):
    """Moves each point to the nearest node of a grid."""

    name: Literal["snap"] = "snap"
    cell: float = Field(0.05, gt=0)
    """The grid's spacing, on the unit sphere."""

    implementation = "pointproof_example.methods:snap"
