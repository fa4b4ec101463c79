"""Threat models: one class for each kind of budget, which projects, applies, validates and measures."""

import pkgutil

from torch import Tensor

from pointproof.specs.attack_base import BudgetSpec
from pointproof.threats.base import ThreatModel
from pointproof.threats.mesh import SurfaceBoundThreat, Surfaces


def build_threat_model(
    budget: BudgetSpec,
    clean: Tensor,
    radii: Tensor,
    triangles: Tensor | None = None,
    surfaces: Surfaces | None = None,
) -> ThreatModel:
    """`radii` (B, 1, 1) are those of the clean clouds (B, N, 3) in their files' units."""
    threat_type: type[ThreatModel] = pkgutil.resolve_name(budget.kind_info.threat_model)
    unit = 1 / radii if budget.units == "input" else radii.new_ones(radii.shape)
    if issubclass(threat_type, SurfaceBoundThreat):
        assert surfaces is not None
        return threat_type.from_surfaces(budget.size, clean, unit, triangles, surfaces)
    return threat_type(budget.size, clean, unit, triangles)
