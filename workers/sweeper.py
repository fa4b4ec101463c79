"""Periodic maintenance in background threads: expired leases, expired jobs and unreferenced blobs."""

import logging
import threading
from collections.abc import Callable

from sqlalchemy.exc import DBAPIError

from pointproof.settings import Settings
from pointproof.store import blobs, deletion, tasks
from pointproof.store.database import Database

_SWEEP_INTERVAL_SECONDS = 1

_logger = logging.getLogger(__name__)


def start_sweeper(
    database: Database,
    settings: Settings,
    stop_event: threading.Event,
    on_sweep: Callable[[], None] = lambda: None,
    on_lease_expiry: Callable[[str], None] = lambda worker_name: None,
) -> None:
    def requeue_expired_tasks() -> None:
        database.terminate_stalled_writers()
        tasks.requeue_expired_tasks(database, on_lease_expiry)
        tasks.unregister_expired_workers(database, on_lease_expiry)
        on_sweep()

    def delete_expired_data() -> None:
        database.allocate_reserve()
        if settings.keep_days:
            deletion.delete_expired_jobs(database, settings.keep_days)
        blobs.collect_garbage(database)

    # Separate threads, so that deleting gigabytes does not delay requeuing.
    for sweep in requeue_expired_tasks, delete_expired_data:
        start_periodic_thread(sweep, _SWEEP_INTERVAL_SECONDS, stop_event)


def start_periodic_thread(
    function: Callable[[], None], interval_seconds: float, stop_event: threading.Event | None = None
) -> None:
    """Call `function` at each interval, until `stop_event` is set or the process exits. Errors are logged."""
    event, name = stop_event or threading.Event(), function.__name__

    def run_periodically() -> None:
        while not event.wait(interval_seconds):
            try:
                function()
            except DBAPIError as error:
                _logger.warning("sweep failed", extra={"sweep": name, "cause": str(error.orig)})
            except Exception:
                _logger.exception("sweep failed", extra={"sweep": name})

    threading.Thread(target=run_periodically, name=name, daemon=True).start()
