"""`pointproof audit`: audit a data set, print the result, and exit with the verdict."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pointproof.cli import options
from pointproof.cli.corruptions import Corruptions, MaxCorruptionError, MaxMce, print_corruptions
from pointproof.cli.terminal import (
    FAIL,
    INCONCLUSIVE,
    connect_to_service,
    format_percent,
    format_rate,
    print_table,
    stderr_console,
    stdout_console,
    wait_for_job,
)
from pointproof.errors import InputError
from pointproof.report.documents import DOCUMENTS

if TYPE_CHECKING:
    from pointproof.specs.audits import AuditResult


def audit(
    dataset: Annotated[
        str | None,
        Argument(help="A directory, a zip, tar, NPZ, HDF5 or CSV file, or an uploaded name."),
    ] = None,
    models: Annotated[list[str] | None, Option("--model", help="A model to attack. Repeatable.")] = None,
    suite: Annotated[str | None, Option(help="`quick` (the default), `standard`, or a suite's file.")] = None,
    attacks: Annotated[
        list[str] | None,
        Option(
            "--attack", help="In place of a suite: `aof`, or a sweep `pgd:epsilon=0.01,0.02`. Repeatable."
        ),
    ] = None,
    corruptions: Corruptions = None,
    certify: Annotated[
        list[str] | None,
        Option(help="Certify with `smooth-l2`, `smooth-rotation` or `partition`. Repeatable."),
    ] = None,
    transfer_to: options.TransferTo = None,
    defenses: options.Defenses = None,
    limit: Annotated[int | None, Option(help="Audit a seeded sample of this many shapes.")] = None,
    split: Annotated[
        str | None, Option(help="`train`, `val`, `test` or `all`. By default `test`, if there is one.")
    ] = None,
    dataset_variant: Annotated[
        str | None, Option(help="Which variant to audit, if the data set holds several. `all` joins them.")
    ] = None,
    sequences: Annotated[
        bool, Option("--sequences", help="Read each directory of files as the frames of one sequence.")
    ] = False,
    target: options.Target = None,
    up: options.Up = None,
    seed: options.Seed = None,
    protocol: options.Protocol = None,
    gate: Annotated[
        str | None,
        Option(help="The verdict's budget, at which `auto` runs: `linf:0.01`, or `linf:0.02,units=input`."),
    ] = None,
    min_robust_accuracy: Annotated[
        float | None, Option(help="Pass only if the whole interval is above this.")
    ] = None,
    max_mce: MaxMce = None,
    max_corruption_error: MaxCorruptionError = None,
    baseline: Annotated[
        Path | None, Option(help="An earlier audit's JSON. Fail if the model got weaker.")
    ] = None,
    adversarial: Annotated[
        list[str] | None,
        Option(
            help="Score a data set of external adversarial clouds. `NAME=SET` is repeatable, beside attacks."
        ),
    ] = None,
    clouds_from: Annotated[str | None, Option(help="Score the clouds of the audit with this id.")] = None,
    resume: Annotated[
        str | None, Option(help="Resume the audit with this id, or show it if it has finished.")
    ] = None,
    spec: options.SpecFile = None,
    reports: Annotated[
        list[Path] | None,
        Option(
            "--report", help="Save the HTML report, tables (.tex, .md) or figures (.svg, .pdf). Repeatable."
        ),
    ] = None,
    junit: Annotated[Path | None, Option(help="Save the verdict as JUnit XML.")] = None,
    csv: Annotated[Path | None, Option(help="Save the cells as CSV.")] = None,
    clouds: Annotated[Path | None, Option(help="Save the adversarial clouds as NPZ.")] = None,
    meshes: Annotated[Path | None, Option(help="Save the adversarial meshes as a zip of PLY.")] = None,
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="Save the JSON, for a later `--baseline`.")
    ] = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Audit a model on a labelled data set. Exits with 0 (pass), 1 (fail), 2 (error) or 3 (inconclusive)."""
    downloads = [(_get_report_filename(path), path) for path in reports or ()]
    options.check_writable(*reports or (), junit, csv, clouds, meshes, output_path)
    request = options.build_spec(
        spec,
        defenses,
        dataset=dataset,
        models=models,
        suite=suite,
        attacks=attacks,
        corruptions=corruptions,
        certify=certify,
        transfer_to=transfer_to,
        limit=limit,
        split=split,
        dataset_variant=dataset_variant,
        sequences=sequences or None,
        target=target,
        up=up,
        seed=seed,
        protocol=protocol,
        gate=gate,
        min_robust_accuracy=min_robust_accuracy,
        max_mce=max_mce,
        max_corruption_error=max_corruption_error,
        baseline=baseline,
        adversarial=_parse_external_sets(adversarial or []),
        clouds_from=clouds_from,
    )
    with connect_to_service(url) as client:
        with stderr_console.status("Reading the data set"):
            job = client.job("audit", resume) if resume else client.audit(**request)
        if resume:
            _check_verdict_options(request, job.job.spec)
        if resume and job.status in ("canceled", "failed"):
            job.resume()
        stderr_console.print(f"Audit {job.id}")
        wait_for_job(job, "Auditing")
        archives = ("adversarial.npz", clouds), ("meshes.zip", meshes)
        for name, path in *downloads, ("junit.xml", junit), ("results.csv", csv), *archives:
            if path:
                stderr_console.print(f"Saved {job.download(name, path)}", soft_wrap=True)
    if output_path:
        output_path.write_text(job.job.model_dump_json(indent=1), "utf-8")
    if json:
        print(job.job.model_dump_json(indent=1))
    else:
        _print_audit(job.result)
    if verdict := job.result.verdict:
        raise Exit({"pass": 0, "fail": FAIL, "inconclusive": INCONCLUSIVE}[verdict.outcome])


