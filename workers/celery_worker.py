"""The distributed deployment: a Celery worker whose only child executes one task per notification."""

import os
import signal
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from celery import signals
from celery.worker import state
from sqlalchemy.exc import DBAPIError

from pointproof.errors import PointproofError
from pointproof.logs import configure_logs
from pointproof.settings import Settings
from pointproof.store import broker, tasks
from pointproof.store.database import Database, open_database

from .startup import StartupReport, generate_worker_name
from .sweeper import start_sweeper

if TYPE_CHECKING:
    from .runner import Runner

_REPORT_PATH_VARIABLE = "_POINTPROOF_STARTUP_REPORT"
_STARTUP_TIMEOUT_SECONDS = 300

# Celery imports this module again in the child, so the two processes share state through the environment.
_settings = Settings()
_worker_name = os.environ.setdefault("_POINTPROOF_WORKER", generate_worker_name())
app = broker.create_celery_app(str(_settings.broker_url))
app.conf.imports = [__name__]


@cache
def _get_runner() -> Runner | None:
    from .runner import start_runner  # only the child imports torch

    with Path(os.environ[_REPORT_PATH_VARIABLE]).open("w", encoding="utf-8") as report_file:
        return start_runner(_settings, _worker_name, report_file)


@signals.worker_process_init.connect
def _initialize_child(**_: object) -> None:
    _get_runner()


@app.task(name=broker.NOTIFICATION_TASK_NAME)
def handle_notification() -> None:
    if (runner := _get_runner()) and runner.run_next_task():
        _notify_for_queued_tasks(runner.database, limit=2)


def _notify_for_queued_tasks(database: Database, limit: int) -> None:
    with suppress(DBAPIError), database.read() as session:
        if task_count := tasks.count_queued_tasks(session, limit):
            broker.notify_workers(app, task_count)


class _ChildMonitor:
    """The main process's handlers: it requeues the child's task, and exits if the child's device fails."""

    def __init__(self, database: Database, report_path: Path) -> None:
        self._database, self._report_path = database, report_path
        self.stop_event = threading.Event()
        self.error: str | None = None

    def wait_for_child(self, **_: object) -> None:
        """Block the event loop, so that `worker --check` gets no reply until the device is verified."""
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while not self.stop_event.is_set():
            if (report := self._read_report()) and not report.error:
                return
            if time.monotonic() > deadline:
                self.error = f"the worker's child process did not start within {_STARTUP_TIMEOUT_SECONDS} s"
            time.sleep(0.05)

    def on_sweep(self) -> None:
        report = self._read_report()
        self.error = self.error or (report.error if report else None)
        if self.error:
            os.kill(os.getpid(), signal.SIGTERM)
        elif not state.active_requests:
            # Replaces notifications that Redis lost. A busy worker sends none, so they cannot accumulate.
            _notify_for_queued_tasks(self._database, limit=1)

    def on_shutdown(self, **_: object) -> None:
        self.stop_event.set()
        threading.Thread(target=self._requeue_until_exit, daemon=True).start()

    def requeue_task(self, **_: object) -> None:
        with suppress(DBAPIError):
            tasks.requeue_worker_tasks(self._database, _worker_name, crashed=not self.stop_event.is_set())

    def _requeue_until_exit(self) -> None:
        while True:  # the child may be about to claim a task
            self.requeue_task()
            time.sleep(0.2)

    def _read_report(self) -> StartupReport | None:
        self._report_path.touch()  # a cleaner of the temporary directory may have deleted it
        text = self._report_path.read_text("utf-8")
        return StartupReport.model_validate_json(text) if text.endswith("\n") else None


def run_worker() -> None:
    """Run until terminated. Raises PointproofError with the cause if the device is unusable."""
    configure_logs(_settings.log_level)
    database = open_database(_settings)
    with tempfile.NamedTemporaryFile(prefix="pointproof-worker-") as report_file:
        os.environ[_REPORT_PATH_VARIABLE] = report_file.name
        monitor = _ChildMonitor(database, Path(report_file.name))
        signals.worker_ready.connect(monitor.wait_for_child)
        signals.worker_shutting_down.connect(monitor.on_shutdown)
        signals.task_failure.connect(monitor.requeue_task)
        signals.setup_logging.connect(lambda **_: None, weak=False)
        start_sweeper(database, _settings, monitor.stop_event, on_sweep=monitor.on_sweep)
        options = [
            f"--hostname={_worker_name}",
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        ]
        try:
            app.worker_main(["--quiet", "worker", *options])
        finally:
            if monitor.error:
                raise PointproofError(monitor.error)
