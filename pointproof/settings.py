"""The service's settings, from `POINTPROOF_*` environment variables."""

from pathlib import Path
from typing import Annotated, Self

from platformdirs import user_data_path
from pydantic import ByteSize, Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from pointproof.shapes.limits import Limits


class ServiceLimits(Limits):
    max_model_bytes: int = Field(default=2**29, gt=0, description="bytes for one model")
    max_json_bytes: int = Field(default=2**24, gt=0, description="bytes for a request without a file")
    max_task_passes: int = Field(default=2_000_000, gt=0, description="PointNet passes of work in one task")
    max_audit_tasks: int = Field(default=200_000, gt=0, description="tasks in an audit")
    max_queued_jobs: int = Field(default=2000, gt=0, description="unfinished jobs")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="POINTPROOF_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
    )

    home: Path = Field(default_factory=lambda: user_data_path("pointproof", appauthor=False))
    """The directory of the SQLite database. By default, the user's data directory."""
    database_url: str | None = Field(default=None, repr=False)
    """A Postgres URL, in place of SQLite."""
    broker_url: str | None = Field(default=None, repr=False)
    """A Redis URL. With it, Celery workers execute tasks; without it, `serve` starts its own workers."""
    api_key: str | None = Field(default=None, min_length=16, repr=False)
    """A key for the owner `local`, in addition to those from `pointproof keys`. Clients send it."""
    operator_key: str | None = Field(default=None, min_length=16, repr=False)
    """The key for `/metrics`, which accepts no owner's key. It gives no access to any owner's data."""
    threads: int | None = Field(default=None, ge=1)
    """CPU threads for each worker. By default, one for each core."""
    device: str | None = None
    """A worker's torch device, such as `cpu` or `cuda:1`. By default, CUDA if it is available."""
    warm_models: int = Field(default=12, ge=1)
    """How many models a worker keeps loaded."""
    lease_seconds: float = Field(default=30, gt=1)
    """How long a task stays leased without a heartbeat."""
    slice_seconds: float = Field(default=2, gt=0)
    """How long an attack runs before it saves a checkpoint, and yields if another job is next."""
    quota_bytes: Annotated[ByteSize, Field(lt=2**63)] | None = None
    """Each owner's storage quota, unless `pointproof quota` sets another. By default, there is none."""
    keep_days: float | None = Field(default=None, gt=0)
    """Delete attacks, predictions and audits this many days after they end. By default, never."""
    log_level: str = "INFO"
    limits: ServiceLimits = ServiceLimits()

    @model_validator(mode="after")
    def _require_shared_database(self) -> Self:
        if self.broker_url and not self.database_url:
            raise ValueError("POINTPROOF_BROKER_URL needs POINTPROOF_DATABASE_URL too")
        return self
