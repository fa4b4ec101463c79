"""Gather and scatter operators."""

from math import prod
from typing import Literal

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from pointproof.networks.onnx.limits import check_size
from pointproof.networks.onnx.operators.signature import Ints, Operator, Scalar

Reduction = Literal["none", "add", "mul", "max", "min"]
_TORCH_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _check_bounds(min_index: int, max_index: int, size: int) -> None:
    if min_index < -size or max_index >= size:
        raise IndexError(
            f"indices from {min_index} to {max_index} are out of range for an axis of size {size}"
        )


def _normalize_indices(indices: Tensor, size: int) -> Tensor:
    """Map `indices` into [0, size).

    An out-of-range index raises IndexError on the CPU. On a GPU, checking would synchronize with the host,
    and not checking would cause a device-side assertion that is fatal to the process, so the index wraps
    around. It also does so under a tracer, which cannot read values.
    """
    if not indices.numel():
        return indices.long()
    # GatherElements usually receives a broadcast view, which must not be materialized.
    is_broadcast = 0 in indices.stride()
    compact = indices
    if is_broadcast:
        compact = indices[tuple(slice(None if stride else 1) for stride in indices.stride())]
    compact = compact.long()
    min_index, max_index = -1, 0
    if compact.is_cpu and not is_in_torch_dispatch_mode():
        min_index, max_index = map(int, compact.aminmax())
    _check_bounds(min_index, max_index, size)
    compact = compact % size if min_index < 0 else compact
    return compact.expand_as(indices) if is_broadcast else compact


def _select_indices(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    check_size(shape)
    # On each device, the form whose backward pass is deterministic. A 0-dim index would be read by the host.
    if x.is_cpu:
        return x.index_select(axis, indices.reshape(-1)).reshape(shape)
    return x[(slice(None),) * axis + (indices.reshape(-1),)].reshape(shape)


def _flatten_coordinates(x: Tensor, coordinates: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """Return `x` with its indexed axes flattened, and the flat index of each (..., depth) coordinate."""
    batch_shape, axis_count = x.shape[:batch_dims], batch_dims + coordinates.shape[-1]
    if coordinates.shape[:batch_dims] != batch_shape or not 0 <= batch_dims < axis_count <= x.dim():
        raise IndexError(f"indices of shape {tuple(coordinates.shape)} do not match shape {tuple(x.shape)}")
    columns = list(map(_normalize_indices, coordinates.unbind(-1), x.shape[batch_dims:axis_count]))
    if batch_dims:
        batch_indices = torch.arange(prod(batch_shape), device=x.device)
        columns.insert(0, batch_indices.view(batch_shape + (1,) * (columns[0].dim() - batch_dims)))
    flat_indices = columns[0]
    for column, size in zip(columns[1:], x.shape[axis_count - len(columns) + 1 : axis_count], strict=True):
        flat_indices = column.add(flat_indices, alpha=size)
    return x.flatten(0, axis_count - 1), flat_indices


def _gather(x: Tensor, indices: Scalar, *, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor):
        return x.select(axis, int(indices))
    indices = _normalize_indices(indices, x.shape[axis])
    return _select_indices(x, axis % x.dim(), indices)


def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _normalize_indices(indices, x.shape[axis]))


def _gather_nd(x: Tensor, coordinates: Tensor, *, batch_dims: int = 0) -> Tensor:
    table, flat_indices = _flatten_coordinates(x, coordinates, batch_dims)
    return _select_indices(table, 0, flat_indices)


def _scatter(x: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    if indices.shape != updates.shape:
        raise IndexError(
            f"updates of shape {tuple(updates.shape)} do not match indices of shape {tuple(indices.shape)}"
        )
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _TORCH_REDUCTIONS[reduction])


def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return _scatter(x, axis, _normalize_indices(indices, x.shape[axis]), updates, reduction)


def _scatter_nd(x: Tensor, coordinates: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    table, flat_indices = _flatten_coordinates(x, coordinates)
    updates = updates.reshape(flat_indices.numel(), *table.shape[1:])
    indices = flat_indices.reshape(flat_indices.numel(), *[1] * (table.dim() - 1)).expand_as(updates)
    return _scatter(table, 0, indices, updates, reduction).reshape(x.shape)


def _find_nonzero(x: Tensor) -> Tensor:
    if x.numel() * x.dim() > 2**20:  # A smaller mask cannot exceed the limit, so counting is skipped.
        check_size([x.dim(), int(x.count_nonzero())])
    return x.nonzero().T


def _encode_one_hot(indices: Tensor, depth: Ints, values: Tensor, *, axis: int = -1) -> Tensor:
    class_count = int(depth[0])
    check_size([*indices.shape, class_count])
    classes, indices = torch.arange(class_count, device=indices.device), indices.long().unsqueeze(-1)
    is_hot = (indices == classes) | (indices == classes - class_count)
    return torch.where(is_hot, values[1], values[0]).movedim(-1, axis)


OPERATORS: dict[str, Operator] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "NonZero": _find_nonzero,
    "OneHot": _encode_one_hot,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
}
