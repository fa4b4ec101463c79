"""Options that several commands take, and how they become a spec."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pointproof.errors import InputError

Url = Annotated[
    str | None,
    Option(envvar="POINTPROOF_URL", help="A running service. Without one, the command starts its own."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
SpecFile = Annotated[
    Path | None, Option("--spec", help="A JSON or TOML spec. Other options override its fields.")
]
Up = Annotated[str | None, Option(help="The file's axes: `z`, `y`, or a signed order such as `x,z,-y`.")]
Seed = Annotated[int | None, Option(help="Seeds every random choice.")]
Target = Annotated[str | None, Option(help="The target class, or `random`.")]
Protocol = Annotated[
    str | None, Option(help="`strict`, or `paper` to skip renormalization as the papers do.")
]
TransferTo = Annotated[list[str] | None, Option(help="Also score the result with this model. Repeatable.")]
Defenses = Annotated[
    list[str] | None,
    Option(
        "--defense", help="Also score with this defense: `sor`, `sor:k=5`, or a chain `srs+sor`. Repeatable."
    ),
]


def build_spec(file: Path | None, defenses: list[str] | None, **fields: Any) -> dict[str, Any]:
    """Merge the options that were given into the document in `file`."""
    from pointproof.specs.files import read_document

    overrides = {
        key: value for key, value in (fields | {"defenses": defenses}).items() if value not in (None, [])
    }
    return (read_document(file) if file else {}) | overrides


def check_writable(*paths: Path | None) -> None:
    """Raise InputError for an output path that cannot be written, before the job starts."""
    for path in filter(None, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"cannot write a file at {path}")
