"""Max pooling over neighbors on CUDA. See `kernels.edges` for `terms`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends.triton.kernels import edges as kernels
from pointproof.ops.backends.triton.launch import launch_tiled_kernel
from pointproof.ops.backends.triton.normalization import (
    allocate_tile_sums,
    apply_moments,
    compute_gradient_sums,
)
from pointproof.ops.backends.triton.scatter import FixedPointAccumulator

_TILE_SHAPE = 16, 64


def gather_max(values: Tensor, indices: Tensor) -> Tensor:
    return _EdgeMax.apply(values.contiguous(), indices.contiguous(), False, 1.0, False)


def pool_edges(terms: Tensor, indices: Tensor, slope: float, normalize: bool) -> Tensor:
    return _EdgeMax.apply(terms.contiguous(), indices.contiguous(), True, float(slope), normalize)


class _EdgeMax(Function):
    @staticmethod
    def forward(
        ctx: Any, terms: Tensor, indices: Tensor, is_centered: bool, slope: float, normalize: bool
    ) -> Tensor:
        (batch_size, query_count, k), width = indices.shape, terms.shape[2] // (1 + is_centered)
        maxima = terms.new_empty(batch_size, query_count, width)
        slots = torch.empty_like(maxima, dtype=torch.int32)
        moments = allocate_tile_sums(maxima, _TILE_SHAPE[0], torch.float64) if normalize else None
        ctx.sizes, ctx.is_centered, ctx.slope = (query_count, terms.shape[1], k, width), is_centered, slope
        arguments = terms, indices, maxima, slots, moments, *ctx.sizes, 1.0 if normalize else slope
        launch_tiled_kernel(kernels.pool_edges, maxima.shape, _TILE_SHAPE, *arguments, CENTERED=is_centered)
        moments = None if moments is None else moments.sum(1)
        ctx.terms_shape = terms.shape
        ctx.save_for_backward(maxima, slots, indices, terms if normalize else None, moments)
        return maxima if moments is None else apply_moments(maxima, moments, query_count * k, slope)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        maxima, *_, moments = saved_tensors = ctx.saved_tensors
        grad_output, (query_count, point_count, k, width) = grad_output.contiguous(), ctx.sizes
        grad_terms, sums, scales = maxima.new_empty(ctx.terms_shape), None, None
        if moments is not None:
            sums = compute_gradient_sums(grad_output, maxima, moments, query_count * k, ctx.slope)
            scales = maxima.new_empty(len(maxima), width)
        accumulator = FixedPointAccumulator(grad_output, (len(maxima), point_count, width), query_count * k)
        launch_tiled_kernel(
            kernels.pool_edges_backward,
            maxima.shape,
            _TILE_SHAPE,
            *(grad_output, *saved_tensors, sums, grad_terms, scales),
            *(*accumulator.arguments, *ctx.sizes, ctx.slope),
            CENTERED=ctx.is_centered,
        )
        return accumulator.write_to(grad_terms, scales), None, None, None, None
