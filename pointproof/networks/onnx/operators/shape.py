"""Tensor creation and shape manipulation operators."""

from math import ceil, prod
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.networks.onnx.limits import check_length, check_size, compute_broadcast_shape
from pointproof.networks.onnx.operators.signature import Flag, Ints, Operator, Scalar, get_torch_dtype


def _constant(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Tensor:
    candidates = (value, value_float, value_floats, value_int, value_ints)
    (constant,) = (candidate for candidate in candidates if candidate is not None)
    if isinstance(constant, Tensor):
        return constant
    is_integer = value_int is not None or value_ints is not None
    return torch.tensor(constant, dtype=torch.int64 if is_integer else torch.float32)


def _constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    return _expand(torch.zeros((), dtype=torch.float32) if value is None else value.reshape(()), shape)


def _range(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    count = max(ceil((limit.item() - start.item()) / delta.item()), 0)
    check_size([count])
    return start + delta * torch.arange(count, dtype=start.dtype, device=start.device)


def _eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    eye = torch.zeros_like(x, dtype=get_torch_dtype(dtype) if dtype else None)
    eye.diagonal(k).fill_(1)
    return eye


def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64)


def _reshape(x: Tensor, shape: Ints, *, allowzero: Flag = 0) -> Tensor:
    if not allowzero and 0 in shape:
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    if 0 in shape:
        check_size(shape)
    return x.reshape(shape)


def _squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes and any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"the axes {axes} of shape {tuple(x.shape)} do not all have size 1")
    return x.squeeze(axes) if axes else x.squeeze()


def _unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    output_axes = range(x.dim() + len(axes))
    for axis in sorted(output_axes[axis] for axis in axes):
        x = x.unsqueeze(axis)
    return x


def _expand(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(compute_broadcast_shape(shape, x.shape))


def _tile(x: Tensor, repeats: Ints) -> Tensor:
    shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    check_size(shape)
    is_broadcast = all(1 in pair for pair in zip(x.shape, repeats, strict=True))
    return x.expand(shape) if is_broadcast else x.repeat(repeats)


def _concat(*parts: Tensor, axis: int) -> Tensor:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    check_size(shape)
    return torch.cat(parts, axis)


def _split(x: Tensor, sizes: Ints | None = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    return torch.split(x, sizes, axis) if sizes else x.chunk(num_outputs, axis)


def _split_to_sequence(
    x: Tensor, sizes: Ints | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> list[Tensor]:
    check_length(x.shape[axis])
    if sizes is None:
        return list(torch.split(x, 1, axis) if keepdims else x.unbind(axis))
    return list(torch.split(x, sizes[0] if len(sizes) == 1 else sizes, axis))


def _sequence_at(sequence: list[Tensor], position: Ints) -> Tensor:
    return sequence[position[0]]


def _slice(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    bounds = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in bounds:
        size = x.shape[axis]
        if step < 0:  # Torch has no negative step, so flip the axis and the bounds.
            x, start, end, step = x.flip(axis), -1 - max(start, -size), -1 - end, -step
        x = x[(slice(None),) * (axis % x.dim()) + (slice(*slice(start, end, step).indices(size)),)]
    return x


def _pad(
    x: Tensor,
    pads: Ints,
    value: Scalar | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    axis_pads = [(0, 0)] * x.dim()
    half = len(pads) // 2
    for axis, before, after in zip(axes or range(x.dim()), pads[:half], pads[half:], strict=True):
        axis_pads[axis] = (before, after)
    check_size([size + sum(axis_pad) for size, axis_pad in zip(x.shape, axis_pads, strict=True)])
    if mode != "constant":
        for axis, (before, after) in enumerate(axis_pads):
            x = _pad_from_input(x, axis, before, after, mode) if before or after else x
        return x
    torch_pads = [side for axis_pad in reversed(axis_pads) for side in axis_pad]
    if not isinstance(value, Tensor):
        return F.pad(x, torch_pads, mode, value or 0)
    # Reading a tensor's value would synchronize with the device.
    is_interior = F.pad(torch.ones_like(x, dtype=torch.bool), torch_pads)
    return torch.where(is_interior, F.pad(x, torch_pads), value.reshape(()))


def _pad_from_input(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[axis]
    if not size or min(before, after) < 0:
        raise ValueError(f"mode={mode!r} requires a non-empty axis and non-negative pads")
    indices = torch.arange(-before, size + after, device=x.device)
    if mode == "reflect" and size > 1:
        indices = size - 1 - (indices % (2 * size - 2) - (size - 1)).abs()
    return x.index_select(axis, indices % size if mode == "wrap" else indices.clamp(0, size - 1))


def _mask_triangle(x: Tensor, k: Ints | None = None, *, upper: Flag = 1) -> Tensor:
    return (torch.triu if upper else torch.tril)(x, k[0] if k else 0)


OPERATORS: dict[str, Operator] = {
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": lambda x, *, axis=1: x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:])),
    "Identity": lambda x: x,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "SequenceAt": _sequence_at,
    "Shape": _shape,
    "Size": lambda x: torch.tensor(x.numel()),
    "Slice": _slice,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(reversed(range(x.dim())))),
    "Trilu": _mask_triangle,
    "Unsqueeze": _unsqueeze,
}
