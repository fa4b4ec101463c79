"""An audit's rates, arranged as heat maps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from pointproof.analysis.statistics import build_rate
from pointproof.report.formatting import (
    format_budget,
    format_measured_budget,
    format_source,
    get_attack_name,
    is_control,
    label_control,
)
from pointproof.report.headline import describe_caveat
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.audits import AuditResult, Cell, Rate
from pointproof.specs.cell_shapes import CellQuery, Metric, format_budget_key
from pointproof.specs.defenses import LowPass, format_defended_model

NO_DEFENSE = "no defense"
_TRANSFER = "by transfer"
_BUDGET_PARAMETERS = ("epsilon", "units", "bound")


class Heading(NamedTuple):
    name: str
    detail: str = ""
    tag: str = ""


@dataclass(frozen=True)
class Tile:
    rate: Rate
    query: CellQuery
    """Lists the shapes that `rate` counts."""
    note: str = ""
    survivors_only: bool = False
    """If so, only the counts are shown: the still-robust shapes are a biased sample."""


@dataclass(frozen=True)
class Grid:
    title: str
    tiles: dict[tuple[Heading, Heading], Tile]
    """By row and column."""
    columns: list[Heading]
    expanded: bool
    """False if it is inside a collapsed <details> element."""

    @property
    def rows(self) -> list[Heading]:
        return list(dict.fromkeys(row for row, _ in self.tiles))

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """Each column name, and how many consecutive columns have it."""
        return [(name, len(list(group))) for name, group in groupby(column.name for column in self.columns)]


class _GridEntry(NamedTuple):
    title: str
    row: Heading
    column: Heading
    tile: Tile | None
    expanded: bool = True


TileBuilder = Callable[[Cell], Tile | None]


def build_asr_tile(cell: Cell) -> Tile:
    if cell.also_broken is not None:
        return Tile(
            build_rate(cell.also_broken, cell.n), _build_query("also_broken", cell), survivors_only=True
        )
    return Tile(
        Rate(count=cell.fooled, of=cell.correct, rate=cell.asr, interval=cell.asr_interval),
        _build_query("asr", cell),
    )


def build_defended_asr_tile(cell: Cell) -> Tile | None:
    return Tile(cell.defended_asr, _build_query("defended_asr", cell)) if cell.defended_asr else None


def build_targeted_tile(cell: Cell) -> Tile | None:
    return Tile(cell.targeted, _build_query("targeted", cell)) if cell.targeted else None


def build_attack_heading(cell: Cell) -> Heading:
    if cell.budget is None:
        name = cell.variant.removeprefix("external")[1:-1] or "external"
        return Heading(name, format_measured_budget(cell), "external" * cell.has_source)
    changed = cell.variant.removeprefix(cell.attack)[1:-1].split(", ")
    parameters = ", ".join(text for text in changed if text.partition("=")[0] not in _BUDGET_PARAMETERS)
    detail = " · ".join(filter(None, [format_budget(cell.budget), parameters]))
    return Heading(cell.attack, detail, "control" if is_control(cell.attack) else "")


def index_undefended_cells(result: AuditResult) -> dict[tuple[str, str, str], Cell]:
    """The cells without a defense, by attack, source and evaluated model."""
    return {(cell.variant, cell.source, cell.model): cell for cell in result.cells if cell.defense is None}


def build_model_grids(result: AuditResult, build_tile: TileBuilder) -> list[Grid]:
    """For each source: attacks against evaluated models."""
    return _build_grids(
        _GridEntry(
            format_source(cell),
            build_attack_heading(cell),
            Heading(cell.model, _describe_role(cell)),
            build_tile(cell),
        )
        for cell in index_undefended_cells(result).values()
    )


def build_defense_grids(result: AuditResult, build_tile: TileBuilder) -> list[Grid]:
    """For each source and evaluated model: attacks against defenses, naive and adaptive side by side."""
    defended = {(cell.source, cell.model) for cell in result.cells if cell.defense}
    return _build_grids(
        _GridEntry(
            f"{cell.model}, by transfer from {cell.source}"
            if _describe_role(cell) == _TRANSFER
            else cell.model,
            build_attack_heading(cell),
            Heading(cell.defense, "adaptive" if cell.adaptive else "naive")
            if cell.defense
            else Heading(NO_DEFENSE),
            build_tile(cell),
            _describe_role(cell) != _TRANSFER,
        )
        for cell in result.cells
        if (cell.source, cell.model) in defended
    )


def build_transfer_grids(result: AuditResult) -> list[Grid]:
    """For each attack with several sources: sources against evaluated models."""
    cells = index_undefended_cells(result)
    best = max(result.transfer, key=lambda entry: entry.mean or 0, default=None)
    return _build_grids(
        _GridEntry(
            label_control(entry.attack),
            Heading(source),
            Heading(model),
            replace(build_asr_tile(cells[entry.attack, source, model]), note="attacked" * (model == source)),
            entry is best,
        )
        for entry in result.transfer
        if len(entry.matrix) > 1
        for source, row in entry.matrix.items()
        for model in row
    )


def build_robust_accuracy_grids(result: AuditResult) -> list[Grid]:
    """Budgets against models; or, where there are defenses, against those for each model."""
    has_defenses = any(entry.defense for entry in result.robust_accuracy)
    entries = sorted(
        result.robust_accuracy,
        key=lambda entry: (entry.budget.kind, entry.budget.units, entry.budget.size) if entry.budget else (),
    )
    attacks = {entry.budget: entry.attacks for entry in sorted(entries, key=lambda entry: len(entry.attacks))}
    sources = {cell.source for cell in result.cells}
    return _build_grids(
        _GridEntry(
            entry.model if has_defenses else "",
            Heading(
                format_budget(entry.budget),
                ", ".join(dict.fromkeys(map(get_attack_name, attacks[entry.budget]))),
                _get_gate_tag(result, entry.budget),
            ),
            Heading((entry.defense or NO_DEFENSE) if has_defenses else entry.model),
            Tile(
                entry.accuracy,
                CellQuery(
                    metric="robust_accuracy",
                    model=entry.model,
                    defense=entry.defense,
                    budget=format_budget_key(entry.budget),
                ),
                describe_caveat(entry),
            ),
            not has_defenses or entry.model in sources,
        )
        for entry in entries
    )


def build_clean_accuracy_grids(result: AuditResult) -> list[Grid]:
    """Each model on the clean shapes: undefended, with each defense, and on low frequencies alone."""
    entries = []
    for clean in result.clean:
        row = Heading(
            clean.model, "" if clean.card_accuracy is None else f"its card says {clean.card_accuracy:.1%}"
        )
        columns: list[tuple[Heading, str | None, Rate]] = [(Heading("clean"), None, clean.accuracy)]
        columns += [(Heading("defended", name), name, rate) for name, rate in clean.defended.items()]
        columns += [
            (Heading("low frequencies", f"lowest {m}"), LowPass(m=m).variant, rate)
            for m, rate in clean.low_frequency.items()
        ]
        for column, defense, rate in columns:
            query = CellQuery(metric="clean_accuracy", model=clean.model, defense=defense)
            entries.append(_GridEntry("", row, column, Tile(rate, query) if rate.of else None))
    return _build_grids(entries)


def build_corruption_grids(result: AuditResult) -> list[Grid]:
    """For each model and defense: the error by kind and severity. A given `size` has its own row."""
    entries = []
    for entry in result.corruptions:
        title, query = (
            format_defended_model(entry.model, entry.defense),
            partial(CellQuery, model=entry.model, defense=entry.defense, run=entry.run),
        )
        for kind in entry.kinds:
            for level in kind.levels:
                if level.severity:
                    row = Heading(kind.name, "" if kind.ce is None else f"CE {kind.ce:.3f}")
                    column = Heading("severity", str(level.severity))
                else:
                    row, column = Heading(level.variant, level.description), Heading("given size")
                errors = build_rate(level.accuracy.of - level.accuracy.count, level.accuracy.of)
                tile = Tile(errors, query(metric="corruption_error", corruption=level.index))
                entries.append(_GridEntry(title, row, column, tile, entry.gated))
    return _build_grids(entries)


def _build_query(metric: Metric, cell: Cell) -> CellQuery:
    return CellQuery(metric=metric, model=cell.model, defense=cell.defense, run=cell.run)


def _get_gate_tag(result: AuditResult, budget: BudgetSpec | None) -> str:
    if budget == result.gate:
        return "gate"
    is_outside = result.verdict and result.gate and budget and not result.gate.allows(budget)
    return "outside the gate" if is_outside else ""


def _describe_role(cell: Cell) -> str:
    return "" if not cell.has_source else "attacked" if cell.model == cell.source else _TRANSFER


def _build_grids(entries: Iterable[_GridEntry]) -> list[Grid]:
    """A grid for each title. Rows keep their order, with the controls last."""
    tiles: dict[tuple[str, bool], dict[tuple[Heading, Heading], Tile]] = {}
    for entry in sorted(entries, key=lambda entry: entry.row.tag == "control"):
        if entry.tile:
            tiles.setdefault((entry.title, entry.expanded), {})[entry.row, entry.column] = entry.tile
    return [
        Grid(title, grid_tiles, _group_by_name([column for _, column in grid_tiles]), expanded)
        for (title, expanded), grid_tiles in tiles.items()
    ]


def _group_by_name(columns: Sequence[Heading]) -> list[Heading]:
    distinct = list(dict.fromkeys(columns))
    names = [column.name for column in distinct]
    return sorted(distinct, key=lambda column: (names.index(column.name), column.detail == "adaptive"))
