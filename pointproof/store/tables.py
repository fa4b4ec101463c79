"""The schema. A change to a stored name or type needs a migration; a test compares the two."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from pointproof.specs.status import JobKind, Status

SCHEMA_REVISION = "0003"
"""The latest migration."""

# SQLite auto-increments only a key of type INTEGER, which is 64 bits wide there.
_BIG_INTEGER = BigInteger().with_variant(Integer(), "sqlite")


def get_utc_now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """Returns UTC. SQLite drops the time zone, and Postgres converts to the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: _BIG_INTEGER,
        float: Double(),
        datetime: UtcDateTime(),
        dict[str, Any]: JSON(none_as_null=True),
        list[str]: JSON(),
        JobKind: String(),
        Status: String(),
    }


def _build_parent_key(parent_column: str, primary_key: bool = False) -> Any:
    return mapped_column(ForeignKey(parent_column, ondelete="CASCADE"), primary_key=primary_key)


class OwnerRow(Base):
    __tablename__ = "owners"

    name: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    virtual_time: Mapped[datetime | None]
    """The scheduler's clock of the work done for this owner."""
    quota_bytes: Mapped[int | None]
    """Overrides the default quota."""


class KeyRow(Base):
    __tablename__ = "api_keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    owner: Mapped[str] = mapped_column(ForeignKey("owners.name"))
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    revoked_at: Mapped[datetime | None]


class BlobRow(Base):
    __tablename__ = "blobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    byte_count: Mapped[int] = mapped_column("size")
    free_after: Mapped[datetime | None] = mapped_column(index=True)
    """The time after which it is garbage-collected, unless a job references it."""


class ChunkRow(Base):
    __tablename__ = "blob_chunks"

    digest: Mapped[str] = _build_parent_key("blobs.digest", primary_key=True)
    chunk_index: Mapped[int] = mapped_column("number", primary_key=True)
    data: Mapped[bytes]


class JobRow(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "owner", "kind", "number"),
        Index(None, "owner", "status", "kind", "number"),
        Index(None, "ended_at"),
        Index(None, "status"),
        UniqueConstraint("owner", "idempotency_key"),
    )

    sequence_number: Mapped[int] = mapped_column("number", primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    owner: Mapped[str] = mapped_column(ForeignKey("owners.name"))
    kind: Mapped[JobKind]
    status: Mapped[Status] = mapped_column(default="queued")
    idempotency_key: Mapped[str | None]
    request_sha256: Mapped[str]
    filename: Mapped[str | None]
    spec: Mapped[dict[str, Any]]
    plan: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    result: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    error: Mapped[str | None]
    warnings: Mapped[list[str]] = mapped_column(default=list)
    verdict: Mapped[str | None]
    """The outcome in `result`, so that a list need not load the results."""
    virtual_time: Mapped[datetime | None]
    """The scheduler's clock of the work done for this job."""
    device_type: Mapped[str | None]
    """That of the first worker to take a task. An audit's tasks are sized for it, and stay on it."""
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]


class BlobReferenceRow(Base):
    """A job's reference to a blob. A blob without references is garbage-collected."""

    __tablename__ = "holdings"

    job_id: Mapped[str] = _build_parent_key("jobs.id", primary_key=True)
    digest: Mapped[str] = mapped_column(ForeignKey("blobs.digest"), primary_key=True, index=True)


class TaskRow(Base):
    __tablename__ = "tasks"
    __table_args__ = (Index(None, "status"), Index(None, "job_id", "status", "stage", "id"))

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = _build_parent_key("jobs.id")
    status: Mapped[str]
    """`waiting` for its stage or for a resume, then `queued`, `running` and `done`."""
    stage: Mapped[int]
    run_index: Mapped[int | None]
    """Null for an audit's check and summary."""
    spec: Mapped[dict[str, Any]] = mapped_column("step")
    cost: Mapped[float]
    progress: Mapped[float] = mapped_column(default=0)
    lease_token: Mapped[str | None] = mapped_column("lease")
    """The fencing token: new at each claim, and a condition of the worker's every write."""
    leased_until: Mapped[datetime | None]
    worker_name: Mapped[str | None] = mapped_column("worker")
    crash_count: Mapped[int] = mapped_column("crashes", default=0)
    consecutive_crash_count: Mapped[int] = mapped_column(server_default="0")
    """Crashes since its last checkpoint."""
    max_batch_size: Mapped[int | None]
    """Set after repeated crashes, which are most likely the kernel's out-of-memory killer."""
    duration_seconds: Mapped[float | None] = mapped_column("seconds")
    """The workers' time so far, without what an interruption lost."""
    estimated_seconds: Mapped[float | None]
    """The whole task's duration at its measured speed, without loading models."""


class CheckpointRow(Base):
    __tablename__ = "checkpoints"

    task_id: Mapped[int] = _build_parent_key("tasks.id", primary_key=True)
    profile: Mapped[str]
    progress: Mapped[float]
    data: Mapped[bytes]
    """An attack's journal, as safetensors."""


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    device_type: Mapped[str]
    profile: Mapped[str]
    alive_until: Mapped[datetime]


class VersionRow(Base):
    """A version of a model or data set. The row outlives its job, so that no version is reused."""

    __tablename__ = "versions"

    owner: Mapped[str] = mapped_column(ForeignKey("owners.name"), primary_key=True)
    kind: Mapped[JobKind] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column("number", primary_key=True)
    job_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id", ondelete="SET NULL"), unique=True)


class ShapeRow(Base):
    """An entry of a data set, or an input of a job."""

    __tablename__ = "shapes"

    job_id: Mapped[str] = _build_parent_key("jobs.id", primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    label: Mapped[str | None]
    split: Mapped[str | None]
    digest: Mapped[str | None]
    error: Mapped[str | None]
    adversarial_digest: Mapped[str | None]
    vertex_count: Mapped[int | None]
    face_count: Mapped[int | None]
    frame_count: Mapped[int | None]


class CloudRow(Base):
    """The sample and clouds that one run generated from one shape."""

    __tablename__ = "clouds"

    job_id: Mapped[str] = _build_parent_key("jobs.id", primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    run: Mapped[int] = mapped_column(primary_key=True)
    sample: Mapped[dict[str, Any]]
    clean_digest: Mapped[str | None]
    adversarial_digest: Mapped[str | None]


class ScoreRow(Base):
    """One model's evaluation of one cloud, with one defense or none."""

    __tablename__ = "scores"

    job_id: Mapped[str] = _build_parent_key("jobs.id", primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    run: Mapped[int] = mapped_column(primary_key=True)
    evaluation_index: Mapped[int] = mapped_column("number", primary_key=True)
    model: Mapped[str]
    defense: Mapped[str | None]
    success: Mapped[bool | None]
    evaluation: Mapped[dict[str, Any]]
