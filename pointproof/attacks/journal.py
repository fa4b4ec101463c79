"""Checkpoints for any attack that keeps its state in the arguments of `run_steps`.

The journal records how each call of `run_steps` changed its tensors and the random generators. To resume, the
attack function runs again from its start, and each call restores its record instead of repeating its steps.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import safetensors.torch
import torch
from torch import Tensor

from pointproof.attacks.batching import iterate_tensors
from pointproof.attacks.problem import Problem

MAX_JOURNAL_BYTES = 2**28

_current_journal: ContextVar["Journal | None"] = ContextVar("journal", default=None)


class CheckpointPolicy(Protocol):
    def is_checkpoint_due(self) -> bool:
        """Called before each step that is computed, and not for those that are restored."""

    def save_checkpoint(self, checkpoint: bytes) -> None:
        """Store the safetensors file. It may raise, to interrupt the attack."""


class Journal:
    """`records` maps each call's key to its tensors by name. They are on the CPU."""

    def __init__(self, policy: CheckpointPolicy, checkpoint: bytes | None = None) -> None:
        self.policy = policy
        self.records: dict[str, dict[str, Tensor]] = {}
        self._call_counts, self._byte_counts = Counter[str](), Counter[str]()
        for name, tensor in (safetensors.torch.load(checkpoint) if checkpoint else {}).items():
            key, _, field = name.partition("/")
            self.records.setdefault(key, {})[field] = tensor
            self._byte_counts[key] += tensor.nbytes

    @property
    def is_full(self) -> bool:
        return self._byte_counts.total() > MAX_JOURNAL_BYTES

    def create_key(self, signature: object) -> str:
        """Return a key that is unique among this run's calls, and equal for the same call in a replay."""
        digest = hashlib.sha256(repr(signature).encode()).hexdigest()[:16]
        self._call_counts[digest] += 1
        return f"{digest}.{self._call_counts[digest]}"

    def set_record(self, key: str, record: dict[str, Tensor]) -> None:
        self.records[key] = {
            field: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for field, tensor in record.items()
        }
        self._byte_counts[key] = sum(tensor.nbytes for tensor in record.values())

    def serialize(self) -> bytes:
        return safetensors.torch.save(
            {
                f"{key}/{field}": value
                for key, record in self.records.items()
                for field, value in record.items()
            }
        )


class JournalEntry:
    """One call of `run_steps`. `state` holds every tensor that its steps may change."""

    def __init__(self, journal: Journal, problem: Problem, step_count: int, state: object) -> None:
        self._journal, self._tensors = journal, [problem.max_gradient_norm, *iterate_tensors(state)]
        self._generators = [*problem.generators, torch.default_generator]
        if problem.clean.is_cuda:
            self._generators.append(torch.cuda.default_generators[problem.clean.device.index])
        # The seeds identify the batch, so a task whose batch was split differently restores nothing.
        self._key = journal.create_key(
            (
                step_count,
                [generator.initial_seed() for generator in problem.generators],
                problem.batch_indices.tolist(),
                [(tensor.shape, tensor.dtype) for tensor in self._tensors],
            )
        )
        self._initial_values = [value.detach().clone() for value in self._list_values()]

    @torch.no_grad()
    def restore_state(self) -> tuple[int, Tensor | None]:
        """Return the index of the next step, and the indices of the clouds that were being attacked."""
        if (record := self._journal.records.get(self._key)) is None:
            return 0, None
        targets: list[Tensor | torch.Generator] = [*self._tensors, *self._generators]
        for index, target in enumerate(targets):
            if (value := record.get(str(index))) is not None:
                target.copy_(value) if isinstance(target, Tensor) else target.set_state(value)
        indices = record.get("indices")
        return int(record["next_step"]), None if indices is None else indices.to(self._tensors[0].device)

    def record_state(self, next_step: int, indices: Tensor | None = None) -> None:
        # A replay recomputes the initial values, so constants such as a spectral basis are left out.
        pairs = enumerate(zip(self._list_values(), self._initial_values, strict=True))
        record = {str(index): value for index, (value, initial) in pairs if not torch.equal(value, initial)}
        record |= {"next_step": torch.tensor(next_step)} | ({} if indices is None else {"indices": indices})
        self._journal.set_record(self._key, record)

    def is_checkpoint_due(self) -> bool:
        return self._journal.policy.is_checkpoint_due()

    def save_checkpoint(self, next_step: int, indices: Tensor) -> None:
        self.record_state(next_step, indices)
        if not self._journal.is_full:
            self._journal.policy.save_checkpoint(self._journal.serialize())

    def _list_values(self) -> list[Tensor]:
        return [*self._tensors, *(generator.get_state() for generator in self._generators)]


@contextmanager
def use_journal(journal: Journal | None) -> Iterator[None]:
    """Record and restore the attacks that run in this block."""
    token = _current_journal.set(journal)
    try:
        yield
    finally:
        _current_journal.reset(token)


@contextmanager
def open_journal_entry(problem: Problem, step_count: int, state: object) -> Iterator[JournalEntry | None]:
    """Yield None if no journal is in use or it is full. A call within the block belongs to this entry."""
    journal = _current_journal.get()
    with use_journal(None):
        yield (
            None if journal is None or journal.is_full else JournalEntry(journal, problem, step_count, state)
        )
