"""The geometry of line charts whose vertical axis is a fraction."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pointproof.specs.audits import Interval

WIDTH, HEIGHT = 400, 236
LEFT, RIGHT, TOP, BOTTOM = 44, 378, 10, 190
_LINE_STYLE_COUNT = 6
_MIN_TICK_SPACING = 44
_MAX_TICK_INTERVALS = 6
_MIN_LOGARITHMIC_RATIO = 20


class ChartPoint(NamedTuple):
    x: float
    fraction: float
    interval: Interval | None = None
    tooltip: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    detail: str
    axis: str
    series: Mapping[str, list[ChartPoint]]
    logarithmic: bool
    expanded: bool
    """False if it is inside a collapsed <details> element."""
    stepped: bool = False
    """Whether the points are the corners of step functions, instead of separate measurements."""

    def scale_x(self, value: float) -> float:
        values = _list_x_values(self.series)
        low, current, high = map(math.log if self.logarithmic else float, (values[0], value, values[-1]))
        return round(LEFT + (RIGHT - LEFT) * (current - low) / (high - low), 1)

    def scale_y(self, fraction: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * fraction, 1)

    @property
    def ticks(self) -> list[float]:
        """The measured values, without those whose labels would collide; or round values, for steps."""
        first, *inner, last = _list_x_values(self.series)
        if self.stepped:
            return _list_round_ticks(last)
        ticks = [first]
        for value in inner:
            if (
                self.scale_x(ticks[-1]) + _MIN_TICK_SPACING
                <= self.scale_x(value)
                <= RIGHT - _MIN_TICK_SPACING
            ):
                ticks.append(value)
        return [*ticks, last]

    def format_polyline(self, points: list[ChartPoint]) -> str:
        return " ".join(f"{self.scale_x(point.x)},{self.scale_y(point.fraction)}" for point in points)

    def format_band(self, points: list[ChartPoint]) -> str:
        """Return the polygon of the intervals: along their lower bounds, and back along the upper."""
        lower = [ChartPoint(point.x, point.interval[0]) for point in points if point.interval]
        upper = [ChartPoint(point.x, point.interval[1]) for point in points if point.interval]
        return self.format_polyline(lower + upper[::-1])


def build_charts(
    title: str,
    detail: str,
    axis: str,
    series: Mapping[str, list[ChartPoint]],
    expanded: bool,
    linear: bool = False,
) -> Iterator[Chart]:
    """Yield enough charts for each line to have a distinct style. Series with one point are omitted."""
    lines = [(name, sorted(points)) for name, points in series.items() if len(points) > 1]
    chart_count = math.ceil(len(lines) / _LINE_STYLE_COUNT)
    for chart_index in range(chart_count):
        chart_series = dict(
            lines[chart_index * len(lines) // chart_count : (chart_index + 1) * len(lines) // chart_count]
        )
        values = _list_x_values(chart_series)
        logarithmic = not linear and 0 < values[0] * _MIN_LOGARITHMIC_RATIO <= values[-1]
        yield Chart(title, detail, axis, chart_series, logarithmic, expanded)


def _list_round_ticks(end: float) -> list[float]:
    """Return the multiples, from 0 to `end`, of 1, 2 or 5 times a power of ten."""
    magnitude = 10 ** math.floor(math.log10(end / _MAX_TICK_INTERVALS))
    step = next(
        factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude * _MAX_TICK_INTERVALS >= end
    )
    return [index * step for index in range(int(end / step + 1e-9) + 1)]


def _list_x_values(series: Mapping[str, list[ChartPoint]]) -> list[float]:
    return sorted({point.x for points in series.values() for point in points})
