"""Aggregating the predictions for corrupted clouds into error rates and corruption errors."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointproof.analysis.criterion import is_correct
from pointproof.analysis.paired_scores import compute_mean_interval
from pointproof.analysis.statistics import build_rate
from pointproof.planning.gate import DefendedModel, list_gated_models
from pointproof.planning.plans import AuditPlan
from pointproof.shapes.shape import Floats
from pointproof.specs.corruption_kinds import BASELINE_ACCURACIES, BASELINE_CLEAN_ACCURACY
from pointproof.specs.corruption_results import CorruptionKindResult, CorruptionLevel, CorruptionResult
from pointproof.specs.corruptions import Corruption, find_severity_indices
from pointproof.specs.defenses import format_chain_name
from pointproof.specs.results import Sample


class CorruptionAccumulator:
    """Accumulates an audit's samples, and ignores those without corrupted clouds."""

    def __init__(self, plan: AuditPlan) -> None:
        self._plan = plan
        self._rows: defaultdict[DefendedModel, dict[int, bytes]] = defaultdict(dict)
        """By position: whether the prediction is correct for the clean cloud, then for each corruption."""

    def add(self, sample: Sample) -> None:
        for evaluation in sample.evaluations:
            if evaluation.corrupted:
                row = [is_correct(evaluation.final_prediction, sample)]
                row += (label == sample.label for label in evaluation.corrupted.labels)
                self._rows[evaluation.model, evaluation.defense][sample.position] = bytes(row)

    def build_results(self) -> list[CorruptionResult]:
        plan = self._plan
        keys = [
            (model, format_chain_name(chain)) for model in plan.models for chain in [None, *plan.defenses]
        ]
        return [self._build_result(key) for key in keys if key in self._rows]

    def _build_result(self, key: DefendedModel) -> CorruptionResult:
        plan, positions = self._plan, sorted(self._rows[key])
        table = np.array([np.frombuffer(self._rows[key][position], bool) for position in positions])
        clean_accuracy, correct = build_rate(int(table[:, 0].sum()), len(table)), table[:, 1:]
        names = dict.fromkeys(corruption.name for corruption in plan.corruptions)
        kinds = [_build_kind_result(name, plan.corruptions, correct, table[:, 0].mean()) for name in names]
        counts = dict(zip(positions, correct.sum(1).tolist(), strict=True))
        errors, weights = 1 - correct.mean(1), compute_mce_weights(plan.corruptions)
        mce = mce_interval = relative_mce = None
        if weights is not None:
            scores = ~correct @ weights
            mce, mce_interval = scores.mean(), compute_mean_interval(scores, weights.sum())
            relative_mce = np.mean([kind.relative_ce for kind in kinds if kind.relative_ce is not None])
        return CorruptionResult(
            model=key[0],
            defense=key[1],
            protocol=plan.protocol,
            variants=[corruption.variant for corruption in plan.corruptions],
            correct_counts=[counts.get(position) for position in range(plan.shapes)],
            run=next(index for index, run in enumerate(plan.runs) if run.corrupted),
            gated=key in list_gated_models(plan),
            clean_accuracy=clean_accuracy,
            mean_error=errors.mean(),
            mean_error_interval=compute_mean_interval(errors, 1),
            mce=mce,
            mce_interval=mce_interval,
            relative_mce=relative_mce,
            kinds=kinds,
        )


def compute_mce_weights(corruptions: Sequence[Corruption]) -> Floats | None:
    """Return each corruption's weight in mCE, which is a weighted sum of errors. None if any is missing."""
    weights = np.zeros(len(corruptions))
    for name, baseline_accuracy in BASELINE_ACCURACIES.items():
        if not (indices := find_severity_indices(name, corruptions)):
            return None
        weights[indices] = 1 / ((1 - baseline_accuracy) * len(indices) * len(BASELINE_ACCURACIES))
    return weights


def _build_kind_result(
    name: str, corruptions: Sequence[Corruption], correct: NDArray[np.bool], clean_accuracy: float
) -> CorruptionKindResult:
    """`correct` is (shapes, corruptions)."""
    levels = [
        CorruptionLevel(
            index=index,
            variant=corruption.variant,
            severity=corruption.severity,
            size=corruption.resolved_size,
            units=corruption.units,
            description=corruption.describe(),
            accuracy=build_rate(int(correct[:, index].sum()), len(correct)),
        )
        for index, corruption in enumerate(corruptions)
        if corruption.name == name
    ]
    ce = relative_ce = None
    if name in BASELINE_ACCURACIES and (indices := find_severity_indices(name, corruptions)):
        accuracy, baseline_accuracy = correct[:, indices].mean(), BASELINE_ACCURACIES[name]
        ce = (1 - accuracy) / (1 - baseline_accuracy)
        relative_ce = (clean_accuracy - accuracy) / (BASELINE_CLEAN_ACCURACY - baseline_accuracy)
    error = 1 - correct[:, [level.index for level in levels]].mean()
    return CorruptionKindResult(name=name, error=error, ce=ce, relative_ce=relative_ce, levels=levels)
