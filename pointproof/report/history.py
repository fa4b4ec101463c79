"""The charts of accuracy by step, for attacks that recorded their `history`."""

from collections import defaultdict

from pointproof.report.charts import Chart, ChartPoint, build_charts
from pointproof.report.formatting import format_percent
from pointproof.specs.audits import AuditResult
from pointproof.specs.defenses import format_defended_model

_MAX_POINT_COUNT = 26


def build_history_charts(result: AuditResult) -> list[Chart]:
    """Chart each attacked model's accuracy, with a line for each attack."""
    series_by_model: defaultdict[str, dict[str, list[ChartPoint]]] = defaultdict(dict)
    for cell in result.cells:
        # The still-robust shapes of a later round are a biased sample.
        if cell.history is None or cell.also_broken is not None:
            continue
        rows = list(zip(cell.history.steps, cell.history.loss, cell.history.accuracy, strict=True))
        # Quadratic spacing, as accuracy falls fastest in the first steps.
        indices = {
            round((len(rows) - 1) * (i / (_MAX_POINT_COUNT - 1)) ** 2) for i in range(_MAX_POINT_COUNT)
        }
        series_by_model[format_defended_model(cell.model, cell.defense)][cell.variant] = [
            ChartPoint(step, accuracy, tooltip=f"{format_percent(accuracy)}, mean loss {loss:.3g}")
            for step, loss, accuracy in (rows[index] for index in sorted(indices))
        ]
    return [
        chart
        for index, (model, series) in enumerate(series_by_model.items())
        for chart in build_charts("Accuracy by step", model, "steps", series, not index, linear=True)
    ]
