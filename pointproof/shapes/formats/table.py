"""Clouds as text tables: XYZ, CSV, TXT and PTS, as scanners, scripts and spreadsheets save them."""

import csv
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.assemble import (
    add_warning,
    build_cloud_from_columns,
    build_cloud_from_table,
    normalize_channel_name,
)
from pointproof.shapes.formats.text import LineReader, check_count, make_width_error, parse_count
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import MODELNET_UP, NORMAL_CHANNELS, Floats, Shape

_SEPARATORS = (";", "|", ",", "\t", None)  # None is any white space
_COMMENT_MARKS = ("#", "//", "%")
_MISSING = ("", "na", "n/a", "#n/a", "null", "none")
_SUMMARY_ROW = re.compile(r"\W*(grand total|totals?|sum|average|mean)\b", re.IGNORECASE)
_PTS_CHANNELS = {4: ("intensity",), 7: ("intensity", "red", "green", "blue")}
_LINES_TO_INSPECT = 200
_MAX_LINE_LENGTH = 2**16
_AXIS_NAME = re.compile(r"[xyz]|id|index|lat(itude)?|lon(g|gitude)?")
_ADD_HEADER = "Add a header row that names the columns x, y and z."


@dataclass(frozen=True)
class _TableLayout:
    """Where the numbers are: after the lines `preamble`, in the `columns` (by position, with their names)."""

    preamble: list[str]
    header: list[str] | None
    separator: str | None
    width: int
    columns: dict[int, str]


def read_table(data: bytes, limits: Limits) -> Shape:
    return _parse_table(data, limits, has_counts=False)


def read_pts(data: bytes, limits: Limits) -> Shape:
    """Leica's PTS: each scan follows a line with its count."""
    shape = _parse_table(data, limits, has_counts=True)
    table = _stack_unnamed_columns(shape)
    if table is None:
        return shape
    return replace(
        build_cloud_from_table(table, _PTS_CHANNELS.get(table.shape[1], ())), warnings=shape.warnings
    )


def read_txt(data: bytes, limits: Limits) -> Shape:
    """Any table; six unnamed columns of points on the unit sphere and unit normals are ModelNet's."""
    shape = read_table(data, limits)
    table = _stack_unnamed_columns(shape)
    if table is None or table.shape[1] != 6:
        return shape
    radii, lengths = np.linalg.norm(table[np.isfinite(table).all(axis=1)].reshape(-1, 2, 3), axis=2).T
    if not (0.5 < radii.max(initial=0) < 1.01 and abs(np.median(lengths) - 1) < 0.01):
        return shape
    return replace(build_cloud_from_table(table, NORMAL_CHANNELS), up=MODELNET_UP, warnings=shape.warnings)


def _stack_unnamed_columns(shape: Shape) -> Floats | None:
    unnamed = shape.channels and all(name.startswith("column") for name in shape.channels)
    return np.column_stack([shape.vertices, *shape.channels.values()]) if unnamed else None


def _parse_table(data: bytes, limits: Limits, *, has_counts: bool) -> Shape:
    layout = _find_layout(
        [line[:_MAX_LINE_LENGTH] for line in islice(LineReader(data, ""), _LINES_TO_INSPECT)]
    )
    limits.check(max_columns=layout.width)
    declared = sum(int(line) for line in layout.preamble if line.strip().isdecimal())
    values, select_cells, width = array("d"), itemgetter(*layout.columns), layout.width
    max_values = limits.max_points * len(layout.columns)
    with LineReader(data, comment="") as lines:
        for cells in _split_lines(islice(lines, len(layout.preamble), None), layout.separator):
            try:
                if len(cells) != width:
                    raise ValueError
                values.fromlist(list(map(float, select_cells(cells))))
            except ValueError:
                if has_counts and len(cells) == 1:
                    declared += parse_count(cells[0])
                else:
                    values.extend(_parse_irregular_row(cells, layout))
            if len(values) > max_values:
                limits.check(max_points=limits.max_points + 1)
        if _SUMMARY_ROW.match(lines.last_line):
            raise ValueError("it sums up the points and is not one of them")
    table = np.frombuffer(values).reshape(-1, len(layout.columns))
    if has_counts:
        check_count(len(table), declared, "points")
    shape = build_cloud_from_columns(zip(layout.columns.values(), table.T, strict=True))
    titles = [line.strip() for line in layout.preamble if _is_text_line(line)]
    if titles and not layout.header:
        shape = add_warning(shape, f"Skipped the text above the first point: {' / '.join(titles)[:120]!r}.")
    return shape


