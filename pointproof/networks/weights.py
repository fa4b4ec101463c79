"""Weights as safetensors: compact on disk, and checked key by key when they are loaded."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from pointproof.errors import InputError

# Matrices with more entries are stored as 8-bit integers, with a scale for each row.
INT8_THRESHOLD_ELEMENTS = 2**23
_SCALE_SUFFIX = ":scale"


def compact_weights(network: nn.Module) -> bytes:
    """Serialize the network's weights in half precision."""
    tensors = {}
    for key, value in network.state_dict().items():
        if value.numel() > INT8_THRESHOLD_ELEMENTS:
            scale = value.abs().amax(1, keepdim=True).clamp(min=1e-20) / 127
            tensors[key], tensors[key + _SCALE_SUFFIX] = (value / scale).round().to(torch.int8), scale
        else:
            # Running variances exceed the range of half precision.
            tensors[key] = value.half() if value.dim() > 1 else value
    return safetensors.torch.save(tensors)


def load_weights(network: nn.Module, data: bytes) -> None:
    try:
        tensors = safetensors.torch.load(data)
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            f"the weights are not a safetensors file ({error}); `pointproof models add` converts a checkpoint"
        ) from None
    for key in [key for key in tensors if key + _SCALE_SUFFIX in tensors]:
        tensors[key] = tensors[key] * tensors.pop(key + _SCALE_SUFFIX)
    assign_weights(network, tensors)


def assign_weights(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    expected = {key: value for key, value in network.state_dict().items() if value.is_floating_point()}
    loaded = {key: value for key, value in tensors.items() if not key.endswith("num_batches_tracked")}
    errors = [f"{key} is missing" for key in expected if key not in loaded]
    for key, value in loaded.items():
        if key not in expected:
            errors.append(f"{key} is unexpected")
        elif value.shape != expected[key].shape:
            errors.append(f"{key} has shape {list(value.shape)}, not {list(expected[key].shape)}")
        elif not value.float().isfinite().all():
            errors.append(f"{key} contains NaN or infinity")
    if errors:
        suffix = f"; and {len(errors) - 5} more" if len(errors) > 5 else ""
        raise InputError(f"the weights do not fit the card's architecture: {'; '.join(errors[:5])}{suffix}")
    network.load_state_dict(loaded, strict=False)
