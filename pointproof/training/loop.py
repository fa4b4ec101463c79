"""The training loop."""

from collections.abc import Callable
from typing import cast

import torch
from torch import nn

from pointproof import zoo
from pointproof.networks.build import build_network
from pointproof.networks.fused import fuse_for_training
from pointproof.networks.layers import Head, set_point_fraction
from pointproof.networks.weights import load_weights
from pointproof.specs.recipes import Recipe
from pointproof.training.checkpoint import TrainingCheckpoint
from pointproof.training.examples import Examples
from pointproof.training.objectives import Objective
from pointproof.training.schedule import build_schedule
from pointproof.training.standardized_head import StandardizedHead
from pointproof.training.trainer import Trainer

_EVALUATION_BATCH_SIZE = 16


def fit_network(
    trainer: Trainer,
    validation: Examples,
    checkpoint: TrainingCheckpoint,
    on_step: Callable[[float], None],
    log: Callable[[str], None],
) -> None:
    """Train the trainer's network in place, resuming from `checkpoint` if it exists."""
    objective, network = trainer.objective, trainer.objective.network
    schedule = build_schedule(objective.recipe)
    for epoch_index in range(checkpoint.restore(network, trainer.optimizer), len(schedule)):
        epoch = schedule[epoch_index]
        loss = trainer.run_epoch(epoch_index, epoch, lambda epochs: on_step(epochs / len(schedule)))
        checkpoint.save(network, trainer.optimizer, epoch_index + 1)
        metric = compute_mean_metric(objective, validation, epoch.point_count)
        log(
            f"epoch {epoch_index + 1}/{len(schedule)} at {epoch.point_count} points: "
            f"loss {loss:.4g}, validation {objective.metric_name} {metric:.4g}"
        )
    set_point_fraction(network, 1)
    if isinstance(head := getattr(network, "head", None), StandardizedHead):
        network.head = head.fold_standardization()


@torch.no_grad()
def compute_mean_metric(objective: Objective, examples: Examples, point_count: int) -> float:
    device = objective.device
    objective.network.eval()
    batches = torch.arange(len(examples)).split(_EVALUATION_BATCH_SIZE)
    metrics = [objective.compute_metric(examples[indices].to(device), point_count) for indices in batches]
    return torch.cat(metrics).mean().item()


def initialize_network(recipe: Recipe, device: torch.device) -> nn.Module:
    torch.manual_seed(recipe.seed)
    network = fuse_for_training(build_network(recipe.card)).to(device)
    if recipe.start_from:
        load_weights(
            network, (zoo.resolve_model_directory(recipe.start_from) / zoo.WEIGHTS_FILENAME).read_bytes()
        )
    elif getattr(recipe.card.architecture, "norm", None) == "instance":
        network.head = StandardizedHead(cast(Head, network.head)).to(device)
    return network
