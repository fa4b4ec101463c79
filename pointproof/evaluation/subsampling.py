"""Lets an attack that adds points see a cloud as it will be scored once it exceeds the card's range."""

import torch
from torch import Tensor

from pointproof.attacks.problem import Classifier
from pointproof.ops import gather_points
from pointproof.specs.cards import Card


class SubsamplingClassifier:
    """A `Classifier` that draws `card.points` points afresh from each cloud that has too many."""

    def __init__(self, classifier: Classifier, card: Card) -> None:
        self._classifier, self._card = classifier, card

    def __call__(self, points: Tensor, batch_indices: Tensor, point_indices: Tensor | None) -> Tensor:
        if points.shape[1] > self._card.point_count_range[1]:
            subset = torch.rand_like(points[..., 0]).topk(self._card.points).indices
            points = gather_points(points, subset)
            point_indices = subset if point_indices is None else point_indices.gather(1, subset)
        return self._classifier(points, batch_indices, point_indices)
