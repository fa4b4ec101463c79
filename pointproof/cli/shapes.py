"""Commands that take one shape."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pointproof.cli import options
from pointproof.cli.sequences import SEQUENCE_SUFFIXES, check_output_format, format_frame_labels
from pointproof.cli.terminal import connect_to_service, print_table, stdout_console, wait_for_job
from pointproof.errors import InputError

if TYPE_CHECKING:
    from pointproof.client import JobHandle
    from pointproof.specs.results import AttackResult, ClassScore

File = Annotated[Path, Argument(exists=True, help="A mesh, a cloud, or a directory or archive of frames.")]
Model = Annotated[str | None, Option(help="A model's name. `pointproof models` lists them.")]

_MESH_SUFFIXES = ".stl", ".obj", ".glb"
_OUTPUT_FORMATS = ".ply, .npy or .xyz; a mesh also as .stl, .obj or .glb; a sequence as .npz or .zip"
_DEMO_ATTACK = "aof:steps=60,restarts=1"  # the default of 400 steps would take most of the demo's time


def demo(
    output_directory: Annotated[Path, Option("--output", "-o", help="The output directory.")] = Path(
        "pointproof-demo"
    ),
    url: options.Url = None,
) -> None:
    """Attack a generated chair, and save the result with a picture."""
    output_directory.mkdir(parents=True, exist_ok=True)
    file = output_directory / "chair.ply"
    stdout_console.print(f"Attacking {file}", soft_wrap=True)
    # Connect first, so that the worker imports torch while this process imports NumPy.
    with connect_to_service(url) as client:
        from pointproof.shapes.example import make_example_chair
        from pointproof.shapes.write import write_mesh

        file.write_bytes(write_mesh(make_example_chair()))
        job = client.attack(file, label="chair", attack=_DEMO_ATTACK)
        _finish_attack(
            job, output_directory / "adversarial.ply", output_directory / "preview.png", json=False
        )


def attack(
    file: File,
    model: Model = None,
    method: Annotated[
        str | None,
        Option("--attack", help="An attack, with any parameters: `aof` or `pgd:epsilon=0.02,steps=50`."),
    ] = None,
    label: Annotated[str | None, Option(help="The true class. By default, the model's prediction.")] = None,
    target: options.Target = None,
    transfer_to: options.TransferTo = None,
    defenses: options.Defenses = None,
    up: options.Up = None,
    seed: options.Seed = None,
    protocol: options.Protocol = None,
    spec: options.SpecFile = None,
    cloud: Annotated[
        Path | None,
        Option("--output", "-o", help=f"Save the result as {_OUTPUT_FORMATS}."),
    ] = None,
    preview: Annotated[Path | None, Option(help="Save a before-and-after picture as PNG.")] = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Attack a mesh or a cloud."""
    if cloud and cloud.suffix.lower() not in (".ply", ".npy", ".xyz", *_MESH_SUFFIXES, *SEQUENCE_SUFFIXES):
        raise InputError(f"--output must end in {_OUTPUT_FORMATS}")
    if any(path and path.exists() and path.samefile(file) for path in (cloud, preview)):
        raise InputError(f"that would overwrite {file}: choose another name")
    options.check_writable(cloud, preview)
    if cloud:
        check_output_format(file, cloud)
    fields = {"model": model, "label": label, "target": target, "up": up, "seed": seed, "protocol": protocol}
    request = options.build_spec(spec, defenses, attack=method, transfer_to=transfer_to, **fields)
    if cloud and cloud.suffix.lower() in _MESH_SUFFIXES:
        _check_returns_mesh(request, cloud)
    with connect_to_service(url) as client:
        _finish_attack(client.attack(file, **request), cloud, preview, json)


