"""Markdown tables, printed a row at a time."""

from collections.abc import Iterable

Row = dict[str, object]


def print_table(title: str, rows: Iterable[Row]) -> None:
    print(f"\n{title}\n")
    for index, row in enumerate(rows):
        if not index:
            print("|", " | ".join(row), "|\n|" + "---|" * len(row))
        print("|", " | ".join(map(format_cell, row.values())), "|", flush=True)


def format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
