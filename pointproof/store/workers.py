"""The registry of live workers, which tells the scheduler what devices there are."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from pointproof.store.database import build_upsert
from pointproof.store.tables import WorkerRow, get_utc_now


@dataclass(frozen=True)
class WorkerInfo:
    """Workers with the same `profile` compute the same bits, so they can resume each other's checkpoints."""

    name: str
    device_type: str = "cpu"
    profile: str = ""


def register_worker(session: Session, worker: WorkerInfo, lease_seconds: float) -> None:
    """Record that the worker is alive for the next `lease_seconds`."""
    values = asdict(worker) | {"alive_until": get_utc_now() + timedelta(seconds=lease_seconds)}
    statement = build_upsert(session, WorkerRow).values(values)
    session.execute(statement.on_conflict_do_update(index_elements=["name"], set_=values))


def unregister_workers(session: Session, condition: ColumnElement[bool]) -> None:
    names = select(WorkerRow.name).where(condition).with_for_update(skip_locked=True)
    session.execute(delete(WorkerRow).where(WorkerRow.name.in_(names)))


def list_live_workers(session: Session) -> Sequence[WorkerRow]:
    return session.scalars(select(WorkerRow).where(WorkerRow.alive_until >= get_utc_now())).all()
