"""`pointproof models`: list, add and delete models."""

import json as jsonlib
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from pointproof.cli import options
from pointproof.cli.terminal import (
    connect_to_service,
    format_percent,
    print_table,
    stderr_console,
    stdout_console,
)
from pointproof.errors import InputError

app = Typer()


@app.callback(invoke_without_command=True)
def run_default_command(context: Context, url: options.Url = None, json: options.Json = False) -> None:
    """List, add and delete models."""
    context.obj = url
    if context.invoked_subcommand is None:
        list_models(context, url, json)


@app.command("list")
def list_models(context: Context, url: options.Url = None, json: options.Json = False) -> None:
    """List the zoo and your own models."""
    with connect_to_service(url or context.obj) as client:
        cards = client.models()
    if json:
        print(jsonlib.dumps(cards, indent=1))
        return
    print_table(
        ["Name", "Version", "Architecture", "Classes", "Points", "Accuracy"],
        [
            [
                card["name"],
                card["version"] or "zoo",
                card["architecture"]["name"],
                len(card["classes"]) or None,
                card["points"],
                format_percent(card["accuracy"]),
            ]
            for card in cards
        ],
    )


@app.command("add")
def add_model(
    context: Context,
    source: Annotated[
        Path | None, Argument(exists=True, help="A checkpoint, an ONNX file or a trained model's directory.")
    ] = None,
    name: Annotated[str | None, Option(help="A name that exists already gets a new version.")] = None,
    classes: Annotated[
        str | None, Option(help="In output order: `a,b,c`, a file with one a line, or `modelnet40`.")
    ] = None,
    up: Annotated[
        str | None, Option(help="The training axes: `z`, `y`, `x,z,y`, ... By default each file's own.")
    ] = None,
    architecture: Annotated[
        str | None,
        Option(help="Settings that the weights lack: `dgcnn:neighbours=40`, `plugin:entry_point=NAME`."),
    ] = None,
    points: Annotated[
        int | None, Option(help="The point count. By default any, and 1,024 from a mesh.")
    ] = None,
    point_range: Annotated[
        tuple[int, int] | None, Option(help="The smallest and largest counts that are not resampled.")
    ] = None,
    sampling: Annotated[str | None, Option(help="`surface` or `barycenters`.")] = None,
    normalization: Annotated[str | None, Option(help="`unit-sphere`, `centered` or `none`.")] = None,
    channels: Annotated[
        str | None, Option(help="What it takes after x, y, z: `intensity`, `nx,ny,nz`.")
    ] = None,
    aggregation: Annotated[
        str | None, Option(help="How a sequence's frames are combined: `mean-logits` or `vote`.")
    ] = None,
    frames: Annotated[int | None, Option(help="For ONNX: T, if it takes sequences as (B, T, N, C).")] = None,
    layout: Annotated[str | None, Option(help="For ONNX: `channels-last` or `channels-first`.")] = None,
    output_kind: Annotated[
        str | None,
        Option("--output-kind", help="`logits`, `log-probabilities`, `probabilities` or `labels`."),
    ] = None,
    random: Annotated[
        bool | None, Option("--random/--no-random", help="Whether farthest-point sampling starts at random.")
    ] = None,
    accuracy: Annotated[
        float | None, Option(help="Its test accuracy, which audits are checked against.")
    ] = None,
    card: Annotated[
        Path | None, Option(help="A JSON or TOML card. Other options override its fields.")
    ] = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Add a model. A checkpoint is converted here, so the service never unpickles anything."""
    fields = options.build_spec(
        card,
        None,
        name=name,
        classes=classes,
        up=up,
        architecture=architecture,
        points=points,
        point_range=point_range,
        sampling=sampling,
        normalization=normalization,
        channels=channels,
        aggregation=aggregation,
        frames=frames,
        layout=layout,
        output=output_kind,
        random=random,
        accuracy=accuracy,
    )
    if source and source.is_file():
        fields.setdefault("name", source.stem)
    with connect_to_service(url or context.obj) as client, stderr_console.status("Converting and checking"):
        added = client.add_model(source, **fields)
    if json:
        print(added.model_dump_json(indent=1))
        return
    form = "fused" if added.fused else "not fused"
    stdout_console.print(f"Added {added.name}@{added.version}: {added.card['architecture']['name']}, {form}")


@app.command("delete")
def delete_model(
    context: Context,
    model: Annotated[str, Argument(help="`name@version`, or `name` where there is only one version.")],
    url: options.Url = None,
) -> None:
    """Delete one version of one of your models. Jobs that used it keep their results."""
    with connect_to_service(url or context.obj) as client:
        job_ids = {f"{card['name']}@{card['version']}": card["id"] for card in client.models() if card["id"]}
        matches = [name for name in job_ids if model in (name, name.partition("@")[0])]
        if len(matches) != 1:
            raise InputError(
                f"name one of your models' versions: {', '.join(matches or job_ids) or 'you have none'}"
            )
        client.job("model", job_ids[matches[0]]).delete()
    stdout_console.print(f"Deleted {matches[0]}")
