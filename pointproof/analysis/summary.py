"""Aggregating an audit's samples into its result."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pointproof.analysis import diagnostics
from pointproof.analysis.accumulators import CellAccumulator
from pointproof.analysis.corruption_verdict import add_corruption_findings, compare_corruptions
from pointproof.analysis.corruptions import CorruptionAccumulator
from pointproof.analysis.criterion import is_correct
from pointproof.analysis.curves import CurveAccumulator
from pointproof.analysis.external_sets import ExternalSizes
from pointproof.analysis.statistics import build_rate
from pointproof.analysis.verdict import compare_with_baseline, compute_verdict
from pointproof.errors import InputError
from pointproof.planning.baselines import describe_counted_runs
from pointproof.planning.gate import find_auto_runs, find_counted_runs, get_auto_version, list_gated_models
from pointproof.planning.plans import AuditPlan
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.audits import (
    AuditProvenance,
    AuditResult,
    CleanAccuracy,
    Rate,
    RobustAccuracy,
    SkippedAttack,
)
from pointproof.specs.defenses import LowPass, format_chain_name
from pointproof.specs.results import Provenance, Sample, Unreadable

CellKey = tuple[int, str, str | None]
"""A run's index, the model that scored it, and the name of the defense."""

_UNSCORED, _MISCLASSIFIED, _CORRECT = -1, 0, 1
_MAX_WARNINGS = 20


