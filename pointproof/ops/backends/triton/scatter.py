"""The buffers of a deterministic scatter-add. See `kernels.scatter`."""

import torch
from torch import Tensor

from pointproof.ops.backends.triton.kernels import scatter as kernels
from pointproof.ops.backends.triton.launch import count_blocks, launch_kernel

BLOCK_SIZE = 1024


class FixedPointAccumulator:
    """A zeroed int64 buffer (B, N, C) that can sum `term_count` terms of the magnitude of `grad` (B, ...).

    Attributes:
        arguments: The buffer, bounds, partition count and resolution, in the order that kernels take them.
    """

    def __init__(self, grad: Tensor, shape: tuple[int, ...], term_count: int) -> None:
        self._buffer = grad.new_empty(shape, dtype=torch.int64)
        sizes = grad[0].numel(), shape[1] * shape[2]
        partition_count = min(count_blocks(max(sizes), 4 * BLOCK_SIZE), kernels.MAX_PARTITION_COUNT.value)
        bounds = grad.new_empty(len(grad), partition_count, dtype=torch.int32)
        launch_kernel(
            kernels.prepare_accumulator,
            bounds.numel(),
            *(grad, bounds, self._buffer, *sizes, partition_count),
            BLOCK=BLOCK_SIZE,
        )
        # A term is below 2 units, and normalization adds at most twice as much again: 3 spare bits suffice.
        self.arguments = self._buffer, bounds, partition_count, 2.0 ** (60 - term_count.bit_length())

    def write_to(self, out: Tensor, factors: Tensor | None = None) -> Tensor:
        """Write the sums, times `factors` (B, C), to the first C columns of `out`, and return `out`."""
        batch_size, row_count, width = self._buffer.shape
        launch_kernel(
            kernels.read_accumulator,
            batch_size * count_blocks(row_count * width, BLOCK_SIZE),
            *(*self.arguments, factors, out, row_count, width, out.shape[2]),
            BLOCK=BLOCK_SIZE,
        )
        return out
