"""An audit's figures for a paper, as SVG and PDF."""

import io
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched, cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import PercentFormatter

from pointproof.report import bounds, curves, grids
from pointproof.report.charts import Chart
from pointproof.report.corruptions import build_corruption_charts
from pointproof.report.formatting import flatten_text, format_number
from pointproof.specs.audits import AuditResult

_WIDTH_INCHES, _CHART_HEIGHT_INCHES = 5.5, 3.4
_SHEET_COLUMNS = 2
_COLORS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000"  # as in page.css
_DASHES = "-", (0, (5, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (9, 2)), (0, (2, 3))
_MARKERS = "osD^vPX"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "pointproof",
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#dfe2e9",
    "legend.frameon": False,
}
# Matplotlib's settings are global, and the API renders in several threads.
_STYLE_LOCK = threading.Lock()

_Panel = Chart | tuple[str, grids.Grid]
"""A line chart, or the name of a rate with its grid."""


def render_pdf_figures(result: AuditResult) -> bytes:
    """Return a page for each figure."""
    file = io.BytesIO()
    with _use_style(), PdfPages(file, metadata={"CreationDate": None}) as pages:
        for panel in _list_panels(result) or [None]:
            figure = Figure((_WIDTH_INCHES, _compute_height(panel)), layout="constrained")
            _draw_panel(figure, panel, result.complete)
            pages.savefig(figure)
    return file.getvalue()


def render_svg_figures(result: AuditResult) -> bytes:
    """Return one sheet with all figures."""
    rows = list(batched(_list_panels(result) or [None], _SHEET_COLUMNS))
    heights, file = [max(map(_compute_height, row)) for row in rows], io.BytesIO()
    with _use_style():
        sheet = Figure((_WIDTH_INCHES * len(rows[0]), sum(heights)), layout="constrained")
        layout = sheet.add_gridspec(len(rows), len(rows[0]), height_ratios=heights)
        for index, panel in enumerate(panel for row in rows for panel in row):
            _draw_panel(sheet.add_subfigure(layout[index]), panel, result.complete)
        sheet.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


@contextmanager
def _use_style() -> Iterator[None]:
    """Ignore the caller's settings, such as `text.usetex`, which would run names as TeX."""
    with _STYLE_LOCK, matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


def _list_panels(result: AuditResult) -> list[_Panel | None]:
    """Return what the HTML report shows without opening a <details> element."""
    asr_grids = grids.build_model_grids(result, grids.build_asr_tile)
    asr_grids += grids.build_defense_grids(result, grids.build_asr_tile)
    charts = bounds.build_bound_charts(result) + curves.build_sweep_charts(result)
    charts += curves.build_spectrum_charts(result) + build_corruption_charts(result)
    panels: list[_Panel | None] = [("Attack success rate", grid) for grid in asr_grids if grid.expanded]
    panels += [chart for chart in charts if chart.expanded]
    return panels or [("Accuracy before attack", grid) for grid in grids.build_clean_accuracy_grids(result)]


def _compute_height(panel: _Panel | None) -> float:
    if not isinstance(panel, tuple):
        return _CHART_HEIGHT_INCHES
    row_count, column_count = len(panel[1].rows), len(panel[1].columns)
    return 1.2 + 0.1 * column_count + row_count * max(0.42, 0.11 * column_count)


def _draw_panel(figure: FigureBase, panel: _Panel | None, is_complete: bool) -> None:
    axes = figure.add_subplot()
    if panel is None:
        titles = ["No shape has been scored"]
    elif isinstance(panel, Chart):
        titles = [panel.title, panel.detail]
        _add_legend(figure, _draw_chart(axes, panel))
    else:
        titles = [panel[1].title]
        _add_legend(figure, _draw_grid(axes, *panel))
    titles += [] if is_complete else ["The audit is incomplete"]
    figure.suptitle("\n".join(_wrap_text(title, 85) for title in titles), fontsize=8.5)


def _draw_chart(axes: Axes, chart: Chart) -> list[tuple[str, Any]]:
    """Return the legend's entries."""
    entries = []
    for (name, points), color, dashes in zip(chart.series.items(), cycle(_COLORS), cycle(_DASHES)):
        x, fractions = [point.x for point in points], [point.fraction for point in points]
        marker = None if chart.stepped else "o"
        [line] = axes.plot(x, fractions, color=color, linestyle=dashes, marker=marker, ms=2.5, clip_on=False)
        if all(point.interval for point in points):
            lower, upper = zip(*(point.interval or () for point in points), strict=True)
            axes.fill_between(x, lower, upper, color=color, alpha=0.12, linewidth=0)
        entries.append((name, line))
    axes.set(xscale="log" if chart.logarithmic else "linear", ylim=(0, 1), xmargin=0)
    axes.set_xlabel(_wrap_text(chart.axis + " (log scale)" * chart.logarithmic, 80))
    axes.set_xticks(chart.ticks, [format_number(tick) for tick in chart.ticks])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    return entries


def _draw_grid(axes: Axes, quantity: str, grid: grids.Grid) -> list[tuple[str, Any]]:
    """Draw each rate with its interval, and return the legend's entries."""
    entries = []
    for column_index, (column, color, marker) in enumerate(
        zip(grid.columns, cycle(_COLORS), cycle(_MARKERS))
    ):
        offset = 0.7 * ((column_index + 0.5) / len(grid.columns) - 0.5)
        rates = {
            row_index + offset: (tile.rate.rate, *tile.rate.interval)
            for row_index, row in enumerate(grid.rows)
            if (tile := grid.tiles.get((row, column))) and tile.rate.interval and not tile.survivors_only
        }
        values, lower, upper = ([rate[index] or 0 for rate in rates.values()] for index in range(3))
        axes.hlines(list(rates), lower, upper, color=color, linewidth=1)
        [dots] = axes.plot(values, list(rates), marker, color=color, ms=4, clip_on=False)
        entries.append((column.name + f" ({column.detail})" * bool(column.detail), dots))
    labels = ["\n".join(_wrap_text(text, 36) for text in (row.name, row.detail) if text) for row in grid.rows]
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel=f"{quantity}, with 95% intervals")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x")
    return entries


def _add_legend(figure: FigureBase, entries: list[tuple[str, Any]]) -> None:
    labels = [_wrap_text(name, 40) for name, _ in entries]
    figure.legend([handle for _, handle in entries], labels, loc="outside lower center", ncols=2)


def _wrap_text(text: str, width: int) -> str:
    return textwrap.fill(flatten_text(text), width, max_lines=3, placeholder="…", break_on_hyphens=False)
