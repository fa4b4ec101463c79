"""Running counts and means, so that a cell's memory does not grow with the number of shapes."""

from collections import Counter, defaultdict
from collections.abc import Callable

from pointproof.analysis.criterion import evaluate_criteria
from pointproof.analysis.moments import HistoryAccumulator, RunningMoments
from pointproof.analysis.statistics import build_rate, compute_wilson_interval
from pointproof.planning.plans import Run
from pointproof.specs.audits import Cell, ClassCounts
from pointproof.specs.results import Distances, Evaluation, Sample


class CellAccumulator:
    """Accumulates the evaluations of one run by one model with one defense."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._class_counts: defaultdict[str, ClassCounts] = defaultdict(ClassCounts)
        self._moments, self._history = RunningMoments(), HistoryAccumulator()
        self._frequency_ranks: set[int] = set()
        self._max_sizes: dict[str, float] | None = None

    def add(self, sample: Sample, evaluation: Evaluation) -> None:
        criteria = evaluate_criteria(sample, evaluation)
        is_clean_correct = criteria["correct"]
        self._counts.update(name for name, is_met in criteria.items() if is_met)
        class_counts = self._class_counts[str(sample.label)]
        class_counts.n += 1
        class_counts.correct += is_clean_correct
        class_counts.fooled += criteria["fooled"]
        for key, value in [*(sample.distances or ()), *sample.spectrum.items()]:
            self._moments.add(key, value)
        self._moments.add("queries", sample.queries if is_clean_correct else None)
        if evaluation.resampled and evaluation.success is not None:
            self._counts.update(resampled=1)
            self._moments.add("resampled", evaluation.resampled.rate)
        self._frequency_ranks.update(sample.spectrum)
        previous = sample.sizes if self._max_sizes is None else self._max_sizes
        self._max_sizes = {
            kind: max(size, previous[kind]) for kind, size in sample.sizes.items() if kind in previous
        }
        if sample.history and (evaluation.model, evaluation.defense) == (sample.source, sample.through):
            self._history.add(sample.history)

    def build_cell(
        self, run_index: int, run: Run, model: str, defense: str | None, is_targeted: bool
    ) -> Cell:
        counts, total = self._counts, self._counts["total"]
        # The still-robust shapes of a later round are a biased sample, so they give no rates.
        is_full_sample = not run.round
        asr = build_rate(counts["fooled"], counts["correct"] * is_full_sample)
        defended_asr = build_rate(counts["defended_fooled"], counts["defended_correct"])
        targeted = build_rate(counts["target_success"], counts["targeted"])
        resampled_asr = self._moments.get_mean("resampled") if is_full_sample else None
        return Cell(
            run=run_index,
            source=run.source,
            attack=run.attack.name if run.attack else "external",
            variant=str(run.variant),
            parameters=run.attack.model_dump(exclude={"name"}) if run.attack else {},
            budget=run.budget,
            model=model,
            defense=defense,
            adaptive=run.through is not None,
            n=total,
            correct=counts["correct"],
            fooled=counts["fooled"],
            asr=asr.rate,
            asr_interval=asr.interval,
            resampled_asr=resampled_asr,
            resampled_asr_interval=None
            if resampled_asr is None
            else compute_wilson_interval(resampled_asr, counts["resampled"]),
            accuracy=1 - counts["misclassified"] / total if is_full_sample else None,
            top1_error=counts["misclassified"] / total if is_full_sample else None,
            clean_accuracy=counts["correct"] / total,
            defended_accuracy=counts["defended_correct"] / total if defense else None,
            defended_asr=defended_asr if defense and is_full_sample else None,
            targeted=targeted if is_targeted and is_full_sample else None,
            also_broken=None if is_full_sample else counts["defended_fooled"],
            distances=_build_distances(self._moments.get_mean),
            distances_std=_build_distances(self._moments.get_deviation) if total > 1 else None,
            history=self._history.build_mean(),
            spectrum={rank: self._moments.get_mean(rank) or 0 for rank in sorted(self._frequency_ranks)},
            queries=self._moments.get_mean("queries"),
            measured_budget=self._max_sizes or {},
            classes=dict(sorted(self._class_counts.items())),
        )


def _build_distances(get_statistic: Callable[[str], float | None]) -> Distances:
    return Distances.model_validate({key: get_statistic(key) for key in Distances.model_fields})
