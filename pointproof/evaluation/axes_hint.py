"""Detects a shape whose clean confidence is low because it reaches the network in the wrong axes."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointproof.evaluation.inference import Predictor, Query
from pointproof.networks.model import Model
from pointproof.specs.axes import parse_axes
from pointproof.specs.cards import Card
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Prediction

# Only the usual conventions are tried: the best of all 48 signed orders is often confident by chance.
_COMMON_AXES = "z", "y", "x,z,y"
_MAX_LOW_CONFIDENCE, _MIN_CONFIDENCE_GAIN = 0.6, 0.3


def add_axes_hint(evaluated: EvaluatedSample, model: Model, predictor: Predictor) -> EvaluatedSample:
    """Set `axes_hint`, and make it the first warning, if other axes give a clearly better prediction."""
    sample = evaluated.sample
    if not (sample.evaluations and sample.input and evaluated.clean):
        return evaluated
    clean = sample.source_evaluation.clean
    if clean.confidence >= _MAX_LOW_CONFIDENCE:
        return evaluated
    fixes = _list_fixes(sample.input.up, model.card)
    predictions = predictor.predict(model, [Query(evaluated.clean, up) for up in fixes])
    candidates = [
        (prediction, fix)
        for prediction, fix in zip(predictions, fixes.values(), strict=True)
        if isinstance(prediction, Prediction)
        and prediction.confidence > clean.confidence + _MIN_CONFIDENCE_GAIN
    ]
    if not candidates:
        return evaluated
    # A mirrored shape scores about as well, so the first good candidate wins, not the best.
    best_confidence = max(prediction.confidence for prediction, _ in candidates)
    better, fix = next(pair for pair in candidates if pair[0].confidence >= best_confidence - 0.1)
    hint = (
        f"The axes may be wrong: the clean shape is classified as {clean.label!r} with a confidence "
        f"of only {clean.confidence:.0%}, but as {better.label!r} with {better.confidence:.0%} "
        f"if you set {' or '.join(fix)}."
    )
    update = {"axes_hint": hint, "warnings": [hint, *sample.warnings]}
    return replace(evaluated, sample=sample.model_copy(update=update))


def _list_fixes(file_up: str, card: Card) -> dict[str, list[str]]:
    """The changes of the file's or the card's `up`, by the file axes that have the same effect."""
    file_matrix, card_matrix = _build_matrix(file_up), _build_matrix(card.up or "z")
    fixes = defaultdict(list)
    for up in _COMMON_AXES:
        fixes[_format_axes(_build_matrix(up))].append(f"the file's `up` to {up!r}")
        # A card with a measured accuracy is known to have the right axes.
        if card.accuracy is None:
            equivalent = card_matrix @ _build_matrix(up).T @ file_matrix
            fixes[_format_axes(equivalent)].append(f"the model card's `up` to {up!r}")
    fixes.pop(_format_axes(file_matrix), None)
    return fixes


def _build_matrix(up: str) -> NDArray[np.float64]:
    """(3, 3), such that `own = z_up @ matrix`."""
    order, signs = parse_axes(up)
    return np.asarray(np.eye(3)[:, order] * np.array(signs))


def _format_axes(matrix: NDArray[np.float64]) -> str:
    return ",".join("-" * int(column.sum() < 0) + "xyz"[np.abs(column).argmax()] for column in matrix.T)