def _split_lines(lines: Iterable[str], separator: str | None) -> Iterator[list[str]]:
    if separator is None:
        return map(str.split, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split_cells(line: str, separator: str | None) -> list[str]:
    return _trim_cells(next(_split_lines([line], separator), []))


def _trim_cells(cells: list[str]) -> list[str]:
    """Without padding, a trailing comment or the empty cells that a spreadsheet leaves at the end."""
    cells = [cell.strip() for cell in cells]
    for position, cell in enumerate(cells):
        if cell.startswith(_COMMENT_MARKS) and cell.lower() not in _MISSING:
            del cells[position:]
            break
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _parse_number(cell: str) -> float:
    """A cell's value, with a decimal comma or a typographic minus too."""
    try:
        return float(cell.strip("\"'").replace(",", ".").replace("−", "-"))
    except ValueError:
        if cell.lower() in _MISSING:
            return math.nan
        raise ValueError(f"{cell[:40]!r} is not a plain number, without units or digit grouping") from None


def _is_number(cell: str) -> bool:
    try:
        _parse_number(cell)
    except ValueError:
        return False
    return bool(cell)


def _is_text_line(line: str) -> bool:
    text = line.strip(" \t\n,;|")
    return bool(text) and not text.isdecimal() and not text.startswith(_COMMENT_MARKS)


def _parse_irregular_row(raw_cells: list[str], layout: _TableLayout) -> list[float]:
    """The numbers of a row that `float` alone cannot read; none if it is blank or the header again."""
    cells = _trim_cells(raw_cells)
    if not cells or cells == layout.header:
        return []
    if len(cells) > layout.width or len(raw_cells) < layout.width:
        raise make_width_error(len(cells), layout.width)
    cells += [""] * (layout.width - len(cells))
    return [_parse_number(cells[position]) for position in layout.columns]


def _find_layout(head: list[str]) -> _TableLayout:
    header_line = None
    for start, line in enumerate(head):
        if any(_parse_header(line, separator) for separator in _SEPARATORS):
            header_line = line
            continue
        # Tabs that only align columns are white space.
        candidates = [s for s in _SEPARATORS if s != "\t" or header_line or "" not in _split_cells(line, s)]
        separator = max(candidates, key=lambda s: sum(map(_is_number, _split_cells(line, s))))
        cells = _split_cells(line, separator)
        if sum(map(_is_number, cells)) < 3 or not (header_line or _is_number(cells[0])):
            if header_line and any(map(_is_number, cells)) and len(cells) >= 3:
                raise InputError(
                    f"The row {line.strip()[:80]!r} does not give x, y and z. "
                    "Write plain numbers, without units or digit grouping."
                )
            continue
        rows = [row for line in head[start:] if len(row := _split_cells(line, separator)) > 1]
        if header_line:
            return _build_named_layout(head[:start], header_line, separator, rows)
        return _build_unnamed_layout(head[:start], separator, rows)
    raise InputError(
        "There are no points: no row near the top starts with three numbers. "
        "Write one point a line as x y z, or name those columns in a header row."
    )


def _parse_header(line: str, separator: str | None) -> list[str] | None:
    line = re.sub(r" ?(\(\w*\)|\[\w*\])", "", line.lstrip("#/% "))
    cells = _split_cells(line, separator)
    return cells if {normalize_channel_name(cell) for cell in cells} >= set("xyz") else None


def _build_named_layout(
    preamble: list[str], line: str, separator: str | None, rows: list[list[str]]
) -> _TableLayout:
    header = next(filter(None, (_parse_header(line, s) for s in (separator, *_SEPARATORS))))
    if len(header) != len(rows[0]) and not _is_text_line(line):
        return _build_unnamed_layout(
            preamble, separator, rows
        )  # a comment that happens to mention x, y and z
    if len(rows[0]) > len(header):
        raise InputError(
            f"The header names {len(header)} columns and the first row has {len(rows[0])} values. "
            "Name every column; with decimal commas, separate the columns by semicolons."
        )
    columns = {
        position: name
        for position, name in enumerate(header)
        if normalize_channel_name(name) in ("x", "y", "z")
        or (name and _is_numeric_column(rows, position, header))
    }
    _check_decimal_marks(rows, columns)
    return _TableLayout(preamble, header, separator, len(header), columns)


def _is_numeric_column(rows: list[list[str]], position: int, header: list[str]) -> bool:
    cells = [row[position] for row in rows if row != header and position < len(row) and row[position]]
    return bool(cells) and all(map(_is_number, cells))


def _build_unnamed_layout(preamble: list[str], separator: str | None, rows: list[list[str]]) -> _TableLayout:
    width = len(rows[0])
    has_fractions = any("." in cell for row in rows for cell in row)
    if has_fractions and rows[0] == [str(position) for position in range(width)]:
        raise InputError(
            f"The first row, {', '.join(rows[0])}, may be a point or pandas' header. {_ADD_HEADER}"
        )
    if width > 3 and len(rows) > 4 and _is_consecutive([row[0] for row in rows]):
        raise InputError(f"The first column counts up, so it may be an id rather than x. {_ADD_HEADER}")
    # A row of numbers with a bad cell is data, to be reported by its line, and no title.
    while (
        preamble
        and _is_text_line(preamble[-1])
        and _is_mostly_numbers(_split_cells(preamble[-1], separator), width)
    ):
        preamble = preamble[:-1]
    names = _split_cells(preamble[-1], separator) if preamble and _is_text_line(preamble[-1]) else []
    if len(names) == width and (
        width > 3 or any(_AXIS_NAME.fullmatch(normalize_channel_name(n)) for n in names)
    ):
        raise InputError(f"The columns are called {', '.join(names)[:120]}. Name three of them x, y and z.")
    if separator == "," and not has_fractions and any(re.match(r"0\d|-0$", c) for row in rows for c in row):
        raise InputError("Commas seem to mark both decimals and columns. Separate the columns by semicolons.")
    extra = [position for position in range(3, width) if _is_number(rows[0][position])]
    columns = dict(enumerate("xyz")) | dict.fromkeys(extra, "")
    _check_decimal_marks(rows, columns)
    return _TableLayout(preamble, None, separator, width, columns)


def _is_mostly_numbers(cells: list[str], width: int) -> bool:
    return len(cells) == width and 2 * sum(bool(re.search(r"^\W*\d", cell)) for cell in cells) > width


def _is_consecutive(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and bool((np.diff([float(cell) for cell in cells]) == 1).all())


def _check_decimal_marks(rows: list[list[str]], columns: dict[int, str]) -> None:
    """Where both marks occur, `1,234` may be a thousand or a little over one."""
    cells = [cell for row in rows for at, cell in enumerate(row) if at in columns and _is_number(cell)]
    with_comma, with_point = (next((cell for cell in cells if mark in cell), None) for mark in ",.")
    if with_comma and with_point:
        raise InputError(
            f"The numbers mix commas ({with_comma}) and points ({with_point}), so one may group digits. "
            "Use one decimal mark and no digit grouping."
        )
