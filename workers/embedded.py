"""The embedded deployment: polling workers in child processes, one per GPU or one for the CPU."""

import logging
import threading
from contextlib import closing, suppress

from sqlalchemy.exc import DBAPIError

from pointproof.errors import PointproofError
from pointproof.settings import Settings
from pointproof.store import tasks
from pointproof.store.database import Database

from .process import WorkerProcess
from .startup import StartupReport
from .sweeper import start_sweeper

_RESTART_DELAY_SECONDS = 0.5

_logger = logging.getLogger(__name__)


class WorkerSupervisor:
    """Restarts a worker that crashes or freezes, and requeues its task. A startup error is not retried."""

    def __init__(self, settings: Settings, first_process: WorkerProcess) -> None:
        # A separate Database has its own write lock, which a request that waits for SQLite cannot hold.
        self._settings, self._database = settings, Database(settings)
        self._stop_event, self._startup_event = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        # Keyed by device.
        self._processes: dict[str | None, WorkerProcess] = {}
        self._threads: dict[str | None, threading.Thread] = {}
        self._startup_errors: dict[str | None, str] = {}
        with self._lock:
            self._start_thread(settings.device, first_process)
        start_sweeper(self._database, settings, self._stop_event, on_lease_expiry=self._kill_worker)

    def check_workers(self) -> None:
        """Wait until a worker is ready. Raises PointproofError with the cause if no device is usable."""
        self._startup_event.wait()
        with self._lock:
            if len(self._startup_errors) == len(self._threads):
                raise PointproofError(self._startup_errors[self._settings.device])

    def close(self) -> None:
        with self._lock:
            self._stop_event.set()
            for process in self._processes.values():
                process.kill()
        self._startup_event.set()
        for thread in self._threads.values():
            thread.join()

    def _start_thread(self, device: str | None, process: WorkerProcess) -> None:
        self._processes[device] = process
        self._threads[device] = threading.Thread(target=self._supervise_device, args=[device], daemon=True)
        self._threads[device].start()

    def _supervise_device(self, device: str | None) -> None:
        while True:
            with closing(self._processes[device]) as process:
                if report := process.start_polling(self._settings.model_copy(update={"device": device})):
                    self._handle_report(device, report)
                    if report.error:
                        return
                exit_code = process.wait()
            if crashed := not self._stop_event.is_set():
                _logger.warning("worker crashed", extra={"worker": process.name, "code": exit_code})
            with suppress(DBAPIError):  # the task is then requeued when its lease expires
                tasks.requeue_worker_tasks(self._database, process.name, crashed)
            self._stop_event.wait(_RESTART_DELAY_SECONDS)
            with self._lock:
                if self._stop_event.is_set():
                    return
                self._processes[device] = WorkerProcess()

    def _handle_report(self, device: str | None, report: StartupReport) -> None:
        with self._lock:
            if self._stop_event.is_set():
                return
            # Only children import torch, so the first one reports the GPU count. It takes cuda:0 itself.
            for gpu_index in range(1, report.gpu_count if device is None else 0):
                if (gpu_device := f"cuda:{gpu_index}") not in self._threads:
                    self._start_thread(gpu_device, WorkerProcess())
            if report.error:
                self._startup_errors[device] = report.error
                if len(self._startup_errors) < len(self._threads):
                    _logger.error("device skipped", extra={"cause": report.error})
                    return
            self._startup_event.set()

    def _kill_worker(self, worker_name: str) -> None:
        """Kill a frozen child, which may hold SQLite's only write lock."""
        with self._lock:
            for process in self._processes.values():
                if process.name == worker_name:
                    process.kill()
