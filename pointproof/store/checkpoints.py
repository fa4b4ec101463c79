"""The latest checkpoint of each unfinished task."""

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from pointproof.store.database import build_upsert
from pointproof.store.tables import CheckpointRow, TaskRow

SAVED_PROGRESS = func.coalesce(
    select(CheckpointRow.progress).where(CheckpointRow.task_id == TaskRow.id).scalar_subquery(), 0
)
"""What remains of a task's progress when it is interrupted."""


def save_checkpoint(session: Session, task_id: int, profile: str, progress: float, data: bytes) -> None:
    statement = build_upsert(session, CheckpointRow).values(
        task_id=task_id, profile=profile, progress=progress, data=data
    )
    new_values = {name: statement.excluded[name] for name in ("profile", "progress", "data")}
    session.execute(statement.on_conflict_do_update(index_elements=["task_id"], set_=new_values))


def find_checkpoint(session: Session, task_id: int, profile: str) -> CheckpointRow | None:
    """Return None for another profile's checkpoint too, whose results would be those of neither worker."""
    return session.scalar(select(CheckpointRow).filter_by(task_id=task_id, profile=profile))


def delete_checkpoint(session: Session, task_id: int) -> None:
    session.execute(delete(CheckpointRow).filter_by(task_id=task_id))
