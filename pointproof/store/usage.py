"""Each owner's stored bytes, and the quota on them."""

import time
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pointproof.errors import LimitError, NotFoundError
from pointproof.specs.status import Usage
from pointproof.store.tables import BlobReferenceRow, BlobRow, CheckpointRow, JobRow, OwnerRow, TaskRow

# A measurement reads all of an owner's references, so it is reused for this multiple of its duration.
_REUSE_FACTOR = 20


def measure_usage(session: Session, owner: str, default_quota_bytes: int | None) -> Usage:
    """Count each blob once, however many of the owner's jobs reference it."""
    digests = select(BlobReferenceRow.digest).join(JobRow).where(JobRow.owner == owner)
    blob_query = select(func.sum(BlobRow.byte_count)).where(BlobRow.digest.in_(digests))
    checkpoint_query = select(func.sum(func.length(CheckpointRow.data))).select_from(CheckpointRow)
    checkpoint_query = checkpoint_query.join(TaskRow).join(JobRow).where(JobRow.owner == owner)
    return Usage(
        owner=owner,
        stored_bytes=int(session.scalar(blob_query) or 0) + (session.scalar(checkpoint_query) or 0),
        quota_bytes=_get_quota(session, owner, default_quota_bytes),
    )


def list_usage(session: Session, default_quota_bytes: int | None) -> list[Usage]:
    owners = session.scalars(select(OwnerRow.name).order_by(OwnerRow.name)).all()
    return [measure_usage(session, owner, default_quota_bytes) for owner in owners]


def set_quota(session: Session, owner: str, quota_bytes: int | None) -> None:
    """None restores the default quota."""
    if (row := session.get(OwnerRow, owner)) is None:
        raise NotFoundError(f"there is no owner called {owner!r}: `pointproof keys create` adds one")
    row.quota_bytes = quota_bytes


def _get_quota(session: Session, owner: str, default_quota_bytes: int | None) -> int | None:
    quota_bytes = session.scalar(select(OwnerRow.quota_bytes).filter_by(name=owner))
    return default_quota_bytes if quota_bytes is None else quota_bytes


@dataclass
class _Measurement:
    stored_bytes: int
    expiry_time: float


class QuotaChecker:
    def __init__(self, default_quota_bytes: int | None) -> None:
        self._default_quota_bytes = default_quota_bytes
        self._measurements: dict[str, _Measurement] = {}

    def check_quota(
        self, session: Session, owner: str, added_bytes: int = 0, released_bytes: int = 0
    ) -> None:
        """Raise LimitError if, by a fresh measurement, storing `added_bytes` would exceed the quota.

        `released_bytes` of what is stored, such as an archive that is being unpacked, do not count.
        """
        if (quota_bytes := _get_quota(session, owner, self._default_quota_bytes)) is None:
            return
        max_bytes = quota_bytes + released_bytes
        cached, start_time = self._measurements.get(owner), time.monotonic()
        if cached and start_time < cached.expiry_time and cached.stored_bytes + added_bytes <= max_bytes:
            cached.stored_bytes += added_bytes
            return
        stored_bytes = measure_usage(session, owner, self._default_quota_bytes).stored_bytes
        if stored_bytes + added_bytes > max_bytes:
            request = f", and this needs {added_bytes:,} more" if added_bytes else ""
            raise LimitError(
                f"your storage quota is {quota_bytes:,} bytes. You store {stored_bytes:,}{request}: "
                "delete jobs, or ask the operator to raise it with `pointproof quota`"
            )
        expiry_time = start_time + _REUSE_FACTOR * (time.monotonic() - start_time)
        self._measurements[owner] = _Measurement(stored_bytes + added_bytes, expiry_time)
