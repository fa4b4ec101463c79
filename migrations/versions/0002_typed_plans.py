"""Give each kind of job its own plan type.

Format 1 stored the same 22 fields in `jobs.plan` for every kind. The JSON in `tasks.step` is unchanged.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_BATCH_SIZE = 50
_EVALUATION_FIELDS = ("runs", "models", "defenses", "up", "seed", "target", "protocol", "input_sha256")
_jobs = sa.table("jobs", sa.column("number", sa.BigInteger), sa.column("kind"), sa.column("plan", sa.JSON))


def upgrade() -> None:
    connection, last_number = op.get_bind(), -1
    batch_query = sa.select(_jobs).order_by(_jobs.c.number).limit(_BATCH_SIZE)
    while rows := connection.execute(batch_query.where(_jobs.c.number > last_number)).all():
        connection.execute(
            sa.update(_jobs).where(_jobs.c.number == sa.bindparam("job_number")),
            [{"job_number": row.number, "plan": _convert_plan(row.kind, row.plan)} for row in rows],
        )
        last_number = rows[-1].number


def _convert_plan(kind: str, plan: dict[str, Any]) -> dict[str, Any]:
    if kind in ("model", "dataset"):
        return {"kind": kind, "input_sha256": plan["input_sha256"]}
    model_versions = plan.pop("pins")
    fields = plan if kind == "audit" else {name: plan[name] for name in _EVALUATION_FIELDS}
    return {"kind": kind, "model_versions": model_versions, **fields}
