"""Detects the side effects of a forward pass that a trace does not record."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import starmap
from typing import Any

import numpy as np
from torch import nn

from pointproof.networks.rewriting.tracing import UntraceableError

_HOOK_ATTRIBUTES = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


def _list_containers(module: nn.Module) -> list[Any]:
    """Return the attribute dict of each submodule, and the lists and dicts among those attributes."""
    namespaces = [vars(part) for part in module.modules()]
    values = [value for namespace in namespaces for value in namespace.values()]
    return [*namespaces, *(value for value in values if isinstance(value, list | dict))]


def _list_item_ids(container: Any) -> list[int]:
    return list(map(id, container.values() if isinstance(container, dict) else container))


@contextmanager
def forbid_side_effects(module: nn.Module) -> Iterator[None]:
    """Raise UntraceableError if `module` has hooks, or the block assigns attributes, which are restored."""
    if any(getattr(part, name, None) for part in module.modules() for name in _HOOK_ATTRIBUTES):
        raise UntraceableError("it has hooks")
    copies = [(container, container.copy()) for container in _list_containers(module)]
    try:
        yield
    finally:
        changes = [pair for pair in copies if _list_item_ids(pair[0]) != _list_item_ids(pair[1])]
        for container, copy in changes:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(copy)
    if changes:
        raise UntraceableError("it assigns attributes in `forward`")


@contextmanager
def forbid_host_randomness() -> Iterator[None]:
    """Raise UntraceableError if the block draws from the global generators of Python or NumPy."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        is_numpy_unchanged = all(
            starmap(np.array_equal, zip(numpy_state, np.random.get_state(), strict=True))
        )
        if has_changed := random.getstate() != python_state or not is_numpy_unchanged:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
    if has_changed:
        raise UntraceableError("it draws random numbers from Python or NumPy")
