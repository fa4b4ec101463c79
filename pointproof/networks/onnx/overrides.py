"""Overrides the torch calls that the exporter would lose, reject or translate inefficiently."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pointproof.networks.drop_ins import custom_ops
from pointproof.networks.drop_ins.search import draw_start_indices
from pointproof.networks.onnx.operators.custom import DOMAIN, DOMAIN_VERSION


def _emit_node(
    op_type: str,
    inputs: Sequence[Tensor | int],
    shape: Sequence[int],
    dtype: torch.dtype = torch.int64,
    attributes: Mapping[str, float] | None = None,
) -> Tensor:
    """Record one node of the custom domain. Integers are inputs, since they may depend on the point count."""
    tensors = [x if isinstance(x, Tensor) else torch.full((1,), x, dtype=torch.int64) for x in inputs]
    output = torch.onnx.ops.symbolic(
        f"{DOMAIN}::{op_type}",
        tensors,
        {**(attributes or {})},
        dtype=dtype,
        shape=shape,
        version=DOMAIN_VERSION,
    )
    return output.to(tensors[0].device)


def _stop_gradient(x: Any) -> Any:
    if isinstance(x, Tensor) and x.is_floating_point():
        # The output of a custom node is contiguous, so a later `view` that was valid stays valid.
        return _emit_node("StopGradient", [x], x.shape, x.dtype)
    return x


def _decompose_cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    if p != 2 or compute_mode == "donot_use_mm_for_euclid_dist":
        distances: Tensor = torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, dim=-1)
        return distances
    # One matmul, summed in torch's order, so that near-zero distances round identically.
    norms1, norms2 = (x.square().sum(-1, keepdim=True) for x in (x1, x2))
    left = torch.cat([-2 * x1, norms1, torch.ones_like(norms1)], -1)
    right = torch.cat([x2, torch.ones_like(norms2), norms2], -1)
    return (left @ right.mT).clamp_min(1e-30).sqrt()


def _squeeze_static_axes(x: Tensor, *axes: Any, dim: Any = None) -> Tensor:
    """ONNX would also squeeze a batch of one cloud, and rejects an axis whose size is not 1."""
    requested_axes = (tree_leaves(axes if dim is None else dim) or range(x.dim())) if x.dim() else []
    for axis in sorted({axis % x.dim() for axis in requested_axes}, reverse=True):
        if statically_known_true(x.shape[axis] == 1):
            x = x.squeeze(axis)
    return x


_OVERRIDES: dict[Any, Callable[..., Any]] = {
    torch.cdist: _decompose_cdist,
    torch.squeeze: _squeeze_static_axes,
    Tensor.squeeze: _squeeze_static_axes,
    torch.detach: _stop_gradient,
    Tensor.detach: _stop_gradient,
    Tensor.data.__get__: _stop_gradient,  # type: ignore[attr-defined]
    draw_start_indices: lambda points: _emit_node("RandomStartIndices", [points], points.shape[:1]),
    custom_ops.sample_farthest_points: lambda points, count, starts: _emit_node(
        "FarthestPointSampling", [points, count, starts], (points.shape[0], count)
    ),
    custom_ops.find_knn: lambda queries, points, k: _emit_node(
        "NearestNeighbors", [queries, points, k], (*queries.shape[:2], k)
    ),
    custom_ops.query_ball: lambda centers, points, radius, k: _emit_node(
        "BallQuery", [centers, points, k], (*centers.shape[:2], k), attributes={"radius": radius}
    ),
}


def _is_elementwise_mask(index: Any, x: Tensor) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool and index.dim() == x.dim()


class ExportMode(TorchFunctionMode):
    """Applies the overrides during one traced forward pass on a batch of `batch_size` clouds."""

    def __init__(self, batch_size: int | torch.SymInt) -> None:
        super().__init__()
        self._is_single_cloud = isinstance(batch_size, int) and batch_size == 1
        self._is_in_no_grad = False
        self._previous_selection: tuple[Tensor, Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        selection, self._previous_selection = self._previous_selection, None
        if func is Tensor.__setitem__ and selection and args[1] is selection[1] and args[2] is selection[2]:
            # `a[mask] = b[mask]` as a Where: NonZero would synchronize with the device on every pass.
            return args[0].copy_(torch.where(args[1], selection[0], args[0]))
        if func is Tensor.__int__ and self._is_single_cloud and _is_called_by("torch_geometric."):
            # PyTorch Geometric counts the clouds as `int(batch.max()) + 1`, which cannot be traced.
            return 0
        if func is torch._C._set_grad_enabled:
            # `is_grad_enabled` alone would also be False in the forward pass of an autograd.Function.
            self._is_in_no_grad = not args[0]

        result = _OVERRIDES.get(func, func)(*args, **kwargs)
        if func is Tensor.__getitem__ and _is_elementwise_mask(args[1], args[0]):
            self._previous_selection = (args[0], args[1], result)
        if self._is_in_no_grad and not torch.is_grad_enabled():
            return _stop_output_gradients(result, args)
        return result


def _is_called_by(module_prefix: str) -> bool:
    """Whether the call that `ExportMode` is handling was made from a module with this name prefix."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith(module_prefix)


def _stop_output_gradients(result: Any, args: Sequence[Any]) -> Any:
    """Skips views and in-place results, whose aliasing later writes may depend on."""
    if isinstance(result, tuple) and type(result).__module__ == "torch.return_types":
        return type(result)([_stop_gradient(element) for element in result])
    if not isinstance(result, Tensor) or result._base is not None or any(result is x for x in args):
        return result
    return _stop_gradient(result)
