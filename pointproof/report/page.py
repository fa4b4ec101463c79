"""An audit as one HTML page, with no scripts and no external requests."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from pointproof.report import bounds, charts, corruptions, curves, formatting, grids, headline, history
from pointproof.report.pictures import render_sample_preview
from pointproof.specs.audits import AuditResult
from pointproof.specs.records import EvaluatedSample


def render_report(result: AuditResult, examples: Sequence[EvaluatedSample]) -> str:
    """Render the page, with a picture of each of `examples` that has both clouds."""
    pictures = [
        (example.sample, b64encode(render_sample_preview(example)).decode())
        for example in examples
        if example.clean and example.adversarial
    ]
    corruption_runs = {entry.run for entry in result.corruptions}
    return (
        _get_environment()
        .get_template("page.html")
        .render(
            result=result,
            pictures=[item for item in pictures if item[0].run not in corruption_runs],
            corrupted_pictures=[item for item in pictures if item[0].run in corruption_runs],
        )
    )


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("pointproof.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        bounds=bounds,
        charts=charts,
        corruptions=corruptions,
        curves=curves,
        grids=grids,
        headline=headline,
        history=history,
    )
    environment.filters.update(formatting.FILTERS)
    return environment