def predict(
    file: File,
    model: Model = None,
    defenses: options.Defenses = None,
    up: options.Up = None,
    seed: options.Seed = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Classify a mesh or a cloud."""
    with connect_to_service(url) as client:
        job = client.predict(file, **options.build_spec(None, defenses, model=model, up=up, seed=seed))
        wait_for_job(job, "Classifying")
    if json:
        print(job.job.model_dump_json(indent=1))
        return
    stdout_console.print(", ".join(map(_format_score, job.result.undefended.top)))
    if job.result.undefended.frames:
        stdout_console.print(f"by frame: {format_frame_labels(job.result.undefended)}")
    for defended in job.result.defenses:
        stdout_console.print(f"with {defended.defense}: {', '.join(map(_format_score, defended.top))}")


def _check_returns_mesh(request: dict[str, Any], output_path: Path) -> None:
    from pointproof.specs.base import parse_spec
    from pointproof.specs.jobs import AttackRequest

    method = parse_spec(AttackRequest, request).attack
    if not method.budget.kind_info.returns_mesh:
        raise InputError(
            f"Attack {method.name!r} returns a cloud, which {output_path.suffix} cannot hold. "
            "Save it as .ply, or use `--attack mesh-deform`."
        )


def _finish_attack(
    job: JobHandle[AttackResult], cloud: Path | None, preview: Path | None, json: bool
) -> None:
    """Wait for the job, save its downloads and print its result."""
    wait_for_job(job, "Attacking")
    saved = [job.download(f"adversarial{cloud.suffix.lower()}", cloud)] if cloud else []
    saved += [job.download("preview.png", preview)] if preview else []
    if json:
        print(job.job.model_dump_json(indent=1))
        return
    _print_attack(job)
    for path in saved:
        stdout_console.print(f"Saved        {path}", soft_wrap=True)


def _print_attack(job: JobHandle[AttackResult]) -> None:
    result, spec, distances = job.result, job.job.spec, job.result.distances
    verdicts = {
        True: "yes",
        False: "no",
        None: f"undefined: the clean shape was not classified as {result.label!r}",
    }
    stdout_console.print(f"Model        {spec['model']}, attacked with {spec['attack']['name']}")
    stdout_console.print(f"Clean        {_format_score(result.clean)}")
    stdout_console.print(f"Adversarial  {_format_score(result.adversarial)}")
    if result.downloaded and not result.resampled:
        stdout_console.print(
            f"Downloaded   {_format_score(result.downloaded)}, once the saved file is normalized again"
        )
    stdout_console.print(f"Fooled       {verdicts[result.success]}", style="bold")
    for title, rate in ("Resampled", result.resampled), ("Augmented", result.augmented):
        if rate and rate.interval:
            stdout_console.print(
                f"{title}    {rate.count} of {rate.of} fresh samples fooled "
                f"(95% interval {rate.interval[0]:.0%} to {rate.interval[1]:.0%})"
            )
    if result.queries is not None:
        stdout_console.print(f"Queries      {result.queries:,}")
    if result.added is not None:
        stdout_console.print(f"Added        {result.added:,} to {result.input.points:,} points")
    elif result.kept is None:
        stdout_console.print(
            f"Distance     L2 {distances.l2:.3g}, largest shift {distances.max_shift:.3g}, "
            "with the shape's radius as 1"
        )
    else:
        stdout_console.print(f"Kept         {len(result.kept):,} of {result.input.points:,} points")
    if distances.flicker is not None:
        stdout_console.print(f"Flicker      {distances.flicker:.3g}")
    if result.clean.frames:
        stdout_console.print(f"Frames       {format_frame_labels(result.clean)} when clean")
        stdout_console.print(f"             {format_frame_labels(result.adversarial)} when attacked")
    if result.evaluations:
        print_table(
            ["Model", "Defense", "Clean", "Adversarial", "Fooled"],
            [
                [
                    evaluation.model,
                    evaluation.defense,
                    _format_score(evaluation.defended or evaluation.clean),
                    _format_score(evaluation.final_prediction),
                    {True: "yes", False: "no", None: None}[evaluation.success],
                ]
                for evaluation in result.evaluations
            ],
        )


def _format_score(score: ClassScore) -> str:
    return f"{score.label} ({score.confidence:.0%})"
