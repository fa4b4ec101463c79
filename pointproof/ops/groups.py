"""A three-layer ReLU MLP over groups of points, followed by pooling.

The first layer is linear in the offset from a group's center, so callers pass its output at the points,
`values` (B, N, C), and at the centers, `centers` (B, S, C). `indices` (B, S, k) lists each group's points.
"""

from torch import Tensor

from pointproof.ops.dispatch import Implementation, find_implementation
from pointproof.ops.linear import Linear
from pointproof.ops.pooling import gather_points


def pool_groups_max(
    values: Tensor, centers: Tensor, indices: Tensor, second: Linear, third: Linear
) -> Tensor:
    """→ (B, S, C₃): the maximum output in each group."""
    if implementation := _find_group_implementation("pool_groups_max", centers, second, third):
        return implementation(values, centers, indices, second, third)
    return third.max(second(_apply_first_layer(values, centers, indices), 0.0), 0.0)


def pool_groups_weighted(
    values: Tensor, centers: Tensor, indices: Tensor, second: Linear, third: Linear, weights: Tensor
) -> Tensor:
    """weights (B, S, k, W) → (B, S, W, C₃): W weighted sums of the outputs in each group."""
    implementation = _find_group_implementation("pool_groups_weighted", centers, second, third)
    if implementation and len(third.weight) % 64 == 0:  # The kernel needs whole SIMD vectors.
        return implementation(values, centers, indices, second, third, weights)
    features = third(second(_apply_first_layer(values, centers, indices), 0.0), 0.0)
    return weights.to(features.dtype).mT @ features


def _find_group_implementation(operator: str, centers: Tensor, *layers: Linear) -> Implementation | None:
    """The single-kernel forms compute no weight gradient, and are parallel only over groups."""
    if centers.shape[1] == 1 or any(layer.is_trainable for layer in layers):
        return None
    return find_implementation(operator, centers)


def _apply_first_layer(values: Tensor, centers: Tensor, indices: Tensor) -> Tensor:
    return (gather_points(values, indices) - centers[:, :, None]).relu()
