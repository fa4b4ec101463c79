"""The prediction for a sequence, with that of each frame."""

from collections.abc import Callable
from itertools import batched

import torch
from torch import Tensor

from pointproof.errors import InputError
from pointproof.evaluation.classifier import Batch, BatchClassifier
from pointproof.evaluation.sequence_classifier import ClipClassifier, aggregate_logits, count_votes
from pointproof.networks.model import Model
from pointproof.planning.preprocessing import UnitSphereTransform
from pointproof.planning.sequence_sampling import sample_frames
from pointproof.shapes.shape import Shape
from pointproof.specs.results import ClassScore, Prediction


def predict_sequence(
    model: Model,
    sequence: Shape,
    up: str,
    seed: int,
    max_batch_points: int,
    compute_logits: Callable[[Batch, type[BatchClassifier]], Tensor],
    build_predictions: Callable[[Tensor], list[Prediction | InputError]],
    is_sampled: bool = False,
) -> Prediction:
    """Raises InputError if the sequence cannot be sampled, or the model returns NaN for a frame."""
    card = model.card
    clouds = sequence.frames if is_sampled else [cloud for cloud, _ in sample_frames(sequence, card, seed)[0]]
    chunks = []
    for chunk in batched(clouds, card.frames or max(max_batch_points // len(clouds[0].vertices), 1)):
        transforms = [UnitSphereTransform.fit(cloud.vertices, up) for cloud in chunk]
        batch = Batch.from_clouds(chunk, transforms, card, model.axes)
        chunks.append(compute_logits(batch, ClipClassifier if card.frames else BatchClassifier).cpu())
    logits = torch.cat(chunks)
    if card.frames:
        return _raise_errors(build_predictions(logits))[0]
    frames = [
        ClassScore(label=p.label, confidence=p.confidence) for p in _raise_errors(build_predictions(logits))
    ]
    scores = aggregate_logits(logits, card)
    [prediction] = _raise_errors(build_predictions(scores[None]))
    if card.aggregation == "vote":
        fractions = (count_votes(logits).double() / len(logits)).tolist()
        ranking = sorted(range(len(fractions)), key=lambda index: (-fractions[index], -float(scores[index])))
        top = [
            ClassScore(label=card.classes[i], confidence=fractions[i]) for i in ranking[: len(prediction.top)]
        ]
        prediction = Prediction(**dict(top[0]), top=top)
    return prediction.model_copy(update={"frames": frames})


def _raise_errors(results: list[Prediction | InputError]) -> list[Prediction]:
    for result in results:
        if isinstance(result, InputError):
            raise result
    return [result for result in results if isinstance(result, Prediction)]
