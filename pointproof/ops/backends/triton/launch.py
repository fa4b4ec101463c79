"""Launches Triton kernels."""

from typing import Any

import torch
from torch import Tensor


def launch_kernel(kernel: Any, program_count: int, *arguments: Any, **options: Any) -> None:
    """Run `kernel` on the device of its first argument. Output tensors must be contiguous."""
    contiguous = [a.contiguous() if isinstance(a, Tensor) else a for a in arguments]
    options.setdefault("enable_fp_fusion", True)  # The default differs between Triton releases.
    with torch.cuda.device_of(arguments[0]):
        kernel[program_count,](*contiguous, **options)


def count_blocks(size: int, block_size: int) -> int:
    return -(-size // block_size)


def choose_block_size(size: int, minimum: int, maximum: int) -> int:
    """Return the smallest power of two that is at least `size`, clamped to [`minimum`, `maximum`]."""
    return min(max(1 << (size - 1).bit_length(), minimum), maximum)


def launch_tiled_kernel(
    kernel: Any, shape: tuple[int, ...], tile_shape: tuple[int, int], *arguments: Any, **options: Any
) -> None:
    """Run one program for each tile of a (B, rows, columns) `shape`, as `locate_tile` expects."""
    tile_count = shape[0] * count_blocks(shape[1], tile_shape[0]) * count_blocks(shape[2], tile_shape[1])
    launch_kernel(
        kernel, tile_count, *arguments, BLOCK_ROWS=tile_shape[0], BLOCK_COLUMNS=tile_shape[1], **options
    )
