"""The API's representation of a job."""

from datetime import datetime
from typing import Any, Literal

from pointproof.specs.audits import AuditResult
from pointproof.specs.results import AttackResult, DatasetResult, ModelResult, PredictionResult, Result

JobKind = Literal["attack", "prediction", "audit", "dataset", "model"]
Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
TERMINAL_STATUSES: tuple[Status, ...] = ("succeeded", "failed", "canceled")


class Job[T](Result):
    id: str
    kind: JobKind
    status: Status
    """An attack that ran and did not fool the model has `succeeded`, with `success: false`."""
    progress: float
    seconds_left: float | None
    """From the measured speed, at the current load. Null until the speed is measured."""
    waiting_for: str | None = None
    """What an unfinished job waits for, while no worker is executing it."""
    verdict: Literal["pass", "fail", "inconclusive"] | None = None
    """The outcome of a finished audit's verdict, if it has one."""
    filename: str | None
    spec: dict[str, Any]
    """The request, with every default filled in."""
    error: str | None
    warnings: list[str]
    result: T | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class Usage(Result):
    owner: str
    stored_bytes: int
    """The size of the owner's shapes, clouds, weights and checkpoints."""
    quota_bytes: int | None
    """Null if there is no quota."""


class Page[T](Result):
    items: list[T]
    next: int | None
    """Pass this as `cursor` for the next page. Null on the last."""


_RESULT_TYPES: dict[JobKind, type[Result]] = {
    "attack": AttackResult,
    "prediction": PredictionResult,
    "audit": AuditResult,
    "dataset": DatasetResult,
    "model": ModelResult,
}


def get_job_type(kind: JobKind) -> Any:
    return Job.__class_getitem__(_RESULT_TYPES[kind])
