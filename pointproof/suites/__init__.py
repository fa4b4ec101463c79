"""The suites that ship with Pointproof, one TOML file each."""

import tomllib
from functools import cache
from importlib.resources import files

from pointproof.errors import InputError
from pointproof.specs.jobs import AuditOptions, Suite


@cache
def list_suites() -> dict[str, Suite]:
    paths = (path for path in files(__name__).iterdir() if path.name.endswith(".toml"))
    suites = (Suite.model_validate(tomllib.loads(path.read_text("utf-8"))) for path in paths)
    return {suite.name: suite for suite in sorted(suites, key=lambda suite: suite.name)}


def load_suite(name: str) -> Suite:
    if name not in list_suites():
        raise InputError(
            f"unknown suite {name!r}: choose from {', '.join(list_suites())}, or give a .toml or .json file"
        )
    return list_suites()[name]


def resolve_suite(options: AuditOptions) -> Suite | None:
    if not (options.suite or options.uses_default_suite):
        return None
    return options.suite if isinstance(options.suite, Suite) else load_suite(options.suite or "quick")
