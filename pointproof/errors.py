"""Errors whose messages are written for the user: they name the cause and the fix."""

from collections.abc import Iterable, Mapping
from typing import Any


class PointproofError(Exception):
    """Base of every error that Pointproof raises on purpose."""


class InputError(PointproofError, ValueError):
    """A file, spec or model that cannot be used as given."""


class LimitError(InputError):
    """Input past one of the stated limits."""


class NotFoundError(InputError):
    """Nothing of that name or id belongs to this owner."""


class ConflictError(PointproofError):
    """A request that the job's present state rules out."""


class BusyError(PointproofError):
    """Too many of this owner's jobs are waiting."""


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one line: each field, and what is wrong with it."""
    lines = []
    for error in errors:
        field = ".".join(str(part) for part in error["loc"] if part != "body")
        message = (
            "unknown field"
            if error["type"] == "extra_forbidden"
            else error["msg"].removeprefix("Value error, ")
        )
        lines.append(f"{field}: {message}" if field else message)
    return "; ".join(lines[:10])
