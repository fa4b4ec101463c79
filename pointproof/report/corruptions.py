"""The sentences and charts of an audit's corruptions."""

from collections import defaultdict
from collections.abc import Iterator

from pointproof.report.charts import Chart, ChartPoint, build_charts
from pointproof.report.formatting import format_interval, format_percent
from pointproof.specs.audits import AuditResult
from pointproof.specs.corruption_kinds import CORRUPTION_KINDS
from pointproof.specs.corruption_results import CorruptionLevel, CorruptionResult
from pointproof.specs.defenses import format_defended_model

_EXPANDED_CHART_COUNT = 4


def describe_scores(entry: CorruptionResult) -> str:
    text = (
        f"{format_defended_model(entry.model, entry.defense)} has a mean error of "
        f"{format_percent(entry.mean_error)} ({format_interval(entry.mean_error_interval)}) under corruptions"
    )
    if entry.mce_interval is None:
        return f"{text}."
    low, high = entry.mce_interval
    mce = f"an mCE of {entry.mce:.3f} ({low:.3f}–{high:.3f})"
    return f"{text}, {mce} and a relative mCE of {entry.relative_mce:.3f}."


def build_corruption_charts(result: AuditResult) -> list[Chart]:
    """Chart accuracy against strength for each kind, the most harmful first. The clean cloud is at 0."""
    charts: defaultdict[tuple[str, str], dict[str, list[ChartPoint]]] = defaultdict(dict)
    errors: defaultdict[str, float] = defaultdict(float)
    for entry in result.corruptions:
        clean, name = entry.clean_accuracy, format_defended_model(entry.model, entry.defense)
        for kind in entry.kinds:
            errors[kind.name] += kind.error
            for level in kind.levels:
                origin = ChartPoint(
                    0, clean.rate or 0, clean.interval, f"{format_percent(clean.rate)}, clean"
                )
                points = charts[kind.name, _name_axis(kind.name, level)].setdefault(name, [origin])
                rate = level.accuracy
                tooltip = f"{format_percent(rate.rate)}, {rate.count} of {rate.of}; {level.description}"
                points.append(
                    ChartPoint(level.severity or level.size, rate.rate or 0, rate.interval, tooltip)
                )
    return [
        chart
        for index, (name, axis) in enumerate(sorted(charts, key=lambda key: -errors[key[0]]))
        for chart in build_charts(
            f"{name}: accuracy",
            "",
            f"{axis} (0 is clean)",
            charts[name, axis],
            index < _EXPANDED_CHART_COUNT,
            linear=True,
        )
    ]


def iterate_csv_rows(result: AuditResult) -> Iterator[dict[str, object]]:
    """Yield a row of `results.csv` for each model, defense and corruption, without the empty fields."""
    for entry in result.corruptions:
        for kind in entry.kinds:
            for level in kind.levels:
                yield {
                    "attack": kind.name,
                    "variant": level.variant,
                    "model": entry.model,
                    "defense": entry.defense,
                    "n": level.accuracy.of,
                    "accuracy": level.accuracy.rate,
                    "top1_error": 1 - level.accuracy.count / level.accuracy.of,
                    "defended_accuracy" if entry.defense else "clean_accuracy": entry.clean_accuracy.rate,
                    "budget": "corruption",
                    "epsilon": level.size,
                    "units": level.units,
                }


def _name_axis(name: str, level: CorruptionLevel) -> str:
    if level.severity:
        return "viewpoint" if CORRUPTION_KINDS[name].is_view else "severity"
    return "size in the file's units" if level.units == "input" else "size"
