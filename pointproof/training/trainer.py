"""Runs the optimizer steps of an epoch. On CUDA, a step is replayed as a graph where that is possible."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from pointproof.attacks.cuda_graph import GraphedStep, use_capture_stream
from pointproof.errors import InputError, PointproofError
from pointproof.networks.fused import FusedDense
from pointproof.networks.layers import set_point_fraction
from pointproof.ops import use_reduced_precision
from pointproof.runtime import use_bfloat16_matmul
from pointproof.training.examples import Examples
from pointproof.training.objectives import Objective
from pointproof.training.schedule import Epoch

_MAX_RESIDENT_MEMORY_FRACTION = 0.25
# A tensor that is zero, as a bias may be, must still be able to change.
_MIN_MATRIX_RMS, _MIN_VECTOR_RMS = 1e-3, 1e-2


class Trainer:
    """A step reads its batch's indices and its learning rate from tensors, and adds its loss to another."""

    is_train_mode = True
    # The fused layers max-pool before they normalize, which is exact only if no scale is negative.
    min_norm_scale = 0.01

    def __init__(self, objective: Objective, examples: Examples) -> None:
        if len(examples) < 2:
            raise InputError(
                f"training needs at least 2 shapes besides the validation set, but has {len(examples)}"
            )
        network, recipe, device = objective.network, objective.recipe, objective.device
        is_resident = device.type == "cuda" and (
            examples.byte_count < _MAX_RESIDENT_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        )
        self.objective, self._examples = objective, examples.to(device) if is_resident else examples
        # An attack synchronizes with the host, and a user's network may sample on the host.
        self.is_graphed = is_resident and recipe.card.is_built_in and not recipe.adversary
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        groups, rate_factors = self._group_parameters()
        self.optimizer = torch.optim.AdamW(groups, fused=True)
        self._rate_factors = torch.tensor(rate_factors, device=device)
        self._norm_scales = [
            layer.norm.weight for layer in network.modules() if isinstance(layer, FusedDense) and layer.norm
        ]
        self._indices = self._examples.labels.new_zeros(min(recipe.batch_size, len(examples)))
        self._learning_rates, self._total_loss = (
            torch.zeros_like(self._rate_factors),
            torch.zeros((), device=device),
        )
        self._step: Callable[[], None] | None = None
        self._step_point_count = 0

    def run_epoch(self, epoch_index: int, epoch: Epoch, on_step: Callable[[float], None]) -> float:
        """Return the mean loss. `on_step` receives the number of completed epochs, with its fraction."""
        network, recipe = self.objective.network, self.objective.recipe
        torch.manual_seed(hash((recipe.seed, epoch_index)))
        batch_size = len(self._indices)
        step_count = max(int(epoch.data_fraction * len(self._examples)) // batch_size, 1)
        order = torch.randperm(len(self._examples))[: step_count * batch_size].to(self._indices.device)
        set_point_fraction(network, epoch.point_count / recipe.card.points)
        network.train(self.is_train_mode)
        for group, rate in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
            group.update(lr=rate, capturable=self.is_graphed)  # Loading a checkpoint replaces both.
        self._total_loss.zero_()
        step = self._get_step(epoch.point_count)
        with _use_training_mode(self.objective.device):
            for step_index, indices in enumerate(order.split(batch_size)):
                progress = (step_index + 0.5) / step_count
                self._indices.copy_(indices)
                torch.mul(self._rate_factors, epoch.get_learning_rate(progress), out=self._learning_rates)
                step()
                if not self.is_graphed:
                    self._read_total_loss(epoch_index)
                on_step(epoch_index + progress)
        return self._read_total_loss(epoch_index) / step_count

    def _group_parameters(self) -> tuple[list[dict[str, Any]], list[float]]:
        """Return the optimizer's groups, and the factor of each group's learning rate."""
        matrices = [parameter for parameter in self._parameters if parameter.dim() > 1]
        vectors = [parameter for parameter in self._parameters if parameter.dim() <= 1]
        weight_decay = self.objective.recipe.weight_decay
        groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": vectors, "weight_decay": 0}]
        return groups, [1.0, 1.0]

    def _get_step(self, point_count: int) -> Callable[[], None]:
        if self._step is None or point_count != self._step_point_count:
            step = partial(self._run_step, point_count)
            self._step = GraphedStep(step, self.objective.device) if self.is_graphed else step
            self._step_point_count = point_count
        return self._step

    def _run_step(self, point_count: int) -> None:
        objective = self.objective
        self.optimizer.zero_grad()
        loss = objective.compute_loss(self._examples[self._indices].to(objective.device), point_count)
        if not loss.requires_grad:
            raise InputError("the model's output has no gradient with respect to its parameters")
        torch.autograd.backward(loss)
        if objective.recipe.max_gradient_norm:
            nn.utils.clip_grad_norm_(self._parameters, objective.recipe.max_gradient_norm)
        self.optimizer.step()
        with torch.no_grad():
            for scale in self._norm_scales:
                scale.clamp_(min=self.min_norm_scale)
            self._total_loss += loss

    def _read_total_loss(self, epoch_index: int) -> float:
        if not math.isfinite(total_loss := self._total_loss.item()):
            raise PointproofError(
                f"the loss is {total_loss} in epoch {epoch_index + 1}: lower the `learning_rate`"
            )
        return total_loss


class FineTuner(Trainer):
    """Trains in eval mode, so that the first step starts from exactly the model that was given.

    Frozen statistics no longer undo a change in the weights' scale, and that scale differs by orders of
    magnitude between networks. Each tensor's learning rate is therefore relative to its initial RMS.
    """

    is_train_mode = False
    min_norm_scale = 0

    def _group_parameters(self) -> tuple[list[dict[str, Any]], list[float]]:
        groups, rate_factors = [], []
        for parameter in self._parameters:
            is_matrix, rms = parameter.dim() > 1, parameter.detach().square().mean().sqrt().item()
            groups.append(
                {"params": [parameter], "weight_decay": self.objective.recipe.weight_decay * is_matrix}
            )
            rate_factors.append(max(rms, _MIN_MATRIX_RMS if is_matrix else _MIN_VECTOR_RMS))
        return groups, rate_factors


@contextmanager
def _use_training_mode(device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        with torch.enable_grad(), use_reduced_precision(), use_capture_stream(device):
            yield
    else:
        with torch.enable_grad(), use_bfloat16_matmul():
            yield
