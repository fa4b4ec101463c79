"""Renew a task's lease from a thread, and abort the task when the lease is lost."""

import logging
import os
import threading
import time
from collections import deque
from typing import Self

from sqlalchemy.exc import DBAPIError

from pointproof.store import tasks
from pointproof.store.database import Database

# A renewal also stores progress and detects a cancellation, so this is the latency of both.
_RENEWAL_INTERVAL_SECONDS = 0.5
# The speed is measured over the last 30 s.
_SPEED_SAMPLE_COUNT = 60

_logger = logging.getLogger(__name__)


class LeaseHeartbeat:
    def __init__(self, database: Database, claim: tasks.Claim, lease_seconds: float) -> None:
        self._database, self._claim, self._lease_seconds = database, claim, lease_seconds
        self._is_lost, self._stop_event = False, threading.Event()
        self.progress: float = claim.progress
        # Pairs of time and progress. The first follows the first step, so it excludes loading and compiling.
        self._speed_samples = deque[tuple[float, float]](maxlen=_SPEED_SAMPLE_COUNT)
        self._latest_sample: tuple[float, float] | None = None

    def __enter__(self) -> Self:
        threading.Thread(target=self._run_heartbeat, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()

    def reset_progress(self, fraction: float) -> None:
        self.progress = fraction

    def report_progress(self, fraction: float) -> None:
        """Record the task's completed fraction, which a replay cannot lower, and call `check_lease`."""
        if fraction > self.progress:
            self.progress, self._latest_sample = fraction, (time.monotonic(), fraction)
            samples = self._speed_samples
            if not samples or self._latest_sample[0] - samples[-1][0] >= _RENEWAL_INTERVAL_SECONDS:
                samples.append(self._latest_sample)
        self.check_lease()

    def check_lease(self) -> None:
        """Raise LeaseLostError if the task must stop."""
        if self._is_lost:
            raise tasks.LeaseLostError

    def estimate_task_seconds(self) -> float | None:
        """Return the whole task's duration at the speed of its recent steps, or None before the second."""
        if not self._speed_samples or self._latest_sample is None:
            return None
        (start_time, start_progress), (end_time, end_progress) = self._speed_samples[0], self._latest_sample
        return (
            (end_time - start_time) / (end_progress - start_progress)
            if end_progress > start_progress
            else None
        )

    def _run_heartbeat(self) -> None:
        log_fields = {"job": self._claim.job_id}
        while not self._is_lost and not self._stop_event.wait(_RENEWAL_INTERVAL_SECONDS):
            try:
                with self._database.write() as session:
                    self._is_lost = not tasks.renew_lease(
                        session, self._claim, self._lease_seconds, self.progress, self.estimate_task_seconds()
                    )
            except DBAPIError as error:
                _logger.warning("lease renewal failed", extra=log_fields | {"cause": str(error.orig)})
        # Code that never reports progress, such as a hung plug-in, can be stopped only by ending the process.
        if self._is_lost and not self._stop_event.wait(self._lease_seconds):
            _logger.error("task did not stop after losing its lease", extra=log_fields)
            os._exit(1)
