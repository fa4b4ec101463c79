"""Fair scheduling, checkpoints, the worker registry, quotas, and the sizes of shapes.

The sizes of shapes that are already stored stay null: reading them would mean reading every blob.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIMESTAMP = sa.DateTime(timezone=True)
_NULLABLE_COLUMNS: dict[str, dict[str, sa.types.TypeEngine]] = {  # type: ignore[type-arg]
    "owners": {"virtual_time": _TIMESTAMP, "quota_bytes": _INTEGER},
    "jobs": {"virtual_time": _TIMESTAMP, "device_type": sa.String(), "verdict": sa.String()},
    "tasks": {"run_index": _INTEGER, "estimated_seconds": sa.Double(), "max_batch_size": _INTEGER},
    "shapes": {"vertex_count": _INTEGER, "face_count": _INTEGER, "frame_count": _INTEGER},
}


def upgrade() -> None:
    op.drop_index("ix_tasks_status_priority_id", "tasks")
    op.drop_index("ix_tasks_job_id_status_stage", "tasks")
    op.drop_column("tasks", "priority")
    op.drop_column("jobs", "resumed_from")
    for table, columns in _NULLABLE_COLUMNS.items():
        for name, column_type in columns.items():
            op.add_column(table, sa.Column(name, column_type))
    op.add_column("tasks", sa.Column("consecutive_crash_count", _INTEGER, nullable=False, server_default="0"))
    _fill_new_columns()
    op.create_index("ix_jobs_status", "jobs", ["status"])
    op.create_index("ix_tasks_status", "tasks", ["status"])
    op.create_index("ix_tasks_job_id_status_stage_id", "tasks", ["job_id", "status", "stage", "id"])
    op.create_table(
        "checkpoints",
        sa.Column("task_id", _INTEGER, sa.ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("profile", sa.String(), nullable=False),
        sa.Column("progress", sa.Double(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("device_type", sa.String(), nullable=False),
        sa.Column("profile", sa.String(), nullable=False),
        sa.Column("alive_until", _TIMESTAMP, nullable=False),
    )


def _fill_new_columns() -> None:
    jobs = sa.table("jobs", *map(sa.column, ("kind", "status", "verdict")), sa.column("result", sa.JSON))
    op.execute(
        jobs.update()
        .where(jobs.c.kind == "audit", jobs.c.status == "succeeded")
        .values(verdict=jobs.c.result["verdict", "outcome"].as_string())
    )
    tasks = sa.table(
        "tasks", *map(sa.column, ("run_index", "seconds", "estimated_seconds")), sa.column("step", sa.JSON)
    )
    op.execute(
        tasks.update()
        .where(tasks.c.step["action"].as_string().not_in(("check", "summarize")))
        .values(run_index=tasks.c.step["run"].as_integer(), estimated_seconds=tasks.c.seconds)
    )
