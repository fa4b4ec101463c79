"""Edge convolution (Wang et al., ACM TOG 2019)."""

import torch
from torch import Tensor

from pointproof.ops.backends.torch import activate, gather_mean, standardize
from pointproof.ops.dispatch import find_implementation
from pointproof.ops.linear import Linear
from pointproof.ops.pooling import gather_max


def convolve_edges(
    x: Tensor, indices: Tensor, linear: Linear, slope: float = 1.0, normalize: bool = False
) -> Tensor:
    """x (B, N, K), indices (B, N, k) → (B, N, C): the maximum over j of `linear(cat(x_j − x_i, x_i), slope)`.

    With `normalize`, the outputs are instance-normalized over all N · k edges before the activation.
    `slope` must not be negative.
    """
    # A·(x_j − x_i) + B·x_i = A·x_j + (B − A)·x_i, which takes two multiplications per point instead of k.
    if not linear.is_trainable and (implementation := find_implementation("pool_edges", x)):
        return implementation(linear.get_derived(_stack_terms)(x), indices, slope, normalize)
    neighbor_terms, center_terms = (term(x).to(x.dtype) for term in linear.get_derived(_split_terms))
    if not normalize:
        return activate(gather_max(neighbor_terms, indices) + center_terms, slope)
    in_degrees = torch.zeros_like(x[..., 0]).scatter_add(
        1, indices.flatten(1), x.new_ones(indices.shape).flatten(1)
    )
    weights = in_degrees[:, None] / indices[0].numel()
    neighbor_terms = neighbor_terms - weights @ neighbor_terms
    center_terms = center_terms - center_terms.mean(1, keepdim=True)
    cross_terms = center_terms * (center_terms + 2 * gather_mean(neighbor_terms, indices))
    variance = weights @ neighbor_terms.square() + cross_terms.mean(1, keepdim=True)
    return activate(standardize(gather_max(neighbor_terms, indices) + center_terms, variance), slope)


def _split_terms(linear: Linear) -> tuple[Linear, Linear]:
    """Return the linear maps of the neighbor x_j and of the center x_i."""
    difference_weight, center_weight = linear.weight.chunk(2, 1)
    return Linear(difference_weight), Linear(center_weight - difference_weight, linear.bias)


def _stack_terms(linear: Linear) -> Linear:
    terms = _split_terms(linear)
    return Linear(torch.cat([term.weight for term in terms]), torch.cat([term.bias for term in terms]))