class Summary:
    """Accumulates the samples of a complete or partial audit, one at a time and in any order."""

    def __init__(self, plan: AuditPlan, samples: Iterable[Sample]) -> None:
        self.plan = plan
        self._cells: defaultdict[CellKey, CellAccumulator] = defaultdict(CellAccumulator)
        self._correctness: defaultdict[CellKey, NDArray[np.int8]] = defaultdict(
            lambda: np.full(plan.shapes, _UNSCORED, np.int8)
        )
        self._is_finished = np.zeros((len(plan.runs), plan.shapes), bool)
        self._labels = np.full(plan.shapes, "", object)
        self._unreadable: dict[int, Unreadable] = {}
        self._skipped: defaultdict[int, dict[int, tuple[str, str]]] = defaultdict(dict)
        """The shape's name and the cause, by run index and position."""
        self._attack_errors: defaultdict[int, set[int]] = defaultdict(set)
        self._warnings: defaultdict[str, set[int]] = defaultdict(set)
        self._invalid_gradient_positions: set[int] = set()
        self._workers: dict[str, Provenance] = {}
        self._curves, self._external_sizes = CurveAccumulator(plan), ExternalSizes(plan)
        self._corruptions = CorruptionAccumulator(plan)
        for sample in samples:
            self._add_sample(sample)

    def _add_sample(self, sample: Sample) -> None:
        position, cause = sample.position, sample.error or sample.skipped
        self._labels[position] = sample.label
        self._is_finished[sample.run, position] = bool(cause or sample.evaluations)
        if cause and self.plan.runs[sample.run].is_clean:
            self._unreadable.setdefault(position, Unreadable(name=sample.name, cause=cause))
        elif cause:
            self._skipped[sample.run][position] = sample.name, cause
            if sample.error:
                self._attack_errors[sample.run].add(position)
        if sample.broken_gradients:
            self._invalid_gradient_positions.add(position)
        if sample.provenance:
            self._workers[sample.provenance.model_dump_json()] = sample.provenance
        for warning in sample.warnings:
            self._warnings[warning].add(position)
        self._corruptions.add(sample)
        self._curves.add(sample)
        self._external_sizes.add(sample)
        for evaluation in sample.evaluations:
            key = sample.run, evaluation.model, evaluation.defense
            self._correctness[key][position] = is_correct(evaluation.final_prediction, sample)
            if evaluation.adversarial:
                self._cells[key].add(sample, evaluation)

    def build_result(self, complete: bool) -> AuditResult:
        """Build the result. Raises InputError if the audit is `complete` and scored no shape under attack."""
        plan = self.plan
        cells = [
            self._cells[key].build_cell(run_index, run, model, key[2], plan.is_targeted(run))
            for run_index, run in enumerate(plan.runs)
            for model in plan.models
            for chain in plan.get_defense_chains(run)
            if (key := (run_index, model, format_chain_name(chain))) in self._cells
        ]
        budgets = dict.fromkeys([plan.gate, *(run.budget for run in plan.runs if not run.is_clean)])
        entries = [
            entry
            for model in plan.models
            for defense in [None, *map(format_chain_name, plan.defenses)]
            for budget in budgets
            if (entry := self._compute_robust_accuracy(model, defense, budget))
        ]
        unreadable, skipped = [*plan.unreadable, *self._unreadable.values()], self._list_skipped_attacks()
        corruptions, comparisons, corruption_comparisons, verdict = (
            self._corruptions.build_results(),
            [],
            [],
            None,
        )
        if complete:
            judged = [entry for entry in entries if entry.gated or not plan.asks_for_verdict]
            lacks_attacks = plan.has_attacks and not any(entry.accuracy.of for entry in judged)
            if (
                lacks_attacks
                or (plan.corruptions and not corruptions)
                or len(self._unreadable) == plan.shapes
            ):
                causes = [item.cause for item in skipped] + [item.cause for item in self._unreadable.values()]
                message = "no shape was scored" + (
                    " under attack" if lacks_attacks else " under corruption" * bool(plan.corruptions)
                )
                raise InputError(": ".join([message, *causes[:1]]))
            comparisons = compare_with_baseline(plan, entries)
            verdict = compute_verdict(plan, entries, comparisons, self._list_inconclusive_reasons())
            corruption_comparisons = compare_corruptions(plan, corruptions)
            verdict = add_corruption_findings(verdict, plan, corruptions, corruption_comparisons)
        warning_counts = Counter({warning: len(positions) for warning, positions in self._warnings.items()})
        warnings = diagnostics.detect_gradient_masking(cells)
        warnings += [
            f"{text} ({count} of the shapes)" for text, count in warning_counts.most_common(_MAX_WARNINGS)
        ]
        return AuditResult(
            complete=complete,
            shapes=plan.shapes,
            shapes_sha256=plan.shapes_sha256,
            gate=plan.gate,
            verdict=verdict,
            clean=[self.compute_clean_accuracy(model) for model in plan.models],
            robust_accuracy=entries,
            curves=self._curves.build_curves(),
            cells=cells,
            transfer=diagnostics.compute_transfer_matrices(cells),
            augmentation=diagnostics.compute_augmentation_drops(cells),
            comparison=comparisons,
            corruptions=corruptions,
            corruption_comparison=corruption_comparisons,
            unreadable=unreadable,
            skipped=skipped,
            warnings=warnings,
            provenance=AuditProvenance(
                **dict(plan.inputs),
                dataset=plan.dataset,
                split=plan.split,
                suite=plan.suite,
                seed=plan.seed,
                protocol=plan.protocol,
                workers=[self._workers[key] for key in sorted(self._workers)],
            ),
        )

    def compute_clean_accuracy(self, model: str) -> CleanAccuracy:
        def compute_accuracy(defense: str | None) -> Rate:
            return _compute_rate(self._correctness[self.get_clean_run_index(model), model, defense])

        return CleanAccuracy(
            model=model,
            accuracy=compute_accuracy(None),
            card_accuracy=self.plan.model_versions[model].card.accuracy,
            defended={
                str(name): compute_accuracy(name) for name in map(format_chain_name, self.plan.defenses)
            },
            low_frequency={m: compute_accuracy(LowPass(m=m).variant) for m in self.plan.low_frequencies},
        )

    def get_clean_run_index(self, model: str) -> int:
        """Return the index of the run whose clean clouds were sampled for `model`, or else 0."""
        return next(
            (index for index, run in enumerate(self.plan.runs) if run.is_clean and run.source == model), 0
        )

    def _compute_robust_accuracy(
        self, model: str, defense: str | None, budget: BudgetSpec | None
    ) -> RobustAccuracy | None:
        plan = self.plan
        masks = {
            index: self._external_sizes.get_mask(index, budget)
            for index in find_counted_runs(plan, defense, budget)
        }
        runs = {index: plan.runs[index] for index, mask in masks.items() if mask.any()}
        scored_runs = [run for index, run in runs.items() if (index, model, defense) in self._cells]
        if not scored_runs:
            return None
        # Only these runs decide which shapes are counted. If every run did, an added attack that skips a
        # misclassified shape would raise the rate.
        deciding_indices = (
            list(find_auto_runs(plan, model, defense, budget))
            or [
                index
                for index, run in runs.items()
                if run.budget == budget and not (run.is_control or run.round)
            ]
            or list(runs)
        )

        def stack_correctness(run_indices: Iterable[int]) -> NDArray[np.int8]:
            return np.stack(
                [
                    np.where(masks.get(i, True), self._correctness[i, model, defense], _UNSCORED)
                    for i in run_indices
                ]
            )

        clean_index = self.get_clean_run_index(model)
        is_counted = self._correctness[clean_index, model, defense] != _UNSCORED
        is_counted &= (stack_correctness(deciding_indices) != _UNSCORED).any(0)
        is_counted &= self._is_finished[[index for index, run in runs.items() if not run.round]].all(0)
        is_robust = (stack_correctness([clean_index, *runs]) != _MISCLASSIFIED).all(0)
        states = np.where(is_counted, is_robust, _UNSCORED).astype(np.int8)
        direct_runs = [
            run for run in scored_runs if run.source == model and run.attack and not run.is_control
        ]
        return RobustAccuracy(
            model=model,
            defense=defense,
            budget=budget,
            white_box=bool(direct_runs),
            survivors="".join("01-"[state] for state in states),
            auto_version=get_auto_version(plan, model, defense, budget),
            attack_runs=describe_counted_runs(plan, model, defense, budget),
            accuracy=_compute_rate(states),
            attacks=list(dict.fromkeys(str(run.variant) for run in scored_runs)),
            adaptive=any(run.through for run in direct_runs),
            gated=budget == plan.gate and (model, defense) in list_gated_models(plan),
            classes={
                label: _compute_rate(states[self._labels == label])
                for label in sorted(filter(None, set(self._labels)))
            },
        )

    def _list_skipped_attacks(self) -> list[SkippedAttack]:
        by_variant: defaultdict[str, dict[int, tuple[str, str]]] = defaultdict(dict)
        for run_index in sorted(self._skipped):
            by_variant[str(self.plan.runs[run_index].variant)] |= self._skipped[run_index]
        skipped = []
        for variant, causes in by_variant.items():
            if positions := causes.keys() - self._unreadable.keys():
                example, cause = causes[min(positions)]
                skipped.append(
                    SkippedAttack(attack=variant, shapes=len(positions), example=example, cause=cause)
                )
        return skipped

    def _list_inconclusive_reasons(self) -> list[str]:
        """Return what rules out a pass, whatever the robust accuracy is."""
        plan = self.plan
        auto_skips: set[int] = set()
        attack_errors: set[int] = set()
        for model, defense in list_gated_models(plan):
            auto_skips.update(
                *(self._skipped[index] for index in find_auto_runs(plan, model, defense, plan.gate))
            )
            attack_errors.update(
                *(self._attack_errors[index] for index in find_counted_runs(plan, defense, plan.gate))
            )
        counts = {
            "{} of the shapes could not be read": len(plan.unreadable) + len(self._unreadable),
            "`auto` could not run on {} of the shapes": len(auto_skips - self._unreadable.keys()),
            "an attack within the gate's budget ended in an error on {} of the shapes": len(
                attack_errors - auto_skips - self._unreadable.keys()
            ),
            "the model's gradients were zero or not finite on {} of the shapes": len(
                self._invalid_gradient_positions
            ),
        }
        return [template.format(count) for template, count in counts.items() if count]


def _compute_rate(states: NDArray[np.int8]) -> Rate:
    return build_rate(int((states == _CORRECT).sum()), int((states != _UNSCORED).sum()))
