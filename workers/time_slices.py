"""Run an attack in time slices. Each ends with a checkpoint, and the task yields if another job is next."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from pointproof.attacks.journal import Journal
from pointproof.store import checkpoints, scheduler, tasks
from pointproof.store.database import Database
from pointproof.store.workers import WorkerInfo

from .heartbeat import LeaseHeartbeat

# These bound the overhead of saving to 5%, and that of replaying the journal after a yield to 20%.
_SLICE_PER_SAVE_SECOND, _TURN_PER_REPLAY_SECOND = 20, 4
_MAX_TURN_SECONDS = 60

_logger = logging.getLogger(__name__)


class TaskYielded(BaseException):
    """The task was checkpointed and requeued. An `except Exception` in an attack must not catch this."""


class TimeSlicer:
    """The `CheckpointPolicy` of one turn, which lasts from a task's claim until it ends or yields."""

    def __init__(
        self,
        database: Database,
        worker: WorkerInfo,
        claim: tasks.Claim,
        heartbeat: LeaseHeartbeat,
        slice_seconds: float,
    ) -> None:
        self._database, self._worker, self._claim, self._heartbeat = database, worker, claim, heartbeat
        self._slice_seconds = slice_seconds
        self._start_time = self._last_save_time = time.monotonic()
        self._next_save_time: float | None = None
        self._earliest_yield_time = 0.0
        self.loading_seconds = 0.0

    @property
    def unsaved_seconds(self) -> float:
        return time.monotonic() - self._last_save_time

    @contextmanager
    def measure_loading(self) -> Iterator[None]:
        """The block loads a model, which the next turn will find in the cache."""
        start_time = time.monotonic()
        yield
        self.loading_seconds += time.monotonic() - start_time

    def load_journal(self) -> Journal:
        with self._database.read() as session:
            checkpoint = checkpoints.find_checkpoint(session, self._claim.task_id, self._worker.profile)
        self._heartbeat.reset_progress(checkpoint.progress if checkpoint else 0)
        return Journal(self, checkpoint.data if checkpoint else None)

    def is_checkpoint_due(self) -> bool:
        now = time.monotonic()
        if self._next_save_time is None:  # the replay has ended
            replay_seconds = now - self._start_time - self.loading_seconds
            self._earliest_yield_time = now + min(_TURN_PER_REPLAY_SECOND * replay_seconds, _MAX_TURN_SECONDS)
            self._next_save_time = now + self._slice_seconds
        return now > self._next_save_time

    def save_checkpoint(self, checkpoint: bytes) -> None:
        start_time, claim, must_yield = time.monotonic(), self._claim, False
        cpu_start_time = time.thread_time()
        try:
            with self._database.write() as session:
                job = tasks.lock_job_if_leased(session, claim)
                progress = self._heartbeat.progress
                checkpoints.save_checkpoint(
                    session, claim.task_id, self._worker.profile, progress, checkpoint
                )
                task = tasks.record_work(session, job, claim, self.unsaved_seconds)
                task.progress = progress
                is_yield_allowed = start_time >= self._earliest_yield_time
                if is_yield_allowed and scheduler.is_other_job_next(session, self._worker, task):
                    task.estimated_seconds = self._heartbeat.estimate_task_seconds() or task.estimated_seconds
                    tasks.requeue_task(session, claim.task_id)
                    must_yield = True
            self._last_save_time = time.monotonic()
        except DBAPIError as error:  # the attack itself does not need the database
            _logger.warning("checkpoint failed", extra={"job": claim.job_id, "cause": str(error.orig)})
        else:
            if must_yield:
                raise TaskYielded
        # Processor time, since a wait for a lock says nothing about the next save.
        save_seconds = time.thread_time() - cpu_start_time
        self._next_save_time = time.monotonic() + max(
            self._slice_seconds, _SLICE_PER_SAVE_SECOND * save_seconds
        )
