"""Errors as RFC 9457 problem documents."""

import errno
import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException

from pointproof.errors import (
    BusyError,
    ConflictError,
    InputError,
    LimitError,
    NotFoundError,
    PointproofError,
    format_validation_errors,
)
from pointproof.store.database import is_disk_full_error

_MEDIA_TYPE = "application/problem+json"
# Subclasses come before their bases.
_STATUS_CODES = {
    LimitError: 413,
    NotFoundError: 404,
    InputError: 422,
    ConflictError: 409,
    BusyError: 429,
    PointproofError: 500,
}

_logger = logging.getLogger(__name__)


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The cause, and the fix."""


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status_range: {
        "description": "A problem document",
        "content": {_MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}},
    }
    for status_range in ("4XX", "5XX")
}


def build_error_response(error: Exception) -> JSONResponse:
    for error_type, status in _STATUS_CODES.items():
        if isinstance(error, error_type):
            return _build_problem_response(status, str(error))
    if isinstance(error, RequestValidationError):
        return _build_problem_response(422, format_validation_errors(error.errors()))
    if isinstance(error, HTTPException) and not isinstance(error.__cause__, OSError):
        return _build_problem_response(error.status_code, error.detail, dict(error.headers or {}))
    cause = error.__cause__ if isinstance(error, HTTPException) else error
    _logger.error("request failed", exc_info=cause)
    if getattr(cause, "errno", None) == errno.ENOSPC or (
        isinstance(cause, OperationalError) and is_disk_full_error(cause)
    ):
        return _build_problem_response(
            507, "the service's disk is full, and nothing was stored: delete jobs or free some space"
        )
    if isinstance(cause, OperationalError | PoolTimeoutError):
        return _build_problem_response(503, "the database is unreachable: try again shortly")
    return _build_problem_response(500, "an unexpected error occurred: see the service's log")


def add_exception_handlers(app: FastAPI) -> None:
    async def handle_exception(request: Request, error: Exception) -> JSONResponse:
        return build_error_response(error)

    # Starlette re-raises after the handler for Exception, so each expected type needs its own registration.
    for error_type in (
        PointproofError,
        RequestValidationError,
        HTTPException,
        OperationalError,
        PoolTimeoutError,
        OSError,
        Exception,
    ):
        app.add_exception_handler(error_type, handle_exception)


def _build_problem_response(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    # `detail` may quote the request, which may contain lone surrogates.
    problem = ProblemDetails(
        title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode()
    )
    retry_headers = {"Retry-After": "2"} if status in (429, 503) else {}
    return JSONResponse(problem.model_dump(), status, retry_headers | (headers or {}), _MEDIA_TYPE)
