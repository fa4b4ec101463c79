"""Finds or replaces the state dict in a checkpoint, on the user's machine and never in the service."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pointproof.errors import InputError
from pointproof.networks.torch_files import TensorRecord, read_torch_file, rewrite_torch_file

# Entries of a training checkpoint that may hold tensors, but not the weights.
_NON_WEIGHT_KEYS = ("optimizer", "scheduler", "scaler", "callbacks", "hyper_parameters", "rng")
_MAX_NESTING_DEPTH = 3


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Return the state dict in a file, without its wrapper dicts and its key prefixes."""
    try:
        if path.suffix.lower() == ".safetensors":
            return strip_key_prefixes(safetensors.torch.load_file(path))
        states = _find_state_dicts(read_torch_file(path))
        if len(states) == 1:
            [state] = states.values()
            return strip_key_prefixes({key: record.load() for key, record in state.items()})
    except Exception as error:  # A malformed pickle can raise any type.
        raise InputError(
            f"cannot read {path} as a checkpoint: {str(error) or type(error).__name__}"
        ) from None
    if states:
        raise InputError(f"{path} contains several state dicts ({', '.join(states)}): save one by itself")
    raise InputError(
        f"{path} contains no state dict, and loading anything else could run code: save "
        "`module.state_dict()`, or pass the module itself to `load_model` or `Client.add_model`"
    )


def write_checkpoint(source: Path, destination: Path, state: Mapping[str, Tensor]) -> None:
    """Copy `source` with the values of `state`, whose keys are as `read_checkpoint` returns them.

    Its format, key prefixes and other entries are kept. If a shape differs, only the state dict is.
    """

    def add_prefixes(original: Mapping[str, Any]) -> dict[str, Tensor]:
        keys = strip_key_prefixes(original)
        return {
            full_key: state[key].contiguous().clone() for full_key, key in zip(original, keys, strict=True)
        }

    def update_records(contents: object) -> None:
        [records] = _find_state_dicts(contents).values()
        for key, value in add_prefixes(records).items():
            records[key].load().copy_(value)

    if source.suffix.lower() == ".safetensors":
        with safetensors.safe_open(source, "pt") as file:
            metadata = file.metadata()
        safetensors.torch.save_file(add_prefixes(safetensors.torch.load_file(source)), destination, metadata)
    elif all(value.shape == state[key].shape for key, value in read_checkpoint(source).items()):
        rewrite_torch_file(source, destination, update_records)
    else:
        [records] = _find_state_dicts(read_torch_file(source)).values()
        torch.save(add_prefixes(records), destination)


def strip_key_prefixes(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop the prefixes that DataParallel, `torch.compile` and a `model` attribute put before every key."""
    for prefix in "module.", "_orig_mod.", "model.":
        if state and all(key.startswith(prefix) for key in state):
            return strip_key_prefixes({key.removeprefix(prefix): value for key, value in state.items()})
    return dict(state)


def _find_state_dicts(contents: object) -> dict[str, Any]:
    """Return the least deeply nested dicts of tensors, by their dotted paths."""
    level: dict[str, Any] = {"": contents}
    for _ in range(_MAX_NESTING_DEPTH):
        if states := {path: value for path, value in level.items() if _is_state_dict(value)}:
            return states
        level = {
            f"{path}.{key}".lstrip("."): child
            for path, value in level.items()
            if isinstance(value, Mapping)
            for key, child in value.items()
            if not any(word in str(key).lower() for word in _NON_WEIGHT_KEYS)
        }
    return {}


def _is_state_dict(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(key, str) and isinstance(record, TensorRecord) for key, record in value.items())
    )
