"""Projection onto triangles on CUDA."""

from torch import Tensor

from pointproof.ops.backends.triton.kernels import triangles as kernels
from pointproof.ops.backends.triton.launch import count_blocks, launch_kernel


def project_onto_triangles(offsets: Tensor, *parameters: Tensor, is_central: bool) -> Tensor:
    out, count = offsets.new_empty(offsets.shape), offsets.shape[:-1].numel()
    launch_kernel(
        kernels.project_onto_triangles,
        count_blocks(count, 128),
        *(offsets, *parameters, out, count),
        CENTRAL=is_central,
        BLOCK=128,
    )
    return out
