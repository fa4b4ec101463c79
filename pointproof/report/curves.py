"""The line charts of an audit: parameter sweeps and spectra."""

from collections import defaultdict
from typing import NamedTuple

from pointproof.report.charts import Chart, ChartPoint, build_charts
from pointproof.report.formatting import format_interval, format_percent, format_source, label_control
from pointproof.report.grids import NO_DEFENSE
from pointproof.specs.audits import AuditResult, Cell


class _Sweep(NamedTuple):
    """What is constant across one chart's lines."""

    source: str
    attack: str
    parameter: str
    fixed: tuple[tuple[str, str], ...]
    defense: str | None
    adaptive: bool


def build_sweep_charts(result: AuditResult) -> list[Chart]:
    """Chart ASR against each numeric parameter that varies while the others are constant."""
    sweeps: defaultdict[_Sweep, defaultdict[str, list[ChartPoint]]] = defaultdict(lambda: defaultdict(list))
    parameter_values: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for cell in result.cells:
        if cell.asr is None or cell.asr_interval is None:
            continue
        counts = f"{cell.fooled} of {cell.correct}"
        tooltip = f"{format_percent(cell.asr)}, {counts} ({format_interval(cell.asr_interval)})"
        parameters = {name: str(value) for name, value in cell.parameters.items() if name != "adaptive"}
        for name, text in parameters.items():
            parameter_values[cell.attack, name].add(text)
            if type(value := cell.parameters[name]) in (int, float):
                fixed = tuple(item for item in parameters.items() if item[0] != name)
                sweep = _Sweep(cell.source, cell.attack, name, fixed, cell.defense, cell.adaptive)
                sweeps[sweep][cell.model].append(ChartPoint(value, cell.asr, cell.asr_interval, tooltip))

    charts: list[Chart] = []
    for sweep, series in sweeps.items():
        distinguishing = [
            f"{name}={text}" for name, text in sweep.fixed if len(parameter_values[sweep.attack, name]) > 1
        ]
        title = f"{label_control(sweep.attack)}: ASR by {sweep.parameter}"
        attack_mode = "adaptive" if sweep.adaptive else "naive"
        defense = f"with {sweep.defense}, {attack_mode}" if sweep.defense else NO_DEFENSE
        detail = " · ".join([f"Generated against {sweep.source}", defense, *distinguishing])
        charts += build_charts(title, detail, sweep.parameter, series, expanded=sweep.defense is None)
    return charts


def build_spectrum_charts(result: AuditResult) -> list[Chart]:
    """Chart, for each source, the cumulative energy of each attack's perturbation by frequency."""
    series_by_source: defaultdict[str, dict[str, list[ChartPoint]]] = defaultdict(dict)
    for cell in list_run_cells(result):
        if not cell.adaptive:
            name = label_control(cell.variant) + ", still-robust shapes only" * (cell.also_broken is not None)
            series_by_source[format_source(cell)][name] = [
                ChartPoint(rank, fraction, tooltip=format_percent(fraction))
                for rank, fraction in cell.spectrum.items()
            ]
    return [
        chart
        for index, (source, series) in enumerate(series_by_source.items())
        for chart in build_charts(
            "Fraction of energy", source, "lowest frequencies", series, not index, linear=True
        )
    ]


def list_run_cells(result: AuditResult) -> list[Cell]:
    """Return one cell for each run: distances and spectra do not depend on the scoring model."""
    first_cells: dict[int, Cell] = {}
    for cell in result.cells:
        first_cells.setdefault(cell.run, cell)
    return list(first_cells.values())
