"""`pointproof train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pointproof.cli import options
from pointproof.cli.terminal import show_progress_bar, stderr_console, stdout_console
from pointproof.errors import InputError


def train(
    recipe: Annotated[str, Argument(help="A recipe's TOML file, or a zoo model's name to reuse its recipe.")],
    data: Annotated[
        Path, Option(exists=True, help="A labelled data set. A test split in it is not trained on.")
    ],
    output_directory: Annotated[
        Path, Option("--output", "-o", help="The directory for the card and weights. Run again to resume.")
    ],
    test: Annotated[Path | None, Option(exists=True, help="A test set, scored once at the end.")] = None,
    name: Annotated[str | None, Option(help="With a zoo recipe, by default the directory's name.")] = None,
    up: options.Up = None,
    threads: Annotated[int | None, Option(min=1, help="CPU threads. By default, one for each core.")] = None,
    json: options.Json = False,
) -> None:
    """Train a model on your own data, into a directory that `models add` takes."""
    from pointproof import zoo
    from pointproof.runtime import configure_process
    from pointproof.specs.files import is_document_path, read_document
    from pointproof.training import run

    if (output_directory / zoo.WEIGHTS_FILENAME).exists() and not (
        output_directory / run.CHECKPOINT
    ).exists():
        raise InputError(f"{output_directory} already contains a model: choose another `--output`")
    if Path(recipe).is_file() or is_document_path(recipe):
        document = read_document(recipe)
    else:
        document = read_document(zoo.get_zoo_recipe(recipe))
        # The zoo card's text and the initial weights belong to the zoo's data set.
        document["card"] |= {
            "name": output_directory.resolve().name,
            "description": "",
            "data": data.name,
            "terms": "",
        }
        document.pop("start_from", None)
    if name:
        document["card"] = document.get("card", {}) | {"name": name}
    configure_process(threads)
    with show_progress_bar("Training") as report_progress:
        card = run.train(
            document,
            data,
            output_directory,
            test,
            up,
            report_progress,
            lambda line: stderr_console.print(line, soft_wrap=True),
        )
    if json:
        print(card.model_dump_json(indent=1))
    else:
        stdout_console.print(
            f"{card.measured}\nAdd it with: pointproof models add {output_directory}", soft_wrap=True
        )
