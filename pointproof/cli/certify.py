"""`pointproof certify`: a certified prediction for one shape."""

from typing import Annotated

from typer import Option

from pointproof.cli import options
from pointproof.cli.shapes import File, Model
from pointproof.cli.terminal import connect_to_service, stdout_console, wait_for_job


def certify(
    file: File,
    model: Model = None,
    method: Annotated[
        str,
        Option(
            help="`smooth-l2`, `smooth-rotation` or `partition`, with any parameters: `partition:groups=64`."
        ),
    ] = "smooth-l2",
    up: options.Up = None,
    seed: options.Seed = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Classify by a vote, and certify how far the shape can change. For a data set: `audit --certify`."""
    from pointproof.report.certificates import describe_certificate

    with connect_to_service(url) as client:
        job = client.certify(file, method, model=model, up=up, seed=seed)
        wait_for_job(job, "Certifying")
    if json:
        print(job.job.model_dump_json(indent=1))
        return
    result = job.result
    assert result.certificate is not None
    for line in (
        f"Model        {job.job.spec['model']} behind {result.defenses[0].defense}",
        f"Prediction   {result.label} ({result.certificate.votes:,} of {result.certificate.of:,} votes)",
        f"Certificate  {describe_certificate(result.certificate)}",
        f"Undefended   {result.undefended.label}, by the model itself, which is not certified",
    ):
        stdout_console.print(line, soft_wrap=True)
