"""Formatting of numbers, attack names and budgets."""

import re
from collections.abc import Callable

from markupsafe import Markup, escape

from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.audits import Cell, Interval
from pointproof.specs.defenses import format_defended_model

_MISSING_VALUE = "–"
_COUNT_KINDS = "points", "added-points", "changed-points"


def format_percent(fraction: float | None) -> str:
    if fraction is None:
        return _MISSING_VALUE
    # One shape in thousands must not round to 0% or 100%.
    return "<0.1%" if 0 < fraction < 0.0005 else ">99.9%" if 0.9995 <= fraction < 1 else f"{fraction:.1%}"


def format_interval(interval: Interval) -> str:
    return f"{interval[0] * 100:.1f}–{interval[1]:.1%}"


def format_number(value: float | None) -> str:
    return _MISSING_VALUE if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


def get_attack_name(variant: str) -> str:
    """Return `aof` for `aof(m=50)`."""
    return variant.partition("(")[0]


def is_control(variant: str) -> bool:
    return get_attack_name(variant) == "noise"


def label_control(variant: str) -> str:
    return f"{variant}, the control" if is_control(variant) else variant


def format_source(cell: Cell) -> str:
    return f"Generated against {cell.source}" if cell.has_source else "External clouds"


def format_budget(budget: BudgetSpec | None) -> str:
    return str(budget) if budget else "external clouds"


def format_measured_budget(cell: Cell) -> str:
    """Return the smallest budget that contains a set of external clouds, in the kinds that suit them."""
    sizes = cell.measured_budget
    if "linf" in sizes:
        return f"measured linf {sizes['linf']:.3g}, cloud-l2 {sizes['cloud-l2']:.3g}"
    counts = (f"measured {kind} {sizes[kind]:.0f}" for kind in _COUNT_KINDS if kind in sizes)
    return next(counts, format_budget(None))


def flatten_text(text: str) -> str:
    """Replace line breaks and other unprintable characters, which XML and TeX cannot hold, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_code_spans(message: str) -> Markup:
    """Escape `message`, and wrap the text between backticks in <code>."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (
        format_budget,
        format_code_spans,
        format_defended_model,
        format_interval,
        format_number,
        format_percent,
        format_source,
    )
}
