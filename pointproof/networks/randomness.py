"""Detects whether a network is stochastic, and seeds the generators of NumPy and Python for it."""

import inspect
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from pointproof.runtime import fork_seeded_rng

RandomSource = Literal["torch", "host", "private"]
"""Torch's global generators; those of NumPy and Python; or anything that Pointproof cannot seed."""

TRIAL_COUNT = 3
_GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState)


@contextmanager
def fork_host_rngs(seed: int) -> Iterator[None]:
    """Seed the global generators of NumPy and Python, and restore their states afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def detect_random_sources(
    compute_logits: Callable[[], Tensor], network: object, device: torch.device, tolerance: float
) -> set[RandomSource]:
    """Call `compute_logits` under several seeds, and return the sources of randomness that it uses.

    A draw counts even if it did not change the output, so an effect that is rare or small is detected.
    Without a draw from a known generator, the logits must differ by `tolerance`, relative to their size.
    """
    generators = _find_private_generators(network)
    initial_states, final_states, outputs = [], [], []
    for seed in range(TRIAL_COUNT):
        with fork_seeded_rng(seed, device), fork_host_rngs(seed):
            initial_states.append(_serialize_states(generators, device))
            outputs.append(compute_logits())
            final_states.append(_serialize_states(generators, device))

    sources: set[RandomSource] = set()
    for source in initial_states[0]:
        # One change may come from another thread. Equal final states mean that the network sets the seed.
        draw_count = sum(a[source] != b[source] for a, b in zip(initial_states, final_states, strict=True))
        if draw_count > 1 and len({states[source] for states in final_states}) > 1:
            sources.add(source)
    logits = torch.stack(outputs).nan_to_num(0, 0, 0)
    if not sources and (logits - logits[0]).abs().max() > tolerance * logits.abs().max():
        sources.add("private")
    return sources


def _serialize_states(generators: list[object], device: torch.device) -> dict[RandomSource, bytes]:
    torch_states = [torch.get_rng_state()]
    if device.type == "cuda":
        torch_states.append(torch.cuda.get_rng_state(device))
    return {
        "torch": torch.cat(torch_states).numpy().tobytes(),
        "host": pickle.dumps((np.random.get_state(), random.getstate())),
        "private": pickle.dumps(
            [rng.get_state().tolist() if isinstance(rng, torch.Generator) else rng for rng in generators]
        ),
    }


def _find_private_generators(network: object) -> list[object]:
    """Return the generators in the attributes of `network`'s modules, or in the variables that it uses."""
    generators: list[object] = []
    # A function such as `random.uniform` is a method of a global generator, which is not private.
    global_generators = (getattr(function, "__self__", None) for function in (random.random, np.random.rand))
    pending, visited = [network], set(map(id, global_generators))
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if isinstance(value, _GENERATOR_TYPES) or type(value) is random.Random:
            generators.append(value)
        elif isinstance(value, nn.Module):
            pending += [
                *vars(value).values(),
                *value.children(),
                inspect.getattr_static(value, "forward", None),
            ]
        elif inspect.ismethod(value):
            pending += [value.__self__, value.__func__]
        elif inspect.isfunction(value) and not (value.__module__ or "").startswith(("torch.", "pointproof.")):
            with suppress(ValueError):  # A closure's cell may be empty.
                variables = inspect.getclosurevars(value)
                pending += [*variables.nonlocals.values(), *variables.globals.values()]
        elif callable(value) and not isinstance(value, type):
            pending += getattr(value, "__dict__", {}).values()
    return generators
