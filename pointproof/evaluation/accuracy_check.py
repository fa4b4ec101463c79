"""Check an audit's clean accuracy before any attack runs."""

from collections.abc import Callable, Sequence
from itertools import permutations, product

import numpy as np

from pointproof.analysis.summary import Summary
from pointproof.attacks.problem import Helpers
from pointproof.errors import InputError
from pointproof.evaluation.inference import predict_shape
from pointproof.specs.records import EvaluatedSample

_PROBE_SHAPE_COUNT = 24
# The check fails if the whole confidence interval is below this fraction of the expected accuracy.
_MIN_ACCURACY_RATIO = 0.7
# With so few shapes, a common convention is preferred unless other axes are better by this margin.
_COMMON_AXES, _ACCURACY_MARGIN = ("z", "y", "x,z,y"), 0.1

_CANDIDATE_AXES = ["z", "y"] + [
    ",".join(sign + axis for sign, axis in zip(signs, order, strict=True))
    for signs in product(("", "-"), repeat=3)
    for order in permutations("xyz")
]


def check_accuracy(
    summary: Summary,
    load_evaluated_samples: Callable[[int, Sequence[int]], Sequence[EvaluatedSample]],
    load_model: Helpers,
    check_canceled: Callable[[], None],
) -> None:
    """Raise InputError with the likely cause if clean accuracy is far below the card's or the best axes'.

    Args:
        load_evaluated_samples: Takes a run index and positions.
        check_canceled: Called before each candidate for `up`. It may raise to abort the check.
    """
    plan = summary.plan
    for name in plan.models if plan.check_accuracy else ():
        clean = summary.compute_clean_accuracy(name)
        if clean.accuracy.interval is None:
            continue
        upper_bound = clean.accuracy.interval[1]
        if upper_bound >= _MIN_ACCURACY_RATIO * (clean.card_accuracy or 1):
            continue
        positions = sorted(set(np.linspace(0, plan.shapes - 1, _PROBE_SHAPE_COUNT, dtype=int).tolist()))
        samples = load_evaluated_samples(summary.get_clean_run_index(name), positions)
        accuracies = {}
        for up in _CANDIDATE_AXES:
            check_canceled()
            accuracies[up] = _compute_accuracy(name, samples, up, load_model)
        best_up = max(accuracies, key=accuracies.__getitem__)
        best_up = next(
            (up for up in _COMMON_AXES if accuracies[up] >= accuracies[best_up] - _ACCURACY_MARGIN), best_up
        )
        if upper_bound < _MIN_ACCURACY_RATIO * accuracies[best_up]:
            cause = (
                f'the axes: with "up": "{best_up}" '
                f"it reaches {accuracies[best_up]:.0%} on {len(samples)} of them"
            )
        elif clean.card_accuracy:
            cause = (
                "the card's `classes` order or `normalization`, or a distribution shift; no other `up` helps"
            )
        else:
            continue
        card_accuracy = (
            f", and its card's `accuracy` is {clean.card_accuracy:.0%}" if clean.card_accuracy else ""
        )
        raise InputError(
            f"{name} classifies only {clean.accuracy.count} of {clean.accuracy.of} clean shapes correctly"
            f"{card_accuracy}. The likely cause is {cause}. "
            'No attack was run; "check_accuracy": false skips this check'
        )


def _compute_accuracy(
    model_name: str, samples: Sequence[EvaluatedSample], up: str, load_model: Helpers
) -> float:
    model = load_model(model_name)
    correct_count = sum(
        predict_shape(model, evaluated.clean, up, 0, None, load_model).label == evaluated.sample.label
        for evaluated in samples
        if evaluated.clean
    )
    return correct_count / len(samples)
