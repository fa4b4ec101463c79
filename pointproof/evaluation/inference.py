"""Batched predictions in float32. Predictions and the scoring of attacks both come through here."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import torch
from torch import Tensor

from pointproof.attacks.problem import Helpers
from pointproof.errors import InputError
from pointproof.evaluation.classifier import MAX_BATCH_POINTS, Batch, BatchClassifier, apply_defenses
from pointproof.evaluation.memory import run_within_memory
from pointproof.evaluation.sequence_inference import predict_sequence
from pointproof.evaluation.voting import Voter
from pointproof.networks.model import Model
from pointproof.ops import use_reduced_precision
from pointproof.planning.preprocessing import (
    UnitSphereTransform,
    derive_seed,
    resolve_channel_names,
    sample_model_input,
)
from pointproof.runtime import fork_seeded_rng, use_reproducible_cuda
from pointproof.shapes.shape import Shape
from pointproof.specs.defenses import Chain, format_chain_name
from pointproof.specs.results import ClassScore, Prediction
from pointproof.specs.voting import VotingDefense, get_voting_defense

_TOP_CLASS_COUNT = 3


@dataclass(frozen=True)
class Query:
    """A shape to classify. Under the `paper` protocol, `transform` replaces its own normalization."""

    shape: Shape
    up: str
    transform: UnitSphereTransform | None = None
    is_sampled: bool = False
    """Whether `shape` is a cloud whose point count is kept, as far as the network accepts it."""


class Predictor:
    """Scores shapes through a card's whole preprocessing. It applies each defense once for all models."""

    def __init__(
        self, helpers: Helpers, seed: int, check_canceled: Callable[[], None] = lambda: None
    ) -> None:
        self._helpers, self._seed, self._check_canceled = helpers, seed, check_canceled
        self._defense_cache: dict[object, list[Tensor]] = {}

    def predict(
        self, model: Model, queries: Sequence[Query], chain: Chain | None = None
    ) -> list[Prediction | InputError]:
        """A prediction for each query, or the reason why there is none.

        With a random model or defense, each shape is scored alone on a seed of its own, so that its
        prediction depends only on the file, and no attack can have seen the random sample.
        """
        if voting := get_voting_defense(chain):
            return [self._predict_by_vote(model, query, voting) for query in queries]
        results: dict[int, Prediction | InputError] = {}
        groups = defaultdict(list)
        is_stochastic = model.card.random or any(defense.random for defense in chain or ())
        max_points = 0 if is_stochastic else MAX_BATCH_POINTS.get(model.device.type, 0)
        for index, query in enumerate(queries):
            try:
                cloud = query.shape
                if cloud.frames:
                    results[index] = self._predict_sequence(model, query, chain, max_points)
                    continue
                if not query.is_sampled:
                    cloud, _ = sample_model_input(cloud, model.card, derive_seed(self._seed, "sample", ""))
                resolve_channel_names(cloud, model.card)
                transform = query.transform or UnitSphereTransform.fit(cloud.vertices, query.up)
                groups[len(cloud.vertices), query.transform is None].append((index, (cloud, transform)))
            except InputError as error:
                results[index] = error
        for (point_count, is_strict), group in groups.items():
            for members in batched(group, max(max_points // point_count, 1)):
                indices, inputs = zip(*members, strict=True)
                predict_batch = partial(self._predict_batch, model, chain, is_strict)
                predictions = run_within_memory(
                    predict_batch, inputs, lambda fraction: self._check_canceled()
                )
                results |= zip(indices, predictions, strict=True)
        return [results[index] for index in range(len(queries))]

    def _predict_by_vote(self, model: Model, query: Query, defense: VotingDefense) -> Prediction | InputError:
        try:
            return Voter(model, query.up, self._seed, self._check_canceled).predict(query.shape, defense)
        except InputError as error:
            return error

    def _predict_sequence(
        self, model: Model, query: Query, chain: Chain | None, max_points: int
    ) -> Prediction:
        def compute_logits(batch: Batch, classifier_type: type[BatchClassifier]) -> Tensor:
            self._check_canceled()
            return self._compute_logits(model, batch, True, chain, classifier_type)

        seed, build_predictions = derive_seed(self._seed, "sample", ""), partial(_build_predictions, model)
        return predict_sequence(
            model,
            query.shape,
            query.up,
            seed,
            max_points,
            compute_logits,
            build_predictions,
            query.is_sampled,
        )

    def _predict_batch(
        self,
        model: Model,
        chain: Chain | None,
        is_strict: bool,
        inputs: Sequence[tuple[Shape, UnitSphereTransform]],
        progress: Callable[[float], None],
    ) -> list[Prediction | InputError]:
        progress(0)
        clouds, transforms = zip(*inputs, strict=True)
        batch = Batch.from_clouds(clouds, transforms, model.card, model.axes)
        try:
            return _build_predictions(model, self._compute_logits(model, batch, is_strict, chain))
        except InputError as error:
            return [error] * len(inputs)

    @torch.no_grad()
    def _compute_logits(
        self,
        model: Model,
        batch: Batch,
        is_strict: bool,
        chain: Chain | None,
        classifier_type: type[BatchClassifier] = BatchClassifier,
    ) -> Tensor:
        def defend(clouds: Tensor) -> list[Tensor]:
            key = (
                format_chain_name(chain),
                is_strict,
                clouds.device,
                clouds.shape,
                clouds.numpy(force=True).tobytes(),
            )
            if key not in self._defense_cache:
                with fork_seeded_rng(derive_seed(self._seed, "defend"), model.device):
                    self._defense_cache[key] = apply_defenses(chain or (), is_strict, self._helpers, clouds)
            return self._defense_cache[key]

        classifier = classifier_type(model, batch, is_strict, defend if chain else None)
        with (
            use_reproducible_cuda(model.device),
            use_reduced_precision(False),
            fork_seeded_rng(derive_seed(self._seed, "score"), model.device),
        ):
            return classifier(batch.points, torch.arange(len(batch.points), device=model.device))


def predict_shape(
    model: Model, shape: Shape, up: str, seed: int, chain: Chain | None, helpers: Helpers
) -> Prediction:
    """Score one shape, or raise InputError."""
    [result] = Predictor(helpers, seed).predict(model, [Query(shape, up)], chain)
    if isinstance(result, InputError):
        raise result
    return result


def _build_predictions(model: Model, logits: Tensor) -> list[Prediction | InputError]:
    """`logits` is (B, classes)."""
    logits = logits.cpu()
    confidences, class_indices = logits.softmax(1).sort(descending=True, stable=True)
    predictions: list[Prediction | InputError] = []
    for is_finite, top_confidences, top_indices in zip(
        logits.amax(1).isfinite().tolist(),
        confidences[:, :_TOP_CLASS_COUNT].tolist(),
        class_indices[:, :_TOP_CLASS_COUNT].tolist(),
        strict=True,
    ):
        if not is_finite:
            predictions.append(
                InputError(f"Model {model.card.name!r} returned NaN or infinity for this shape.")
            )
            continue
        top = [
            ClassScore(label=model.card.classes[class_index], confidence=confidence)
            for confidence, class_index in zip(top_confidences, top_indices, strict=True)
        ]
        predictions.append(Prediction(label=top[0].label, confidence=top[0].confidence, top=top))
    return predictions
