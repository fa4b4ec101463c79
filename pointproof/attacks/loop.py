"""The loop that every iterative attack shares."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_batch, select_batch
from pointproof.attacks.cuda_graph import GraphedStep, use_capture_stream
from pointproof.attacks.journal import JournalEntry, open_journal_entry
from pointproof.attacks.problem import Problem

# On a GPU, reading `is_finished` is a host synchronization, and a smaller batch needs a new graph.
_GPU_CHECK_INTERVAL = 8
_GPU_MAX_ACTIVE_FRACTION = 0.6
_GPU_MIN_COMPACTED_POINTS = 8192
# Further clouds wait, and replace finished ones, so that a graph's memory does not grow with the batch.
_GPU_MAX_ACTIVE_POINTS = 2**17


@dataclass(frozen=True)
class Iterate:
    """The state that every attack has. An attack's whole state is tensors that are updated in place.

    Attributes:
        delta: (B, N, 3).
        step_index: (B,), the number of steps taken.
        is_finished: (B,). A step must leave the result of a finished cloud unchanged.
    """

    delta: Tensor
    step_index: Tensor
    is_finished: Tensor

    @classmethod
    def create(cls, delta: Tensor) -> Self:
        step_index = delta.new_zeros(len(delta), dtype=torch.int64)
        return cls(delta.clone(), step_index, step_index.bool())

    def lookup(self, schedule: Tensor) -> Tensor:
        """`schedule` (steps,) → its value at the current step, as (B, 1, 1)."""
        return schedule[self.step_index].view(-1, 1, 1)


def run_steps[*S](
    problem: Problem,
    step: Callable[[Problem, Iterate, *S], None],
    step_count: int,
    iterate: Iterate,
    *state: *S,
) -> None:
    """Call `step(problem, iterate, *state)` up to `step_count` times, on the unfinished clouds.

    `step` must not synchronize with the host, and may reach per-cloud tensors only through its arguments. It
    may change nothing but those tensors and torch's generators, since a checkpoint restores only them.
    """
    device = problem.clean.device
    is_graphed = _uses_graphs(problem)
    check_interval = _GPU_CHECK_INTERVAL if is_graphed else 1
    max_active_count = _get_max_active_count(problem)
    remaining_steps = torch.full_like(iterate.step_index, step_count)

    def get_pending_steps() -> Tensor:
        return remaining_steps * ~iterate.is_finished

    def run_step(problem: Problem, iterate: Iterate, state: tuple[*S]) -> None:
        step(problem, iterate, *state)
        iterate.step_index.add_(1)

    def run_until_compaction(indices: Tensor, start: int, entry: JournalEntry | None) -> int:
        """Attack the clouds at `indices`, and return the number of batched steps taken so far."""
        active_steps = remaining_steps[indices]
        min_steps, max_steps = map(int, active_steps.aminmax())
        waiting_steps = int(get_pending_steps().index_fill(0, indices, 0).sum())
        estimated_total = start + max_steps + waiting_steps / len(indices)
        subproblem, active = select_batch((problem, (iterate, state)), indices)

        def write_back() -> None:
            assign_batch(
                (problem.max_gradient_norm, (iterate, state), remaining_steps),
                indices,
                (subproblem.max_gradient_norm, active, active_steps - (step_index - start)),
            )

        run = build_step_runner(partial(run_step, subproblem, *active), subproblem)
        step_index = start
        while step_index < start + min_steps:
            problem.report_progress(step_index / estimated_total)
            if entry and entry.is_checkpoint_due():
                write_back()
                entry.save_checkpoint(step_index, indices)
            run()
            step_index += 1
            if step_index % check_interval == 0 and _should_compact(active[0], is_graphed):
                break
        write_back()
        return step_index

    with (
        use_capture_stream(device) if is_graphed else nullcontext(),
        open_journal_entry(problem, step_count, (iterate, state, remaining_steps)) as entry,
    ):
        next_step, interrupted_indices = entry.restore_state() if entry else (0, None)
        if interrupted_indices is not None:  # on a GPU, they may include finished clouds
            next_step = run_until_compaction(interrupted_indices, next_step, entry)
        while len(indices := get_pending_steps().nonzero()[:max_active_count, 0]):
            next_step = run_until_compaction(indices, next_step, entry)
        if entry:
            entry.record_state(step_count)


def build_step_runner(step: Callable[[], None], problem: Problem) -> Callable[[], None]:
    return GraphedStep(step, problem.clean.device) if _uses_graphs(problem) else step


def _uses_graphs(problem: Problem) -> bool:
    return problem.clean.is_cuda and problem.is_capturable


def _get_max_active_count(problem: Problem) -> int:
    batch_size, point_count = problem.clean.shape[:2]
    return max(_GPU_MAX_ACTIVE_POINTS // point_count, 1) if _uses_graphs(problem) else batch_size


def _should_compact(iterate: Iterate, is_graphed: bool) -> bool:
    batch_size, point_count = iterate.delta.shape[:2]
    active_count = batch_size - int(iterate.is_finished.sum())
    if not is_graphed:
        return active_count < batch_size
    is_large = batch_size * point_count >= _GPU_MIN_COMPACTED_POINTS
    return active_count == 0 or (is_large and active_count <= _GPU_MAX_ACTIVE_FRACTION * batch_size)
