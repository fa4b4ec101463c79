"""Service-wide gauges for monitoring, computed from the stored jobs."""

from collections.abc import Iterator
from typing import override

from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from pointproof.store.database import Database
from pointproof.store.tables import BlobRow, JobRow, TaskRow

_COUNT = func.count()
# The last column of each query is the value, and the others are labels.
_GAUGES = {
    "queue_depth": ("Tasks that a worker could start now.", select(_COUNT).where(TaskRow.status == "queued")),
    "tasks_running": (
        "Tasks that are leased to a worker.",
        select(_COUNT).where(TaskRow.status == "running"),
    ),
    "tasks_done": (
        "Finished tasks.",
        select(JobRow.kind, _COUNT).join(TaskRow).where(TaskRow.status == "done").group_by(JobRow.kind),
    ),
    "task_seconds": (
        "The total duration of finished tasks.",
        select(JobRow.kind, func.sum(TaskRow.duration_seconds))
        .join(TaskRow)
        .where(TaskRow.status == "done")
        .group_by(JobRow.kind),
    ),
    "task_crashes": ("Worker crashes and hangs during tasks.", select(func.sum(TaskRow.crash_count))),
    "jobs": ("Stored jobs.", select(JobRow.kind, JobRow.status, _COUNT).group_by(JobRow.kind, JobRow.status)),
    "stored_bytes": ("The size of all shapes, clouds and weights.", select(func.sum(BlobRow.byte_count))),
}


class DatabaseCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    @override
    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._database.read() as session:
            for name, (description, query) in _GAUGES.items():
                rows = session.execute(query)
                gauge = GaugeMetricFamily(f"pointproof_{name}", description, labels=list(rows.keys())[:-1])
                for *label_values, value in rows:
                    gauge.add_metric(label_values, float(value or 0))
                yield gauge
