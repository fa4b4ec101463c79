"""An audit's tables for a paper, in LaTeX (booktabs) and Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from string import ascii_lowercase
from typing import NamedTuple

from pointproof.report import bounds, grids
from pointproof.report.curves import list_run_cells
from pointproof.report.formatting import (
    flatten_text,
    format_interval,
    format_number,
    format_percent,
    format_source,
)
from pointproof.specs.audits import AuditResult

_MAX_TEX_WIDTH, _TEX_COLUMN_GAP = 100, 2.5  # in characters: 100 of them fill a 6.5-inch line
_MAX_TEX_ROWS = 20
_COST_NAMES = {
    "l2": "L2",
    "chamfer": "Chamfer",
    "hausdorff": "Hausdorff",
    "curvature": "Curvature",
    "smoothness": "Smoothness",
    "queries": "Queries",
}
_TEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    # After `\\`, a bracket or an asterisk would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "–": r"\textendash{}",
        "·": r"\textperiodcentered{}",
    }
)


_Costs = dict[str, dict[tuple[str, grids.Heading], float]]
"""By column name, and then by a grid's title and row."""


class Entry(NamedTuple):
    text: str
    detail: str = ""
    """Set in small type: an interval, or an attack's budget."""


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[Entry]
    rows: list[list[Entry]]


def format_tex_tables(result: AuditResult) -> str:
    """Return `table` environments to include in a document. A large table is split to fit the page."""
    comments = [r"Needs \usepackage{booktabs}.", *_list_notes(result)]
    blocks = ["\n".join(f"% {flatten_text(comment)}" for comment in comments)]
    blocks += [_format_tex_table(part) for table in build_tables(result) for part in _split_table(table)]
    return "\n\n".join(blocks) + "\n"


def format_markdown_tables(result: AuditResult) -> str:
    blocks = []
    for table in build_tables(result):
        header, *rows = (
            f"| {' | '.join(map(_format_markdown_entry, row))} |" for row in (table.header, *table.rows)
        )
        rule = "| --- |" + " ---: |" * (len(table.header) - 1)
        blocks += [_escape_markdown(table.caption), "\n".join([header, rule, *rows])]
    return "\n\n".join([*blocks, *map(_escape_markdown, _list_notes(result))]) + "\n"


def build_tables(result: AuditResult) -> list[Table]:
    costs = _index_costs(result)
    tables = [
        _convert_grid(result, "Attack success rate and mean distances", "Attack", grid, costs)
        for grid in grids.build_model_grids(result, grids.build_asr_tile)
    ]
    targeted_grids = grids.build_defense_grids(result, grids.build_targeted_tile)
    for quantity, row_name, grid_list in (
        (
            "Attack success rate with defenses",
            "Attack",
            grids.build_defense_grids(result, grids.build_asr_tile),
        ),
        (
            "Targeted success rate",
            "Attack",
            targeted_grids or grids.build_model_grids(result, grids.build_targeted_tile),
        ),
        ("Robust accuracy, an upper bound", "Budget", grids.build_robust_accuracy_grids(result)),
        ("Accuracy before attack", "Model", grids.build_clean_accuracy_grids(result)),
    ):
        tables += [_convert_grid(result, quantity, row_name, grid) for grid in grid_list]
    tables += [_build_curve_table(result)] if result.curves else []
    return [*tables, _build_corruption_table(result)] if result.corruptions else tables


def _index_costs(result: AuditResult) -> _Costs:
    """Return each undefended attack's mean distances and queries, for the columns that any attack has."""
    costs: _Costs = defaultdict(dict)
    for cell in list_run_cells(result):
        values = dict(cell.distances) | {"queries": cell.queries}
        for field, name in _COST_NAMES.items():
            if (value := values[field]) is not None and not cell.adaptive:
                costs[name][format_source(cell), grids.build_attack_heading(cell)] = value
    return {name: costs[name] for name in _COST_NAMES.values() if name in costs}


def _build_curve_table(result: AuditResult) -> Table:
    header, *rows = (
        [Entry(model, f"{bound}, {kind}"), *map(Entry, values)]
        for model, bound, kind, *values in (bounds.CURVE_HEADER, *bounds.list_curve_rows(result))
    )
    caption = _format_caption(result, "The smallest successful perturbation and the certified radius")
    return Table(caption, [Entry("Model"), *header[1:]], rows)


