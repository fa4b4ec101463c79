"""Convolution, pooling and normalization, over (B, channels, ...) with one to three more axes."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.networks.onnx.limits import check_size
from pointproof.networks.onnx.operators.signature import Flag, Ints, Operator

AutoPad = Literal["NOTSET", "VALID"]
_CONVOLUTIONS: dict[int, Operator] = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}
_MAX_POOLS: dict[int, Operator] = {3: F.max_pool1d, 4: F.max_pool2d, 5: F.max_pool3d}
_AVERAGE_POOLS: dict[int, Operator] = {3: F.avg_pool1d, 4: F.avg_pool2d, 5: F.avg_pool3d}


def _validate_padding(x: Tensor, pads: Ints | None, output_channels: int) -> Ints:
    """Check the padded output's size, and return the symmetric padding of each spatial axis."""
    rank = x.dim() - 2
    if x.dim() not in _CONVOLUTIONS:
        raise ValueError(f"it takes 1 to 3 spatial axes, not {rank}")
    pads = pads or [0] * 2 * rank
    if pads[:rank] != pads[rank:]:
        raise ValueError(f"pads={pads} is not supported: both sides of an axis must have equal padding")
    padded = [size + 2 * pad for size, pad in zip(x.shape[2:], pads[:rank], strict=True)]
    check_size([len(x), output_channels, *padded])
    return pads[:rank]


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,  # Redundant with the weight's shape.
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    padding = _validate_padding(x, pads, len(weight))
    convolved: Tensor = _CONVOLUTIONS[x.dim()](x, weight, bias, strides or 1, padding, dilations or 1, group)
    return convolved


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: Literal[0] = 0,
    strides: Ints | None = None,
) -> Tensor:
    padding = _validate_padding(x, pads, x.shape[1])
    pool = _MAX_POOLS[x.dim()]
    pooled: Tensor = pool(x, kernel_shape, strides or 1, padding, dilations or 1, bool(ceil_mode))
    return pooled


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    padding = _validate_padding(x, pads, x.shape[1])
    pool = _AVERAGE_POOLS[x.dim()]
    pooled: Tensor = pool(x, kernel_shape, strides or 1, padding, bool(ceil_mode), bool(count_include_pad))
    return pooled


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # Used only in training.
    training_mode: Literal[0] = 0,
) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Tensor:
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return torch.group_norm(x, x.shape[1], scale, bias, epsilon)


def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Tensor:
    shape = x.shape[axis:]
    return F.layer_norm(x, shape, scale.expand(shape), None if bias is None else bias.expand(shape), epsilon)


def _rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    shape = x.shape[axis:]
    return F.rms_norm(x, list(shape), scale.expand(shape), epsilon)


def _lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    return F.normalize(x, p, axis, eps=torch.finfo(x.dtype).tiny)


def _dropout(
    x: Tensor, ratio: Tensor | None = None, training: Ints | None = None, *, seed: int = 0
) -> Tensor:
    if training and training[0]:
        raise ValueError("dropout in training mode is random; export the model in eval mode")
    return x


OPERATORS: dict[str, Operator] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": _convolve,
    "Dropout": _dropout,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "MaxPool": _max_pool,
    "RMSNormalization": _rms_norm,
}
