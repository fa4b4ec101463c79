"""Matrix multiplication and attention."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.networks.onnx.limits import check_size, compute_broadcast_shape
from pointproof.networks.onnx.operators.signature import Flag, Operator


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    batch_shape = compute_broadcast_shape(left.shape[:-2], right.shape[:-2])
    check_size([*batch_shape, *left.shape[-2:-1], *right.shape[1:][-1:]])
    if min(left.dim(), right.dim()) > 2:  # Torch materializes the broadcast of both operands.
        check_size([*batch_shape, *left.shape[-2:]])
        check_size([*batch_shape, *right.shape[-2:]])
    return left @ right


def _gemm(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,  # noqa: N803
    transB: Flag = 0,  # noqa: N803
) -> Tensor:
    left, right = left.t() if transA else left, right.t() if transB else right
    check_size([len(left), right.shape[1]])
    return torch.addmm(left.new_zeros(()) if bias is None else bias, left, right, beta=beta, alpha=alpha)


def _einsum(*operands: Tensor, equation: str) -> Tensor:
    terms, arrow, output = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    ellipsis_shapes = []
    for term, operand in zip(terms.split(","), operands, strict=True):
        head, _, tail = term.partition("...")
        tail_start = operand.dim() - len(tail)
        ellipsis_shapes.append(operand.shape[len(head) : tail_start])
        labeled_sizes = operand.shape[: len(head)] + operand.shape[tail_start:]
        for subscript, size in zip(head + tail, labeled_sizes, strict=True):
            sizes[subscript] = max(size, sizes.get(subscript, 0))
    if len(operands) > 2:  # An intermediate result may have any of the subscripts.
        output = "".join(sizes)
    elif not arrow:
        output = "".join(subscript for subscript in sizes if terms.count(subscript) == 1)
    check_size(
        [*compute_broadcast_shape(*ellipsis_shapes), *(sizes.get(subscript, 1) for subscript in output)]
    )
    return torch.einsum(equation, *operands)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: Flag = 0,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0] = 0,
    softcap: Literal[0] = 0,
) -> Tensor:
    """Operands are (B, heads, tokens, width), or (B, tokens, heads × width) with the head counts given."""
    is_packed = query.dim() == 3
    if is_packed:
        query, key, value = (
            x.reshape(*x.shape[:2], heads or 1, -1).transpose(1, 2)
            for x, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
        )
    (batch_size, head_count, query_count, _), (key_batch_size, key_head_count, key_count, _) = (
        query.shape,
        key.shape,
    )
    if key_batch_size != batch_size or value.shape[:-1] != key.shape[:-1]:
        raise ValueError("the shapes of its query, key and value do not match")
    check_size([batch_size, head_count, query_count, max(key_count, value.shape[-1])])
    output = F.scaled_dot_product_attention(
        query,
        key,
        value,
        mask,
        is_causal=bool(is_causal),
        scale=scale,
        enable_gqa=key_head_count != head_count,
    )
    return output.transpose(1, 2).flatten(2) if is_packed else output


OPERATORS: dict[str, Operator] = {
    "Attention": _attention,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
