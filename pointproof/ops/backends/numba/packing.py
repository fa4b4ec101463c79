"""Converts weights to the memory layout and precision that the kernels read."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.ops.backends.numba.kernels.matmul import FULL_SCALE, MIN_NORM, Array, PackedWeight
from pointproof.ops.backends.numba.kernels.screening import WEIGHT_NORM
from pointproof.ops.backends.numba.kernels.simd import LANES
from pointproof.ops.cpu_features import get_cpu_features
from pointproof.ops.dispatch import is_reduced_precision
from pointproof.ops.linear import Linear

# If either dimension of a weight is smaller, quantizing the input costs more than int16 saves.
_MIN_QUANTIZED_SIZE = 64


def is_int16_enabled() -> bool:
    """Return True under reduced precision on a CPU where int16 has twice the throughput of float32."""
    return is_reduced_precision() and "avx2" in get_cpu_features()


def split_into_panels(weight: Tensor) -> Tensor:
    """(..., C, K) → (..., ⌈C / LANES⌉, K, LANES), zero-padded."""
    padded = F.pad(weight.detach(), (0, 0, 0, -weight.shape[-2] % LANES))
    return padded.unflatten(-2, (-1, LANES)).mT.contiguous()


def pack_rows(rows: Tensor, quantized: bool) -> tuple[Array, Array]:
    """(..., C, K) → its panels, and each row's quantization step (..., C), or (..., 0) for float32.

    Quantization halves K by packing int16 pairs.
    """
    scales = rows.new_empty(*rows.shape[:-2], 0)
    if quantized and min(rows.shape[-2:]) >= _MIN_QUANTIZED_SIZE:
        scales = (rows.norm(dim=-1) + MIN_NORM) / FULL_SCALE
        integers = F.pad((rows / scales[..., None]).round_().to(torch.int16), (0, rows.shape[-1] % 2))
        rows = integers.contiguous().view(torch.int32)
    return split_into_panels(rows).view(torch.float32).numpy(), scales.numpy()


def get_packed_weight(linear: Linear, quantized: bool, transposed: bool = False) -> PackedWeight:
    """Return the panels, scales and bias of `linear`. The transposed weight has a zero bias."""
    return linear.get_derived(_pack_weight, quantized, transposed)


def pack_int8_weight(linear: Linear) -> Array:
    """Return the panels of the weight's int8 rows, with the bits of four values in each float32."""
    weight = F.pad(linear.weight, (0, -linear.weight.shape[1] % 4))
    integers = (F.normalize(weight, dim=1, eps=MIN_NORM) * WEIGHT_NORM).round().to(torch.int8)
    return split_into_panels(integers.view(torch.int32)).view(torch.float32).numpy()


def _pack_weight(linear: Linear, quantized: bool, transposed: bool) -> PackedWeight:
    weight, bias = linear.weight.detach(), linear.bias.detach()
    if transposed:
        weight, bias = weight.T, torch.zeros_like(weight[0])
    return *pack_rows(weight, quantized), bias.contiguous().numpy()
