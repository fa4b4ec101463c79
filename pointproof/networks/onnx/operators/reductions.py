"""Reductions, top-k and cumulative sums."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from pointproof.networks.onnx.operators.signature import Flag, Ints, Operator

Reducer = Callable[[Tensor, Ints, bool], Tensor]


def _build_multi_axis_reducer(reduce_axis: Callable[[Tensor, int, bool], Tensor]) -> Reducer:
    def reducer(x: Tensor, axes: Ints, keepdim: bool) -> Tensor:
        for axis in sorted({range(x.dim())[axis] for axis in axes}, reverse=True):
            x = reduce_axis(x, axis, keepdim)
        return x

    return reducer


# The backward pass of `max` is one scatter; that of `amax` saves the input and compares it with the output.
_reduce_max = _build_multi_axis_reducer(
    lambda x, *args: x.max(*args).values if x.requires_grad else x.amax(*args)
)
_reduce_min = _build_multi_axis_reducer(
    lambda x, *args: x.min(*args).values if x.requires_grad else x.amin(*args)
)


def _multiply_along_axis(x: Tensor, axis: int, keepdim: bool) -> Tensor:
    """Multiplies pairwise, because the backward pass of `torch.prod` reads a zero count on the host."""
    if x.shape[axis] == 0:
        return x.prod(axis, keepdim)
    while x.shape[axis] > 1:
        half = x.shape[axis] // 2
        left, right, remainder = x.split_with_sizes([half, half, x.shape[axis] % 2], axis)
        x = torch.cat([left * right, remainder], axis)
    return x if keepdim else x.squeeze(axis)


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, *args: x.abs().sum(*args),
    "ReduceL2": lambda x, *args: torch.linalg.vector_norm(x, 2, *args),
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceMax": _reduce_max,
    "ReduceMean": torch.mean,
    "ReduceMin": _reduce_min,
    "ReduceProd": _build_multi_axis_reducer(_multiply_along_axis),
    "ReduceSum": torch.sum,
    "ReduceSumSquare": lambda x, *args: x.square().sum(*args),
}


def _wrap_reducer(reducer: Reducer) -> Operator:
    # `axes` is an attribute in older opsets and an input in newer ones.
    def operator(
        x: Tensor, axes: Ints | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        if not axes and noop_with_empty_axes:  # The squaring or `abs` still applies.
            x, axes, keepdims = x.unsqueeze(0), [0], 0
        return reducer(x, axes or list(range(x.dim())), bool(keepdims)).to(x.dtype)

    return operator


def _wrap_arg_reducer(reducer: Callable[[Tensor, int, bool], tuple[Tensor, Tensor]]) -> Operator:
    def operator(
        x: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Literal[0] = 0
    ) -> Tensor:
        return reducer(x.detach(), axis, bool(keepdims))[1]

    return operator


def _top_k(x: Tensor, k: Ints, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1) -> tuple[Tensor, ...]:
    if k[0] > x.shape[axis]:
        raise ValueError(f"k={k[0]} exceeds the axis size {x.shape[axis]}; the cloud may have too few points")
    if k[0] == x.shape[axis] and sorted:  # How `sort` is exported.
        return x.sort(dim=axis, descending=bool(largest), stable=True)
    return x.topk(k[0], axis, bool(largest), bool(sorted))


def _cumsum(x: Tensor, axis: Ints, *, exclusive: Literal[0] = 0, reverse: Literal[0] = 0) -> Tensor:
    return x.cumsum(axis[0], dtype=x.dtype)


OPERATORS: dict[str, Operator] = {
    **{name: _wrap_reducer(reducer) for name, reducer in _REDUCERS.items()},
    "ArgMax": _wrap_arg_reducer(torch.max),
    "ArgMin": _wrap_arg_reducer(torch.min),
    "CumSum": _cumsum,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.dim())), keepdim=True),
    "GlobalMaxPool": lambda x: _reduce_max(x, list(range(2, x.dim())), True),
    "LogSoftmax": lambda x, *, axis=-1: x.log_softmax(axis),
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "TopK": _top_k,
}
