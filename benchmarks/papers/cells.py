"""Looks up cells across the audits' results, and formats them."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from pydantic import TypeAdapter

from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.attacks import Attack
from pointproof.specs.audits import AuditResult, Cell, CleanAccuracy

MISSING = "–"

_parse_attack = TypeAdapter[AttackSpec](Attack).validate_python


class CellIndex:
    """Records which results its lookups used, so that a table can state its sample size and device."""

    def __init__(self, results: Mapping[str, AuditResult]) -> None:
        self._results = results
        self.used_results: dict[str, AuditResult] = {}

    def find_cell(
        self,
        source: str,
        attack: str,
        model: str,
        defense: str | None = None,
        *,
        adaptive: bool = False,
        targeted: bool = False,
    ) -> Cell | None:
        """Return the first matching cell. `attack` is a short form, such as `aof:m=20`."""
        key = source, _parse_attack(attack).variant, model, defense, adaptive, targeted
        for name, result in self._results.items():
            for cell in result.cells:
                if (
                    cell.source,
                    cell.variant,
                    cell.model,
                    cell.defense,
                    cell.adaptive,
                    bool(cell.targeted),
                ) == key:
                    self.used_results[name] = result
                    return cell
        return None

    def find_clean_accuracy(self, audit_name: str, model: str) -> CleanAccuracy | None:
        if (result := self._results.get(audit_name)) is None:
            return None
        self.used_results[audit_name] = result
        return next(entry for entry in result.clean if entry.model == model)

    def describe_samples(self) -> str:
        results = self.used_results.values()
        shape_counts = sorted({result.shapes for result in results})
        devices = sorted({worker.device for result in results for worker in result.provenance.workers})
        devices = [device.replace("cpu", "a CPU") for device in devices]
        return f"Measured on {' or '.join(map(str, shape_counts))} shapes, with {' and '.join(devices)}."


def format_percent(
    rate: float | None, interval: tuple[float, float] | None = None, published: float | None = None
) -> str:
    """Return `rate (interval) *published*`, where only `published` is in % already."""
    if rate is None:
        return MISSING
    interval_text = f" ({100 * interval[0]:.0f}–{100 * interval[1]:.0f})" if interval else ""
    return f"{round(100 * rate)}{interval_text}" + ("" if published is None else f" *{published:.0f}*")


def format_asr(cell: Cell | None, published: float | None = None) -> str:
    return format_percent(cell.asr, cell.asr_interval, published) if cell else MISSING


def format_mean(cells: Sequence[Cell | None], field: str = "asr", published: float | None = None) -> str:
    """Return the mean of `field` over `cells`, unless one of them lacks it."""
    values = [value for cell in cells if (value := getattr(cell, field, None)) is not None]
    return format_percent(fmean(values), None, published) if len(values) == len(cells) else MISSING


def format_distance(cell: Cell | None, field: str) -> str:
    """Return the mean and standard deviation of `l2` or `chamfer`."""
    if cell is None:
        return MISSING
    digit_count, mean = 2 if field == "l2" else 3, getattr(cell.distances, field)
    deviation = f" ± {getattr(cell.distances_std, field):.{digit_count}f}" if cell.distances_std else ""
    return f"{mean:.{digit_count}f}{deviation}"
