"""Indexing nested dataclasses and tuples in which every tensor has the batch as its first dimension."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor


def select_batch[T](value: T, indices: Tensor) -> T:
    """A copy of `value` that holds only the clouds at `indices`."""
    return map_tensors(lambda tensor: tensor.index_select(0, indices), value)


def assign_batch[T](destination: T, indices: Tensor, source: T) -> None:
    """The inverse of `select_batch`, in place."""
    for target, values in zip(iterate_tensors(destination), iterate_tensors(source), strict=True):
        target[indices] = values


def assign_where(destination: Tensor, mask: Tensor, source: Tensor) -> None:
    """Overwrite the clouds in `mask` (B,), in place and without a host synchronization."""
    torch.where(mask.view(-1, *[1] * (destination.dim() - 1)), source, destination, out=destination)


def map_tensors[T](function: Callable[[Tensor], Tensor], value: T) -> T:
    result: Any = value
    if isinstance(value, Tensor):
        result = function(value)
    elif isinstance(value, tuple):
        result = tuple(map_tensors(function, item) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        result = replace(
            value, **{f.name: map_tensors(function, getattr(value, f.name)) for f in fields(value)}
        )
    return result  # type: ignore[no-any-return]


def iterate_tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from iterate_tensors(item)
    elif is_dataclass(value):
        yield from iterate_tensors(tuple(getattr(value, field.name) for field in fields(value)))
