"""Gives a built-in classifier an output layer for other classes, fitted to its frozen features.

Fine-tuning from a random layer would distort the features first (Kumar et al., ICLR 2022).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointproof.networks.model import build_axes_matrix
from pointproof.specs.cards import Card
from pointproof.training.examples import Examples

_BATCH_SIZE, _ITERATION_COUNT, _L2_PENALTY = 16, 100, 1e-3


def replace_output_layer(network: nn.Module, card: Card, examples: Examples) -> None:
    """`card` has the new classes, which the labels of `examples` index."""
    head, device = network.get_submodule("head"), next(network.parameters()).device
    layer, axes = head.get_submodule("out"), build_axes_matrix(card).to(device)
    head.out = nn.Identity()
    with torch.no_grad():
        features = torch.cat(
            [network(clouds.to(device) @ axes) for clouds in examples.clouds.split(_BATCH_SIZE)]
        )
    layer.linear = _fit_logistic_regression(features, examples.labels.to(device), len(card.classes))
    head.out = layer


def _fit_logistic_regression(features: Tensor, labels: Tensor, class_count: int) -> nn.Linear:
    mean, scale = features.mean(0), features.var(0).mean().sqrt().clamp(min=1e-6)
    standardized = (features - mean) / scale
    linear = nn.Linear(features.shape[1], class_count, device=features.device)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(
        linear.parameters(), max_iter=_ITERATION_COUNT, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(linear(standardized), labels, label_smoothing=0.1)
        loss = loss + _L2_PENALTY * linear.weight.square().sum()
        torch.autograd.backward(loss)
        return loss

    optimizer.step(compute_loss)
    with torch.no_grad():
        linear.weight.div_(scale)
        linear.bias.sub_(linear.weight @ mean)
    return linear
