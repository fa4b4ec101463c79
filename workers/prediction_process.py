"""A second process for predictions, for when a worker is in a task that does not yield in time."""

import logging
import time
from collections.abc import Callable

from pointproof.settings import Settings
from pointproof.store import scheduler, tasks
from pointproof.store.database import Database

from .process import WorkerProcess

# How long past the end of a time slice a task may keep a prediction waiting.
_GRACE_SECONDS = 1

_logger = logging.getLogger(__name__)


class PredictionProcessMonitor:
    """Starts the process on demand. It exits with this one, or when it has been idle for some minutes.

    A thread would not do: it would share torch's random generators with the attack, and change its result.
    """

    def __init__(
        self, settings: Settings, database: Database, get_turn_start: Callable[[], float | None]
    ) -> None:
        self._settings, self._database, self._get_turn_start = settings, database, get_turn_start
        self._process: WorkerProcess | None = None
        self._failed_turn_start: float | None = None

    def check_process(self) -> None:
        if self._process:
            self._supervise_process(self._process)
        elif (turn_start := self._get_turn_start()) not in (None, self._failed_turn_start):
            assert turn_start is not None
            if time.monotonic() - turn_start > self._settings.slice_seconds + _GRACE_SECONDS:
                with self._database.read() as session:
                    is_needed = scheduler.has_queued_prediction(session, self._settings.slice_seconds)
                if is_needed:
                    self._start_process(turn_start)

    def _start_process(self, turn_start: float) -> None:
        self._process = WorkerProcess(predictions_only=True)
        _logger.info("prediction process started", extra={"worker": self._process.name})
        if (report := self._process.start_polling(self._settings)) is None or report.error:
            # There may be no memory for a second process, so it is not retried during this turn.
            self._failed_turn_start = turn_start
            _logger.warning(
                "prediction process failed", extra={"cause": report.error if report else "killed"}
            )

    def _supervise_process(self, process: WorkerProcess) -> None:
        def kill_if_frozen(worker_name: str) -> None:
            if worker_name == process.name:
                process.kill()

        tasks.requeue_expired_tasks(self._database, kill_if_frozen)
        if process.has_exited():
            process.close()
            self._process = None
            tasks.requeue_worker_tasks(self._database, process.name, crashed=True)
