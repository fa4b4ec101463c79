"""The bounds on robust accuracy against ε, as charts and as rows of a table."""

from collections import defaultdict
from itertools import pairwise

from pointproof.report.charts import Chart, ChartPoint
from pointproof.report.formatting import format_number, format_percent, get_attack_name
from pointproof.specs.audits import AuditResult
from pointproof.specs.curves import AccuracyCurve
from pointproof.specs.defenses import format_defended_model

CURVE_HEADER = ["Model", "Bound", "Size", "Shapes", "Accuracy at 0", "Median size", "Abstained"]
_SIZE_NAMES = {
    "cloud-l2": "L2 norm of the perturbation",
    "point-l2": "largest displacement of a point",
    "linf": "largest change of a coordinate",
    "yaw": "degrees about the up axis",
    "changed-points": "points added + dropped + twice those moved",
    "triangle": "scale of each point's triangle",
    "points": "points dropped",
    "added-points": "points added",
}


def build_bound_charts(result: AuditResult) -> list[Chart]:
    """Return a chart for each model, defense and kind of size, with both of its bounds."""
    groups: defaultdict[tuple[str, str | None, str], list[AccuracyCurve]] = defaultdict(list)
    for curve in result.curves:
        groups[curve.model, curve.defense, describe_size(curve)].append(curve)
    charts = []
    for (model, defense, axis), curves in groups.items():
        end = _choose_axis_end(curves)
        is_certified = any(curve.bound == "lower" for curve in curves)
        detail = f"{curves[0].shapes:,} shapes"
        detail += f". About the voting model only, not about {model} itself" * is_certified
        series = {_describe_bound(curve): _list_corners(curve, end) for curve in curves}
        title = f"Robust accuracy of {format_defended_model(model, defense)}"
        charts.append(Chart(title, detail, axis, series, logarithmic=False, expanded=True, stepped=True))
    return charts


def list_curve_rows(result: AuditResult) -> list[list[str]]:
    """Return a row under CURVE_HEADER for each curve."""
    return [
        [
            format_defended_model(curve.model, curve.defense),
            "certified" if curve.bound == "lower" else "attacked",
            curve.kind + " in input units" * (curve.units == "input"),
            format_number(curve.shapes),
            format_percent(curve.points[0].accuracy),
            format_number(curve.median),
            format_number(curve.abstained if curve.bound == "lower" else None),
        ]
        for curve in result.curves
    ]


def list_certified_curves(result: AuditResult) -> list[AccuracyCurve]:
    return [curve for curve in result.curves if curve.bound == "lower"]


def describe_certified_curve(curve: AccuracyCurve) -> str:
    text = (
        f"{format_defended_model(curve.model, curve.defense)} is correct on "
        f"{curve.points[0].count:,} of {curve.shapes:,} shapes"
    )
    if curve.median is None:
        return f"{text}."
    return (
        f"{text}, with a median certified radius of {format_number(curve.median)} ({describe_size(curve)})."
    )


def describe_size(curve: AccuracyCurve) -> str:
    return _SIZE_NAMES.get(curve.kind, curve.kind) + ", in the file's units" * (curve.units == "input")


def _choose_axis_end(curves: list[AccuracyCurve]) -> float:
    """Cut off a long flat tail, which would squeeze the steps against the axis."""
    last = max(curve.points[-1].epsilon for curve in curves)
    step_positions = [
        current.epsilon
        for curve in curves
        for previous, current in pairwise(curve.points)
        if curve.bound == "lower" or current.count != previous.count
    ]
    return min(last, 1.5 * max(step_positions, default=last)) or 1


def _describe_bound(curve: AccuracyCurve) -> str:
    attacks = ", ".join(dict.fromkeys(map(get_attack_name, curve.attacks)))
    return "lower bound: certified" if curve.bound == "lower" else f"upper bound: {attacks}"


def _list_corners(curve: AccuracyCurve, end: float) -> list[ChartPoint]:
    """Return the step function up to `end`. Between two points it errs on the side that keeps it a bound."""
    points = [
        ChartPoint(point.epsilon, point.accuracy, point.interval)
        for point in curve.points
        if point.epsilon <= end
    ]
    corners = points[:1]
    for previous, current in pairwise(points):
        is_upper = curve.bound == "upper"
        corners += [previous._replace(x=current.x) if is_upper else current._replace(x=previous.x), current]
    if curve.bound == "lower":
        corners.append(ChartPoint(points[-1].x, 0, (0, 0)))
    return [*corners, corners[-1]._replace(x=end)]
