"""Reading specs, suites and baselines from TOML and JSON files."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from pointproof.errors import InputError
from pointproof.specs.audits import Baseline


def is_document_path(value: object) -> bool:
    """Return True if `value` is the path of a TOML or JSON file, as opposed to the name of a built-in."""
    return isinstance(value, os.PathLike) or (
        isinstance(value, str) and value.lower().endswith((".toml", ".json"))
    )


def read_document(path: str | Path) -> dict[str, Any]:
    """Parse a file as TOML if its suffix is `.toml` in any case, and otherwise as JSON."""
    try:
        content = Path(path).read_bytes()
        is_toml = Path(path).suffix.lower() == ".toml"
        document = tomllib.loads(content.decode("utf-8-sig")) if is_toml else json.loads(content)
    except FileNotFoundError:
        raise InputError(f"there is no such file: {path}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must contain an object with named fields")
    return document


def load_audit_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with `suite` and `baseline` read from their files, where they are paths."""
    options = dict(options)
    if is_document_path(options.get("suite")):
        options["suite"] = read_document(options["suite"])
    baseline = options.get("baseline")
    if isinstance(baseline, str | os.PathLike):
        baseline = read_document(Path(baseline))
    if baseline is not None:
        document = to_jsonable_python(baseline)
        try:
            options["baseline"] = Baseline.model_validate(document.get("result", document))
        except ValidationError:
            raise InputError(
                "`baseline` must be a finished audit, as `pointproof audit --json` prints it"
            ) from None
    return options
