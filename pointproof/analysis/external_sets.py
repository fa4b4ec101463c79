"""Which clouds of a named external set are within each of an audit's budgets."""

import numpy as np
from numpy.typing import NDArray

from pointproof.planning.plans import AuditPlan
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.results import Sample

# Other tools project in float32, and may round their files.
_RELATIVE_TOLERANCE = 1e-3


class ExternalSizes:
    def __init__(self, plan: AuditPlan) -> None:
        self._shape_count = plan.shapes
        budgets = set(filter(None, [plan.gate, *(run.budget for run in plan.runs)]))
        self._masks = {
            run_index: {budget: np.zeros(plan.shapes, bool) for budget in budgets}
            for run_index, run in enumerate(plan.runs)
            if run.external_name
        }

    def add(self, sample: Sample) -> None:
        for budget, mask in self._masks.get(sample.run, {}).items():
            size = sample.get_size(budget.kind, budget.units)
            tolerance = _RELATIVE_TOLERANCE * (budget.kind_info.measure != "count")
            mask[sample.position] = size is not None and size <= budget.size * (1 + tolerance)

    def get_mask(self, run_index: int, budget: BudgetSpec | None) -> NDArray[np.bool_]:
        """(shapes,): where the run's cloud counts at `budget`. All True unless the run is a named set."""
        if budget is None or run_index not in self._masks:
            return np.ones(self._shape_count, bool)
        return self._masks[run_index][budget]
