"""The training loss and the validation metric of each kind of model."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointproof.networks.model import build_axes_matrix, to_network_layout
from pointproof.networks.occupancy import FIELD_SIDE, OccupancyNetwork, fit_to_box
from pointproof.networks.pointnet import PointNet
from pointproof.networks.punet import UPSAMPLING_RATIO
from pointproof.ops.distances import compute_nearest_squared_distances
from pointproof.specs.cards import Card, Kind
from pointproof.specs.recipes import Recipe
from pointproof.training.adversary import perturb_examples, sample_votes
from pointproof.training.examples import Examples, multiply_rows
from pointproof.training.mixing import mix_clouds
from pointproof.training.occupancy_labels import compute_occupancy


class Objective(ABC):
    metric_name: str

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe
        self.device = next(network.parameters()).device
        self._axes = build_axes_matrix(recipe.card).to(self.device)

    @staticmethod
    def get_sample_size(card: Card) -> int:
        """Return the number of points to sample from each shape."""
        return card.points

    @staticmethod
    def prepare_examples(examples: Examples) -> Examples:
        """Add the targets that are computed once for each shape."""
        return examples

    def to_model_axes(self, clouds: Tensor) -> Tensor:
        card = self.recipe.card
        return to_network_layout(
            clouds if card.up in ("z", None) else multiply_rows(clouds, self._axes), card
        )

    def sample_noise_levels(self, batch: Examples) -> Tensor:
        """Return a standard deviation (B, 1, 1) for each cloud, uniform between 0 and `jitter`."""
        return self.recipe.augmentation.jitter * torch.rand_like(batch.clouds[:, :1, :1])

    @abstractmethod
    def compute_loss(self, batch: Examples, point_count: int) -> Tensor:
        """Return the mean loss when the network is given `point_count` points of each cloud."""

    @abstractmethod
    def compute_metric(self, batch: Examples, point_count: int) -> Tensor:
        """Return the metric (B,) of each cloud."""


class ClassificationObjective(Objective):
    metric_name = "accuracy"

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__(network, recipe)
        self._feature_transform: Tensor | None = None
        if isinstance(network, PointNet) and network.feature_transform is not None:
            network.feature_transform.register_forward_hook(
                lambda _, __, out: setattr(self, "_feature_transform", out)
            )

    def compute_loss(self, batch: Examples, point_count: int) -> Tensor:
        recipe, batch = self.recipe, self._augment(batch.subsample_points(point_count))
        clean_count = int(recipe.clean_share * len(batch)) if recipe.adversary else len(batch)
        clouds, mixed = batch.clouds[:clean_count], None
        if recipe.mixing and clean_count > 1:
            mixed = mix_clouds(clouds, recipe.mixing, recipe.card)
            clouds = mixed.clouds
        if recipe.adversary:
            adversarial = perturb_examples(batch[clean_count:], self.network, recipe.card, recipe.adversary)
            clouds = torch.cat([clouds, adversarial.clouds])
        logits = self._compute_logits(clouds)
        targets = torch.zeros_like(logits).scatter_(1, batch.labels[:, None], 1)
        if mixed:
            own_targets = targets[:clean_count]
            own_targets.lerp_(own_targets.roll(1, 0), mixed.partner_fractions[:, None])
        loss = F.cross_entropy(logits, targets, label_smoothing=recipe.label_smoothing)
        if (transform := self._feature_transform) is not None:
            identity = torch.eye(transform.shape[-1], device=transform.device)
            loss = loss + 0.001 * torch.linalg.matrix_norm(transform @ transform.mT - identity).mean()
        return loss

    def compute_metric(self, batch: Examples, point_count: int) -> Tensor:
        logits = self._compute_logits(batch.subsample_points(point_count).clouds)
        return (logits.argmax(1) == batch.labels).float()

    def _compute_logits(self, clouds: Tensor) -> Tensor:
        if self.recipe.defense:
            clouds = sample_votes(clouds, self.recipe.card, self.recipe.defense)
        logits: Tensor = self.network(self.to_model_axes(clouds))
        return logits

    def _augment(self, batch: Examples) -> Examples:
        augmentation = self.recipe.augmentation
        batch = batch.augment_pose(self.recipe).add_jitter(augmentation.jitter)
        if augmentation.scale or augmentation.shift:
            batch = batch.scale_and_shift(augmentation)
        return batch.drop_points(augmentation.dropout) if augmentation.dropout else batch


class ReconstructionObjective(Objective):
    metric_name = "Chamfer distance"

    def compute_loss(self, batch: Examples, point_count: int) -> Tensor:
        return self.compute_metric(
            batch.augment_pose(self.recipe).add_jitter(self.recipe.augmentation.jitter), point_count
        ).mean()

    def compute_metric(self, batch: Examples, point_count: int) -> Tensor:
        clouds = self.to_model_axes(batch.clouds)
        reconstructed = self.network(self.to_model_axes(batch.subsample_points(point_count).clouds))
        coverage = compute_nearest_squared_distances(clouds, reconstructed).mean(1)
        return coverage + compute_nearest_squared_distances(reconstructed, clouds).mean(1)


class UpsamplingObjective(Objective):
    """Predicts a dense sample from a disjoint sparse one. Only the input is jittered, to teach denoising."""

    metric_name = "the mean distance between its points and a dense sample"

    @staticmethod
    def get_sample_size(card: Card) -> int:
        return (1 + UPSAMPLING_RATIO) * card.points

    def compute_loss(self, batch: Examples, point_count: int) -> Tensor:
        deviations = self.sample_noise_levels(batch)
        return self._compute_mean_distance(batch.augment_pose(self.recipe), point_count, deviations).mean()

    def compute_metric(self, batch: Examples, point_count: int) -> Tensor:
        return self._compute_mean_distance(batch, point_count, 0)

    def _compute_mean_distance(self, batch: Examples, point_count: int, deviations: float | Tensor) -> Tensor:
        batch = batch.subsample_points((1 + UPSAMPLING_RATIO) * point_count)
        dense = self.to_model_axes(batch.clouds[:, point_count:])
        upsampled = self.network(self.to_model_axes(batch.add_jitter(deviations).clouds[:, :point_count]))
        squared_distances = torch.cat(
            [
                compute_nearest_squared_distances(dense, upsampled),
                compute_nearest_squared_distances(upsampled, dense),
            ],
            1,
        )
        return (squared_distances + 1e-10).sqrt().mean(1)


class OccupancyObjective(Objective):
    """Each cloud has its own noise level, up to `jitter`, and noiseless labels, to teach denoising."""

    metric_name = "intersection over union"

    _SURFACE_DEVIATIONS = (0.01, 0.02, 0.06)
    _GROUP_SIZE, _QUERIES_PER_STEP = 1024, 1536

    @staticmethod
    def get_sample_size(card: Card) -> int:
        return max(card.points, 1024)

    @staticmethod
    def prepare_examples(examples: Examples) -> Examples:
        """Label query points at three distances from the surface, and uniformly in the bounding cube."""
        clouds, group_size = examples.clouds, OccupancyObjective._GROUP_SIZE
        center, scale = fit_to_box(clouds)
        normalized, generator = (clouds - center) * scale, torch.Generator().manual_seed(0)
        surface_queries = [
            normalized[:, :group_size]
            + deviation * torch.randn(len(normalized), group_size, 3, generator=generator)
            for deviation in OccupancyObjective._SURFACE_DEVIATIONS
        ]
        uniform_queries = FIELD_SIDE * (torch.rand(len(normalized), group_size, 3, generator=generator) - 0.5)
        query_points = torch.cat([*surface_queries, uniform_queries], 1)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # SciPy's trees release the GIL.
            labels = pool.map(compute_occupancy, normalized.numpy(), query_points.numpy())
            occupancy = torch.stack([*map(torch.from_numpy, labels)])
        return replace(examples, query_points=query_points / scale + center, occupancy=occupancy)

    def compute_loss(self, batch: Examples, point_count: int) -> Tensor:
        assert batch.query_points is not None
        assert batch.occupancy is not None
        query_indices = torch.rand_like(batch.query_points[0, :, 0]).topk(self._QUERIES_PER_STEP).indices
        occupancy = batch.occupancy[:, query_indices].float()
        batch = replace(batch, query_points=batch.query_points[:, query_indices]).augment_pose(self.recipe)
        logits = self._compute_logits(batch.add_jitter(self.sample_noise_levels(batch)), point_count)
        return F.binary_cross_entropy_with_logits(logits, occupancy)

    def compute_metric(self, batch: Examples, point_count: int) -> Tensor:
        assert batch.occupancy is not None
        predicted = self._compute_logits(batch, point_count) > 0
        return (predicted & batch.occupancy).sum(1) / (predicted | batch.occupancy).sum(1).clamp(min=1)

    def _compute_logits(self, batch: Examples, point_count: int) -> Tensor:
        assert isinstance(self.network, OccupancyNetwork)
        assert batch.query_points is not None
        center, scale = fit_to_box(batch.clouds)
        field = self.network.field(
            self.to_model_axes((batch.subsample_points(point_count).clouds - center) * scale)
        )
        return field(self.to_model_axes((batch.query_points - center) * scale))


OBJECTIVES: dict[Kind, type[Objective]] = {
    "classifier": ClassificationObjective,
    "autoencoder": ReconstructionObjective,
    "pu-net": UpsamplingObjective,
    "onet": OccupancyObjective,
    "convonet": OccupancyObjective,
}