def _build_corruption_table(result: AuditResult) -> Table:
    """Return a column for each model and defense, and a row for each kind of corruption and each score."""
    entries = result.corruptions
    rows: defaultdict[str, dict[int, Entry]] = defaultdict(dict)
    for index, entry in enumerate(entries):
        for kind in entry.kinds:
            rows[kind.name][index] = Entry(
                format_percent(kind.error), "" if kind.ce is None else f"CE {kind.ce:.3f}"
            )
        rows["mean"][index] = Entry(
            format_percent(entry.mean_error), format_interval(entry.mean_error_interval)
        )
        if entry.mce_interval:
            rows["mCE"][index] = Entry(f"{entry.mce:.3f}", "{:.3f}–{:.3f}".format(*entry.mce_interval))
            rows["relative mCE"][index] = Entry(format_number(entry.relative_mce))
    missing = Entry(format_number(None))
    return Table(
        f"{_format_caption(result, 'Error under corruptions, with 95% intervals')} {entries[0].note}",
        [Entry("Corruption"), *(Entry(entry.model, entry.defense or "") for entry in entries)],
        [
            [Entry(name), *(row.get(index, missing) for index in range(len(entries)))]
            for name, row in rows.items()
        ],
    )


def _convert_grid(
    result: AuditResult, quantity: str, row_name: str, grid: grids.Grid, costs: _Costs | None = None
) -> Table:
    costs = costs or {}
    notes = dict.fromkeys(tile.note for tile in grid.tiles.values() if tile.note)
    markers = {note: f" [{letter}]" for note, letter in zip(notes, ascii_lowercase, strict=False)}
    header = [Entry(row_name), *map(_convert_heading, grid.columns), *map(Entry, costs)]
    rows = [
        [
            _convert_heading(row),
            *(_convert_tile(grid.tiles.get((row, column)), markers) for column in grid.columns),
            *(Entry(_format_cost(column.get((grid.title, row)))) for column in costs.values()),
        ]
        for row in grid.rows
    ]
    caption = _format_caption(result, f"{quantity}, with 95% Wilson intervals", grid.title)
    return Table(caption + "".join(f"{marker} {note}." for note, marker in markers.items()), header, rows)


def _format_cost(value: float | None) -> str:
    return format_number(round(value) if value and value >= 1000 else value)


def _convert_heading(heading: grids.Heading) -> Entry:
    return Entry(heading.name + f" ({heading.tag})" * bool(heading.tag), heading.detail)


def _convert_tile(tile: grids.Tile | None, markers: Mapping[str, str]) -> Entry:
    if tile and tile.survivors_only:
        return Entry(f"+{tile.rate.count:,}", f"of {tile.rate.of:,} still robust")
    if tile is None or tile.rate.interval is None:
        return Entry(format_percent(None))
    return Entry(
        format_percent(tile.rate.rate), format_interval(tile.rate.interval) + markers.get(tile.note, "")
    )


def _format_caption(result: AuditResult, *titles: str) -> str:
    scope = f"{result.shapes:,} shapes of {result.provenance.dataset}"
    return (
        ". ".join(filter(None, [*titles, scope, "" if result.complete else "The audit is incomplete"])) + "."
    )


def _list_notes(result: AuditResult) -> list[str]:
    provenance = result.provenance
    summary = f"Measured by Pointproof with seed {provenance.seed} and protocol {provenance.protocol}."
    return [summary, *(f"Warning: {warning}" for warning in result.warnings)]


def _split_table(table: Table) -> Iterator[Table]:
    """Yield parts that fit a page. Each repeats the header and the first column."""
    widths = [
        _TEX_COLUMN_GAP + max(max(len(entry.text), 0.8 * len(entry.detail)) for entry in column)
        for column in zip(table.header, *table.rows, strict=True)
    ]
    groups: list[list[int]] = []
    for index in range(1, len(widths)):
        if not groups or sum(widths[other] for other in (*groups[-1], index)) > _MAX_TEX_WIDTH:
            groups.append([0])
        groups[-1].append(index)
    for columns in groups:
        header, *rows = ([row[index] for index in columns] for row in (table.header, *table.rows))
        for part in batched(rows, _MAX_TEX_ROWS):
            yield Table(table.caption, header, list(part))


def _format_tex_table(table: Table) -> str:
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{_escape_tex(table.caption)}}}\smallskip",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        *_format_tex_row(table.header),
        r"\midrule",
        *(line for row in table.rows for line in _format_tex_row(row)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _format_tex_row(row: Sequence[Entry]) -> Iterator[str]:
    """Yield the texts and, if there are any, the details on a line below them."""
    has_details = any(entry.detail for entry in row)
    yield " & ".join(_escape_tex(entry.text) for entry in row) + r" \\" + "[-2pt]" * has_details
    if has_details:
        yield (
            " & ".join(rf"\scriptsize {_escape_tex(e.detail)}" if e.detail else "" for e in row) + r" \\[2pt]"
        )


def _format_markdown_entry(entry: Entry) -> str:
    return _escape_markdown(f"{entry.text} ({entry.detail})" if entry.detail else entry.text)


def _escape_tex(text: str) -> str:
    """Empty groups break the ligatures of `--`, `''` and `,,`."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", flatten_text(text).translate(_TEX_ESCAPES))


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", flatten_text(text))