def _get_report_filename(path: Path) -> str:
    document = DOCUMENTS.get(path.suffix.lower())
    return document.filename if document else "report.html"


def _parse_external_sets(values: list[str]) -> str | dict[str, str] | None:
    """Parse one unnamed set, or any number of `NAME=SET`."""
    if len(values) == 1 and ("=" not in values[0] or Path(values[0]).exists()):
        return values[0]
    sets = dict(value.partition("=")[::2] for value in values)
    if len(sets) < len(values) or not all(sets.values()):
        raise InputError("with several, each --adversarial must be NAME=SET, with a name of its own")
    return sets or None


def _check_verdict_options(request: dict[str, Any], job_spec: dict[str, Any]) -> None:
    """Refuse to resume a job under another gate, since the exit code would be that of the job's own."""
    from pointproof.specs.base import parse_spec
    from pointproof.specs.files import load_audit_options
    from pointproof.specs.jobs import AuditOptions

    for name in sorted(
        request.keys() & {"baseline", "gate", "max_corruption_error", "max_mce", "min_robust_accuracy"}
    ):
        requested, stored = (
            parse_spec(AuditOptions, load_audit_options({name: spec.get(name)}))
            for spec in (request, job_spec)
        )
        if requested != stored:
            raise InputError(f"`--resume` cannot change the audit's `{name}`: use `--clouds-from` instead")


def _print_audit(result: AuditResult) -> None:
    from pointproof.report import bounds

    print_table(
        ["Model", "Correct", "Accuracy"],
        [
            [clean.model, f"{clean.accuracy.count}/{clean.accuracy.of}", format_percent(clean.accuracy.rate)]
            for clean in result.clean
        ],
        "Clean",
    )
    if result.cells:
        _print_attacks(result)
    if result.curves:
        print_table(bounds.CURVE_HEADER, bounds.list_curve_rows(result), "Robust accuracy by size")
    print_corruptions(result)
    _print_verdict(result)


def _print_attacks(result: AuditResult) -> None:
    has_meshes = any(cell.resampled_asr is not None for cell in result.cells)
    print_table(
        ["Source", "Attack", "Model", "Defense", "Fooled", "ASR", *["Fresh samples"] * has_meshes],
        [
            [
                cell.source,
                cell.variant + " (adaptive)" * cell.adaptive,
                "itself" if cell.model == cell.source else cell.model,
                cell.defense,
                f"{cell.fooled}/{cell.correct}" if cell.also_broken is None else f"{cell.also_broken} more",
                format_rate(cell.asr, cell.asr_interval),
                *[format_rate(cell.resampled_asr, cell.resampled_asr_interval)] * has_meshes,
            ]
            for cell in result.cells
        ],
        "Attacks",
    )
    print_table(
        ["Model", "Defense", "Budget", "Robust accuracy"],
        [
            [
                entry.model,
                entry.defense,
                entry.budget or "external clouds",
                format_rate(entry.accuracy.rate, entry.accuracy.interval),
            ]
            for entry in result.robust_accuracy
            if entry.white_box or not any(other.white_box for other in result.robust_accuracy)
        ],
        "Shapes that are robust to every attack (an upper bound)",
    )


def _print_verdict(result: AuditResult) -> None:
    """Print what limits the result, and then the verdict, if any, as the last line."""
    from pointproof.report import headline

    verdict = result.verdict
    lines = [f"Left out {shape.name}: {shape.cause}" for shape in result.unreadable]
    lines += map(headline.describe_skipped_attack, result.skipped)
    if verdict:
        lines += map(headline.describe_outside_gate, verdict.outside_gate)
        lines += (f"Note: {note}." for note in verdict.notes)
    for line in lines:
        stdout_console.print(line, style="yellow", soft_wrap=True)
    if verdict:
        color = {"pass": "green", "fail": "red", "inconclusive": "yellow"}[verdict.outcome]
        summary = f"{verdict.outcome.upper()}: {'; '.join(verdict.reasons)}."
        sentences = summary, headline.describe_scope(result), headline.describe_shapes_needed(result)
        stdout_console.print(" ".join(filter(None, sentences)), style=f"bold {color}", soft_wrap=True)
