"""Listing the shapes that a rate counts, by the same criteria that computed the rate."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from pointproof.analysis.corrupted_samples import get_corrupted_prediction
from pointproof.analysis.criterion import evaluate_criteria, is_correct
from pointproof.analysis.summary import Summary
from pointproof.errors import NotFoundError
from pointproof.planning.gate import find_counted_runs
from pointproof.planning.plans import AuditPlan
from pointproof.specs.audits import AuditResult
from pointproof.specs.cell_shapes import CellQuery, CellShape, format_budget_key
from pointproof.specs.results import Evaluation, Sample

# For each metric: the criteria of its numerator and of its denominator.
_CRITERIA = {
    "asr": ("fooled", "correct"),
    "defended_asr": ("defended_fooled", "defended_correct"),
    "also_broken": ("defended_fooled", "total"),
    "targeted": ("target_success", "targeted"),
    "clean_accuracy": ("defended_correct", "total"),
}


def find_query_run(plan: AuditPlan, query: CellQuery) -> int | None:
    """Return the only run whose samples `query` needs, or None if it needs all."""
    return (
        Summary(plan, ()).get_clean_run_index(query.model) if query.metric == "clean_accuracy" else query.run
    )


def iterate_cell_shapes(
    plan: AuditPlan,
    query: CellQuery,
    samples: Iterable[Sample],
    load_result: Callable[[], AuditResult],
    counted: bool = True,
) -> Iterator[CellShape]:
    """Yield the shapes in the rate's `count` or, if not `counted`, the other shapes of its `of`.

    `samples` are ordered by position. `load_result` is called only for a robust accuracy.
    """
    if query.metric == "robust_accuracy":
        yield from _iterate_robust_shapes(plan, query, samples, load_result(), counted)
        return
    if query.corruption is not None and query.corruption >= len(plan.corruptions):
        raise NotFoundError(f"this audit has {len(plan.corruptions)} corruptions, and none at `corruption`")
    run_index = find_query_run(plan, query)
    for sample in samples:
        if sample.run != run_index or not (evaluation := _find_evaluation(sample, query)):
            continue
        if query.corruption is None:
            numerator, denominator = map(evaluate_criteria(sample, evaluation).get, _CRITERIA[query.metric])
            if denominator and numerator == counted:
                yield _describe_shape(sample, evaluation)
        elif (
            evaluation.corrupted
            and (evaluation.corrupted.labels[query.corruption] != sample.label) == counted
        ):
            fields = {
                "attack": plan.corruptions[query.corruption].variant,
                "prediction": get_corrupted_prediction(evaluation, query.corruption),
                "path": f"corruptions/{query.model}/{query.corruption}/{sample.position}",
            }
            yield _describe_shape(sample, evaluation).model_copy(update=fields)


def _iterate_robust_shapes(
    plan: AuditPlan, query: CellQuery, samples: Iterable[Sample], result: AuditResult, is_robust: bool
) -> Iterator[CellShape]:
    """A shape that is not robust comes with its first misclassified cloud, and a robust one with its last."""
    entries = {
        (item.model, item.defense, format_budget_key(item.budget)): item for item in result.robust_accuracy
    }
    if (entry := entries.get((query.model, query.defense, query.budget))) is None:
        raise NotFoundError("this audit has no robust accuracy for that `model`, `defense` and `budget`")
    clean_index = Summary(plan, ()).get_clean_run_index(query.model)
    run_indices = {clean_index, *find_counted_runs(plan, query.defense, entry.budget)}
    for position, shape_samples in groupby(samples, lambda sample: sample.position):
        if entry.survivors[position] != "01"[is_robust]:
            continue
        pairs = [
            (sample, evaluation)
            for sample in shape_samples
            if sample.run in run_indices and (evaluation := _find_evaluation(sample, query))
        ]
        failures = (pair for pair in pairs if not is_correct(pair[1].final_prediction, pair[0]))
        yield _describe_shape(*next(failures, pairs[-1]))


def _find_evaluation(sample: Sample, query: CellQuery) -> Evaluation | None:
    key = query.model, query.defense
    return next((item for item in sample.evaluations if (item.model, item.defense) == key), None)


def _describe_shape(sample: Sample, evaluation: Evaluation) -> CellShape:
    return CellShape(
        position=sample.position,
        name=sample.name,
        label=sample.label,
        target=sample.target,
        attack=sample.attack,
        clean=evaluation.clean,
        prediction=evaluation.final_prediction,
        distances=sample.distances,
        path=f"samples/{sample.position}/{sample.run}" if evaluation.adversarial else None,
    )
