"""FastAPI dependencies: the service's resources, the request's owner, and common parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Header, Path, Request
from fastapi.security import HTTPBearer
from pydantic import BeforeValidator
from starlette.datastructures import UploadFile

from pointproof.settings import Settings
from pointproof.store.database import Database
from pointproof.store.usage import QuotaChecker

from .long_polling import JobCompletionWatcher

_MAX_SPEC_BYTES = 2**20


@dataclass(frozen=True)
class ServiceContext:
    settings: Settings
    database: Database
    completion_watcher: JobCompletionWatcher
    quota_checker: QuotaChecker
    notify_workers: Callable[[int], None]
    """Takes the number of newly queued tasks."""
    check_workers: Callable[[], None]
    """Raises PointproofError if the service's own workers cannot start."""


async def _get_service(request: Request) -> ServiceContext:
    return request.app.state.service  # type: ignore[no-any-return]


# The middleware has authenticated the request. HTTPBearer only adds the scheme to the OpenAPI document.
async def _get_owner(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> str:
    return request.state.owner  # type: ignore[no-any-return]


def _decode_file_part(part: Any) -> Any:
    return part.file.read(_MAX_SPEC_BYTES).decode("utf-8-sig") if isinstance(part, UploadFile) else part


ServiceDep = Annotated[ServiceContext, Depends(_get_service)]
Owner = Annotated[str, Depends(_get_owner)]
JobId = Annotated[str, Path(pattern=r"^[^\x00]*$")]
IdempotencyKey = Annotated[
    str | None,
    Header(max_length=200, description="A repeated POST with the same key returns the first job."),
]
FieldOrFile = BeforeValidator(_decode_file_part)
"""Accepts a JSON form field as a file part too: `curl -F spec=@spec.json`."""
