"""Reduces the many ATen spellings of layouts, layers, activations and pooling to one of each."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pointproof.networks.rewriting.graph import (
    Graph,
    Node,
    aten,
    expand,
    make_binary,
    make_call,
    make_constant,
    make_reduction,
    move_dim,
    permute,
    reshape,
)
from pointproof.networks.rewriting.operators import activate, concatenate, make_linear, reduce_max
from pointproof.networks.rewriting.program import evaluate_constant

RESHAPE_NAMES = frozenset(["view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "clone"])


def lower_graph(graph: Graph) -> Graph:
    return graph.rewrite(_lower_node)


def get_permutation(node: Node) -> list[int] | None:
    """Return the order of dims for `t`, `transpose` and `permute`."""
    dims = list(range(len(node.shape)))
    if node.name == "permute":
        return [dims[dim] for dim in node.args[1]]
    if node.name == "transpose" and dims:
        first, second = node.args[1:]
        dims[first], dims[second] = dims[second], dims[first]
        return dims
    return dims[::-1] if node.name == "t" else None


def is_batch_norm(node: Node) -> bool:
    """Return True for a batch norm that applies constant statistics."""
    if "batch_norm" not in node.name or node.get_argument("training"):
        return False
    return not node.source.is_constant and all(operand.is_constant for operand in node.inputs[1:])


def _lower_node(node: Node) -> Node | None:
    if node.name == "as_strided":
        raise ValueError("`as_strided` depends on a memory layout that rewriting does not preserve")
    if (layout := _lower_layout(node)) or node.is_constant:
        return layout
    if node.name == "getitem":
        return _lower_item(node, node.source)
    if node.name == "argmax" and (dim := node.get_argument("dim")) is not None:
        return _make_argmax(node, node.source, dim)
    rule = _RULES.get(node.name)
    return rule(node) if rule and node.dtype == torch.float32 else None


def _lower_layout(node: Node) -> Node | None:
    is_reshape = node.name in RESHAPE_NAMES or (node.name == "slice" and node.shape == node.source.shape)
    if is_reshape and node.dtype == node.source.dtype:
        return reshape(node.source, node.shape)
    if node.name == "expand":
        return expand(node.source, node.shape)
    if node.name == "repeat":
        repeats = node.args[1]
        sizes = (1,) * (len(repeats) - len(node.source.shape)) + node.source.shape
        interleaved = reshape(node.source, [value for size in sizes for value in (1, size)])
        tiled = expand(interleaved, [value for pair in zip(repeats, sizes, strict=True) for value in pair])
        return reshape(tiled, node.shape)
    dims = get_permutation(node)
    return None if dims is None else permute(node.source, dims)


def _lower_item(node: Node, call: Node) -> Node | None:
    """`node` is one of the results of `call`."""
    if call.name == "max" and node.args[1] == 1:
        return _make_argmax(node, call.source, call.get_argument("dim"))
    if node.args[1] != 0 or node.dtype != torch.float32:
        return None
    if call.name == "max":
        return _make_reductions(reduce_max, call.source, [call.get_argument("dim")], node)
    if call.name in ("adaptive_max_pool2d", "max_pool2d_with_indices"):
        return _lower_pooling(reduce_max, call, node)
    return _lower_batch_norm(call) if is_batch_norm(call) else None


def _make_argmax(node: Node, source: Node, dim: int) -> Node | None:
    if not source.shape:
        return None
    argmax = make_reduction(torch.argmax, source, dim % len(source.shape))
    argmax.dtype = node.dtype
    return reshape(argmax, node.shape)


def _make_reductions(
    target: Callable[..., Any], source: Node, dims: Sequence[int], node: Node
) -> Node | None:
    rank = len(source.shape)
    if not dims or not rank or source.dtype != node.dtype:
        return None
    for dim in sorted((dim % rank for dim in dims), reverse=True):
        source = make_reduction(target, source, dim)
    return reshape(source, node.shape)


def _lower_reduction(node: Node) -> Node | None:
    target = reduce_max if node.name == "amax" else getattr(torch, node.name)
    return _make_reductions(target, node.source, node.get_argument("dim"), node)


def _lower_pooling(target: Callable[..., Any], call: Node, node: Node) -> Node | None:
    """A 2D pooling is a reduction if its window covers each of the two dims entirely or not at all."""
    source = call.source
    dims = [dim for dim in (-2, -1) if node.shape[dim] != source.shape[dim]]
    if any(node.shape[dim] != 1 for dim in dims):
        return None
    if kernel_size := call.get_argument("kernel_size"):
        expected = [source.shape[dim] if dim in dims else 1 for dim in (-2, -1)]
        if [kernel_size[0], kernel_size[-1]] != expected or any(call.get_argument("padding")):
            return None
        if call.get_argument("divisor_override") or max(call.get_argument("dilation") or [1]) > 1:
            return None
    return _make_reductions(target, source, dims, node)


def _lower_batch_norm(node: Node) -> Node:
    operands = map(node.get_argument, ("running_mean", "running_var"))
    mean, variance = map(evaluate_constant, operands)
    weight, bias = node.get_argument("weight"), node.get_argument("bias")
    scale = (variance + node.args[-1]).rsqrt() * (evaluate_constant(weight) if weight else 1)
    shift = (evaluate_constant(bias) if bias else 0) - mean * scale
    shape = 1, -1, *[1] * (len(node.source.shape) - 2)
    scaled = make_binary(aten.mul.Tensor, node.source, make_constant(scale.reshape(shape)))
    return make_binary(aten.add.Tensor, scaled, make_constant(shift.reshape(shape)))


def _lower_convolution(node: Node) -> Node | None:
    source, weight, bias, stride, padding, _, is_transposed, _, group_count = node.args
    if not weight.is_constant or (bias and not bias.is_constant) or is_transposed or group_count != 1:
        return None
    if max(*weight.shape[2:], *stride) > 1 or any(padding):
        return None
    parameters = evaluate_constant(weight).flatten(1), evaluate_constant(bias) if bias else None
    return move_dim(make_linear(move_dim(source, 1, -1), *parameters), -1, 1)


def _lower_matmul(node: Node) -> Node | None:
    """`mm`, `bmm` or `addmm` with one constant matrix, which for `bmm` is the same for the whole batch."""
    *addend, left, right = node.inputs
    if left.is_constant == right.is_constant or any(value != 1 for value in node.kwargs.values()):
        return None
    weight = evaluate_constant(left if left.is_constant else right)
    if weight.dim() == 3 and not (weight.stride(0) == 0 or (weight == weight[0]).all()):
        return None
    weight = weight[0] if weight.dim() == 3 else weight
    if left.is_constant:
        result = move_dim(make_linear(move_dim(right, -2, -1), weight), -1, -2)
    else:
        result = make_linear(left, weight.T)
    return make_call(aten.add.Tensor, result, *addend) if addend else result


def _lower_activation(node: Node) -> Node | None:
    if node.name.startswith("clamp"):
        minimum = node.get_argument("min")
        return (
            make_call(activate, node.source, 0.0)
            if minimum == 0 and node.get_argument("max") is None
            else None
        )
    slope = float(node.get_argument("negative_slope") or 0)
    return make_call(activate, node.source, slope) if slope >= 0 else None


def _lower_arithmetic(node: Node) -> Node | None:
    """Afterwards, only the `Tensor` overload without `kwargs` needs to be matched."""
    if len(node.args) != 2 or node.get_argument("alpha") not in (None, 1) or node.kwargs.get("rounding_mode"):
        return None
    return make_call(getattr(aten, node.name).Tensor, *node.args, shape=node.shape, dtype=node.dtype)


def _lower_cat(node: Node) -> Node | None:
    pieces = node.args[0]
    if any(piece.dtype != node.dtype or not piece.element_count for piece in pieces):
        return None
    return make_call(concatenate, pieces, node.get_argument("dim") % len(node.shape), shape=node.shape)


_RULES: dict[str, Callable[[Node], Node | None]] = {
    "convolution": _lower_convolution,
    "cat": _lower_cat,
    **dict.fromkeys(["mm", "bmm", "addmm"], _lower_matmul),
    **dict.fromkeys(["relu", "leaky_relu", "clamp", "clamp_min"], _lower_activation),
    **dict.fromkeys(["add", "sub", "mul", "div"], _lower_arithmetic),
    **dict.fromkeys(["amax", "mean", "sum"], _lower_reduction),
    **dict.fromkeys(
        ["avg_pool2d", "_adaptive_avg_pool2d"], lambda node: _lower_pooling(torch.mean, node, node)
    ),
}
