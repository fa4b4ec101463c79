"""The `pointproof` command. Each command imports what it needs as it runs, so that `--help` is instant."""

import sys
import traceback
from typing import Annotated

import typer

from pointproof.cli import audit, certify, harden, models, operate, shapes, train
from pointproof.cli.terminal import ERROR, install_signal_handlers, stderr_console
from pointproof.errors import PointproofError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for command in (
    shapes.demo,
    shapes.attack,
    shapes.predict,
    certify.certify,
    audit.audit,
    train.train,
    harden.harden,
    operate.serve,
    operate.worker,
    operate.quota,
):
    app.command()(command)
app.add_typer(models.app, name="models")
app.add_typer(operate.keys, name="keys")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("pointproof"))
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Find out how easily a 3D classifier is fooled."""


def main() -> None:
    install_signal_handlers()
    try:
        app()
    except Exception as error:  # never exit with 1, which a release gate reads as "the model failed"
        stderr_console.print(f"Error: {_format_error(error)}", style="red", soft_wrap=True)
        sys.exit(ERROR)


def _format_error(error: Exception) -> str:
    from pydantic import ValidationError
    from sqlalchemy.exc import OperationalError

    from pointproof.errors import format_validation_errors

    if isinstance(error, ValidationError):
        return f"{error.title}: {format_validation_errors(error.errors())}"
    if isinstance(error, OperationalError):
        return f"cannot use the database: {error.orig}"
    return str(error) if isinstance(error, PointproofError | OSError) else traceback.format_exc()
