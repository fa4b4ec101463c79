"""Selecting the successful attacks and corruptions that the report shows as pictures."""

from collections.abc import Callable, Iterable, Sequence

from pointproof.analysis.corrupted_samples import regenerate_sample
from pointproof.analysis.criterion import is_correct
from pointproof.planning.plans import AuditPlan
from pointproof.report.formatting import get_attack_name, is_control
from pointproof.specs.audits import AuditResult
from pointproof.specs.records import EvaluatedSample, EvaluationInput
from pointproof.specs.results import Sample

_MAX_EXAMPLES, _MAX_CORRUPTED_EXAMPLES = 6, 4
_SortKey = tuple[float, int, int]


def select_examples(samples: Iterable[Sample]) -> list[Sample]:
    """Return a few small perturbations that fooled the attacked model, varied in attack and class.

    It keeps one sample in memory for each attack and class. The order of `samples` does not matter.
    """
    smallest: dict[tuple[str, str | None], Sample] = {}
    for sample in filter(_is_representative, samples):
        key = _get_attack_name(sample), sample.label
        smallest[key] = min(smallest.get(key, sample), sample, key=_get_sort_key)

    selected: list[Sample] = []

    def compute_redundancy(sample: Sample) -> tuple[bool, bool, int, _SortKey]:
        attack_name = _get_attack_name(sample)
        repeats_shape = any(other.position == sample.position for other in selected)
        repeat_count = sum(
            (_get_attack_name(other) == attack_name) + (other.label == sample.label) for other in selected
        )
        return is_control(attack_name), repeats_shape, repeat_count, _get_sort_key(sample)

    while smallest and len(selected) < _MAX_EXAMPLES:
        best = min(smallest.values(), key=compute_redundancy)
        selected.append(smallest.pop((_get_attack_name(best), best.label)))
    return selected


def load_corrupted_examples(
    plan: AuditPlan,
    result: AuditResult,
    samples: Iterable[Sample],
    load_inputs: Callable[[Sequence[int]], Sequence[EvaluationInput]],
) -> list[EvaluatedSample]:
    """Regenerate a failure of each of the first model's most harmful kinds, at the lowest level possible."""
    if not result.corruptions:
        return []
    entry, used_positions = result.corruptions[0], set[int]()
    examples: list[EvaluatedSample] = []
    # By corruption: enough shapes for every example to show another.
    failures: list[list[Sample]] = [[] for _ in plan.corruptions]
    for sample in samples:
        evaluation = sample.evaluations[0] if sample.run == entry.run and sample.evaluations else None
        if evaluation and evaluation.corrupted and is_correct(evaluation.clean, sample):
            for label, candidates in zip(evaluation.corrupted.labels, failures, strict=True):
                if label not in (None, sample.label) and len(candidates) < _MAX_CORRUPTED_EXAMPLES:
                    candidates.append(sample)
    for kind in sorted(entry.kinds, key=lambda kind: -kind.error):
        choices = [(level.index, sample) for level in kind.levels for sample in failures[level.index]]
        if choices and len(examples) < _MAX_CORRUPTED_EXAMPLES:
            index, sample = min(choices, key=lambda choice: choice[1].position in used_positions)
            used_positions.add(sample.position)
            examples.append(
                regenerate_sample(plan, load_inputs([sample.position])[0], sample, entry.model, index)
            )
    return examples


def _is_representative(sample: Sample) -> bool:
    if not (sample.evaluations and sample.distances and sample.source_evaluation.success):
        return False
    # If the defense alone causes the misclassification, the sample shows nothing about the attack.
    defended = sample.source_evaluation.defended
    return defended is None or is_correct(defended, sample)


def _get_attack_name(sample: Sample) -> str:
    return get_attack_name(str(sample.attack))


def _get_sort_key(sample: Sample) -> _SortKey:
    assert sample.distances is not None
    return sample.distances.chamfer, sample.position, sample.run
