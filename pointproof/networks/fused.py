"""The fused form of the built-in networks: the same layers, computed by the operators in `pointproof.ops`."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_linear_bn_eval

from pointproof import ops
from pointproof.networks.layers import Dense
from pointproof.networks.neighbor_search import NeighborSearch


class FusedDense(Dense):
    """A `Dense` layer that pools before it normalizes, which is exact if the normalization is increasing.

    Instance normalization always is. Batch normalization is folded into the weights of a frozen layer; in
    training its scale is kept positive, and its statistics are those of the pooled values.
    """

    def __init__(self, reference: Dense) -> None:
        nn.Module.__init__(self)
        self.linear, self.norm = reference.linear, reference.norm
        self.has_instance_norm, self.slope = reference.has_instance_norm, reference.slope
        self._frozen_linear: ops.Linear | None = None

    @torch.no_grad()
    def fold_batch_norm(self) -> None:
        if self.norm is not None:
            self.linear, self.norm = fuse_linear_bn_eval(self.linear, self.norm), None
        # Weight decay leaves values whose products are denormal, which CPUs process many times slower.
        self.linear.weight[self.linear.weight.abs() < 1e-20] = 0

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        self._frozen_linear = None  # `to()` invalidates the cached copies of the weight.
        return super()._apply(fn, *args, **kwargs)  # type: ignore[no-any-return,no-untyped-call]

    def get_linear(self) -> ops.Linear:
        """Return this layer's linear map, which is cached while the weight is frozen."""
        if self._frozen_linear is None or self._frozen_linear.is_trainable:
            linear = ops.Linear(self.linear.weight, self.linear.bias)
            self._frozen_linear = None if linear.is_trainable else linear
            return linear
        return self._frozen_linear

    def forward(self, x: Tensor) -> Tensor:
        if self.norm is None and not self.has_instance_norm:
            return self.get_linear()(x, self.slope)
        return self.normalize_and_activate(self.get_linear()(x))

    def normalize_and_activate(self, y: Tensor) -> Tensor:
        if self.has_instance_norm and y.dim() == 3:
            return ops.normalize_instances(y, self.slope)
        return super().normalize_and_activate(y)

    def pool_max(self, x: Tensor) -> Tensor:
        if self.norm is not None:
            return self.normalize_and_activate(self.get_linear().max(x))
        return self.get_linear().max(x, self.slope, self.has_instance_norm)

    def pool_max_and_mean(self, x: Tensor) -> Tensor:
        if self.norm is None and not self.has_instance_norm:
            return self.get_linear().max_and_mean(x, self.slope).to(self.linear.weight.dtype)
        return ops.pool_max_and_mean(self.forward(x)).to(self.linear.weight.dtype)

    def convolve_edges(self, x: Tensor, indices: Tensor) -> Tensor:
        if self.norm is not None:
            return self.normalize_and_activate(ops.convolve_edges(x, indices, self.get_linear()))
        return ops.convolve_edges(x, indices, self.get_linear(), self.slope, self.has_instance_norm)

    def apply_to_groups(self, x: Tensor, centers: Tensor, indices: Tensor) -> Tensor:
        values, center_values = self._apply_to_points_and_centers(x, centers)
        return self.normalize_and_activate(ops.gather_points(values, indices) - center_values[:, :, None])

    def pool_groups_max(
        self, x: Tensor, centers: Tensor, indices: Tensor, next_layers: Sequence[Dense]
    ) -> Tensor:
        if linears := self._get_fusable_linears(next_layers):
            return ops.pool_groups_max(*self._apply_to_points_and_centers(x, centers), indices, *linears)
        return super().pool_groups_max(x, centers, indices, next_layers)

    def pool_groups_weighted(
        self, x: Tensor, centers: Tensor, indices: Tensor, next_layers: Sequence[Dense], weights: Tensor
    ) -> Tensor:
        if linears := self._get_fusable_linears(next_layers):
            values, center_values = self._apply_to_points_and_centers(x, centers)
            return ops.pool_groups_weighted(values, center_values, indices, *linears, weights)
        return super().pool_groups_weighted(x, centers, indices, next_layers, weights)

    def _apply_to_points_and_centers(self, x: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
        # W·(x_j − c) = W·x_j − W·c: one multiplication per point and per center, not per group member.
        values = self.get_linear()(x)
        return values, F.linear(centers, self.linear.weight[:, :3]).to(values.dtype)

    def _get_fusable_linears(self, next_layers: Sequence[Dense]) -> tuple[ops.Linear, ops.Linear] | None:
        """Return the linear maps of `next_layers`, or None if a normalization separates the layers."""
        second, third = next_layers
        if self.norm is not None or self.has_instance_norm:
            return None
        assert isinstance(second, FusedDense)
        assert isinstance(third, FusedDense)
        return second.get_linear(), third.get_linear()


def fuse_for_training[Network: nn.Module](network: Network) -> Network:
    """Replace the layers of `network` with fused ones, in place. The state dict keys are unchanged."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is Dense:
                setattr(parent, name, FusedDense(child))
            elif isinstance(child, NeighborSearch):
                child.is_fused = True
    return network


def fuse[Network: nn.Module](network: Network) -> Network:
    """Fuse and freeze `network` and fold its batch normalizations, in place."""
    fuse_for_training(network).eval().requires_grad_(False)
    for layer in list(network.modules()):
        if isinstance(layer, FusedDense):
            layer.fold_batch_norm()
    return network
