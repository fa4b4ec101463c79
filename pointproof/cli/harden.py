"""`pointproof harden`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pointproof.cli import options
from pointproof.cli.terminal import (
    connect_to_service,
    format_rate,
    print_table,
    show_progress_bar,
    stderr_console,
    stdout_console,
)

if TYPE_CHECKING:
    from pointproof.specs.hardening import HardeningResult, HardeningScores
    from pointproof.specs.results import Rate


def harden(
    model: Annotated[
        str, Argument(help="A checkpoint, an ONNX file, a model directory, or a zoo or added model's name.")
    ],
    data: Annotated[
        Path, Option(exists=True, help="A labeled data set. Its test and val splits are not trained on.")
    ],
    recipe: Annotated[
        str,
        Option(help="`mixing`, `adversarial`, `both`, `smooth-l2`, `partition`, `plain`, or a TOML file."),
    ] = "mixing",
    output_directory: Annotated[
        Path | None, Option("--output", "-o", help="By default `MODEL-hardened`. Run again to resume.")
    ] = None,
    test: Annotated[Path | None, Option(exists=True, help="The report's shapes. Never trained on.")] = None,
    attack: Annotated[
        str | None, Option(help="The attack to train against: `pgd:epsilon=0.02,steps=5`, `drop`, ...")
    ] = None,
    defense: Annotated[
        str | None, Option(help="The voting defense to train for: `smooth-l2:sigma=0.2`, ...")
    ] = None,
    epochs: Annotated[int | None, Option(help="By default 5, or enough for 1,000 steps, up to 100.")] = None,
    batch_size: Annotated[int | None, Option(help="Shapes in each step.")] = None,
    learning_rate: Annotated[
        float | None, Option(help="The peak rate, as a fraction of each weight tensor's RMS.")
    ] = None,
    new_classes: Annotated[
        bool, Option("--new-classes", help="Replace the output layer by one for the data set's classes.")
    ] = False,
    name: Annotated[str | None, Option(help="The hardened model's name.")] = None,
    classes: Annotated[
        str | None, Option(help="For a checkpoint or an ONNX file, in output order, as for `models add`.")
    ] = None,
    model_up: Annotated[str | None, Option(help="The axes that the model was trained in.")] = None,
    card: Annotated[Path | None, Option(help="A JSON or TOML file with fields of the model's card.")] = None,
    up: options.Up = None,
    gate: Annotated[
        str | None, Option(help="The report's budget. By default the attack's, or `linf:0.01`.")
    ] = None,
    limit: Annotated[int, Option(help="How many shapes the report samples.")] = 200,
    check_accuracy: Annotated[
        bool, Option(help="Stop before training if other axes score far better.")
    ] = True,
    seed: options.Seed = None,
    threads: Annotated[int | None, Option(min=1, help="CPU threads. By default, one for each core.")] = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Fine-tune a classifier against corruptions or attacks, and report on it before and after."""
    from pointproof.library.harden import harden as harden_model
    from pointproof.runtime import configure_process

    configure_process(threads)
    stem = Path(model).stem if Path(model).is_file() else Path(model).resolve().name.partition("@")[0]
    output_directory = output_directory or Path(f"{stem}-hardened")
    with _resolve_model(model, url) as source, show_progress_bar("Hardening") as report_progress:
        hardened = harden_model(
            source,
            data,
            recipe=recipe,
            output_directory=output_directory,
            test=test,
            card=options.build_spec(card, None, classes=classes, up=model_up),
            name=name,
            new_classes=new_classes,
            up=up,
            gate=gate,
            limit=limit,
            check_accuracy=check_accuracy,
            on_progress=report_progress,
            log=lambda line: stderr_console.print(line, soft_wrap=True),
            adversary=attack,
            defense=defense,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            seed=seed,
        )
    if json:
        print(hardened.result.model_dump_json(indent=1))
        return
    _print_result(hardened.result)
    stdout_console.print(
        f"Weights: {hardened.weights_path}\nReport: {output_directory / 'report.html'}\n"
        f"Add the model with: pointproof models add {output_directory}",
        soft_wrap=True,
    )


@contextmanager
def _resolve_model(model: str, url: str | None) -> Iterator[str | Path]:
    """Yield a path or a zoo model's name. An added model is downloaded from the service."""
    import re

    from pointproof import zoo
    from pointproof.specs.base import REFERENCE

    if (
        Path(model).exists()
        or not re.fullmatch(REFERENCE, model)
        or (not url and model in zoo.list_zoo_cards())
    ):
        yield model
        return
    with tempfile.TemporaryDirectory() as directory:
        with connect_to_service(url) as client:
            client.download_model(model, directory)
        yield Path(directory)


def _print_result(result: HardeningResult) -> None:
    def format_column(scores: HardeningScores) -> list[str | None]:
        mce = (
            scores.mce_interval and f"{scores.mce:.2f} ({'–'.join(f'{x:.2f}' for x in scores.mce_interval)})"
        )
        return [_format_rate(scores.clean_accuracy), mce, _format_rate(scores.robust_accuracy)]

    labels = "Clean accuracy", "mCE (lower is better)", f"Robust accuracy under auto, {result.budget}"
    print_table(
        ["", "Before", "After"],
        zip(labels, format_column(result.before), format_column(result.after), strict=True),
        f"On {result.after.clean_accuracy.of:,} {result.split} shapes, with 95% intervals",
    )
    for note in result.notes:
        stdout_console.print(note, style="yellow", soft_wrap=True)


def _format_rate(rate: Rate | None) -> str | None:
    return format_rate(rate.rate, rate.interval) if rate else None
