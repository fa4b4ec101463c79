"""The request and result types of corruptions: random faults that do not depend on the model."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pointproof.specs.attack_base import Units
from pointproof.specs.base import Spec, ensure_list, expand_name
from pointproof.specs.corruption_kinds import BENCHMARKS, CORRUPTION_KINDS, SEVERITIES, CorruptionKind

MAX_CORRUPTIONS = 500

CorruptionName: Any = Literal[tuple(CORRUPTION_KINDS)]


class Corruption(Spec):
    """One kind of corruption at one strength, which is either a `severity` or a `size`."""

    name: CorruptionName
    severity: int | None = Field(None, ge=1, le=len(SEVERITIES))
    """One of the benchmark's five levels."""
    size: float | None = Field(None, gt=0)
    """A length, a fraction of the points, a patch count, an angle in degrees or a factor, by `name`."""
    units: Units = "unit-sphere"
    """Whether a length is measured with the clean cloud on the unit sphere, or in the file's own units."""

    @property
    def kind(self) -> CorruptionKind:
        return CORRUPTION_KINDS[self.name]

    @property
    def resolved_size(self) -> float:
        return self.kind.sizes[self.severity - 1] if self.severity else self.size or 0

    @property
    def variant(self) -> str:
        """Its name and strength: `jitter(severity=3)` or `jitter(size=0.002, units=input)`."""
        strength = f"severity={self.severity}" if self.severity else f"size={self.size:.12g}"
        return f"{self.name}({strength}{', units=input' * (self.units == 'input')})"

    def describe(self) -> str:
        size = self.resolved_size
        text = {
            "length": f"{size:g} in the file's units"
            if self.units == "input"
            else f"{100 * size:g}% of the radius",
            "fraction": f"{100 * size:.3g}%",
            "degrees": f"{size:g}°",
        }.get(self.kind.measure, f"{size:g}")
        return self.kind.description.format(text)

    @model_validator(mode="after")
    def _validate_strength(self) -> Self:
        kind, size = self.kind, self.resolved_size
        if (self.severity is None) == (self.size is None):
            raise ValueError(f"give {self.name!r} a `severity` or a `size`, not both")
        if self.units == "input" and (self.severity or kind.measure != "length"):
            raise ValueError(
                "`units` applies only to a `size` that is a length: that of "
                + ", ".join(name for name, other in CORRUPTION_KINDS.items() if other.measure == "length")
            )
        if size > kind.max_size:
            raise ValueError(f"`size` of {self.name!r} is {size:g}, but must be at most {kind.max_size:g}")
        if self.name == "scale" and size < 1:
            raise ValueError("`size` of 'scale' is the largest factor: it must be at least 1")
        if kind.measure == "count" and size % 1:
            raise ValueError(f"`size` of {self.name!r} counts patches: it must be a whole number")
        return self


def _expand_corruptions(value: Any) -> Any:
    """Expand benchmarks to their kinds, and each kind to its severities or its listed sizes."""
    expanded: list[Any] = []
    for item in map(expand_name, ensure_list(value)):
        if not isinstance(item, dict):
            expanded.append(item)
            continue
        name, strength = item.get("name"), "severity" if item.get("size") is None else "size"
        if not isinstance(name, str) or (name not in BENCHMARKS and name not in CORRUPTION_KINDS):
            choices = ", ".join([*BENCHMARKS, *CORRUPTION_KINDS])
            raise ValueError(f"there is no corruption named {name!r}: choose from {choices}")
        if name in BENCHMARKS and strength == "size":
            raise ValueError(f"the kinds of {name!r} have no common `size`: give `severity`, or name a kind")
        values = SEVERITIES if item.get(strength) is None else ensure_list(item[strength])
        names = BENCHMARKS.get(name, [name])
        if not values:
            raise ValueError(f"`{strength}` of {name!r} is an empty list")
        if len(expanded) + len(names) * len(values) > MAX_CORRUPTIONS:
            raise ValueError(f"they expand to more than {MAX_CORRUPTIONS} corruptions: split the audit")
        expanded += [item | {"name": kind, strength: level} for kind in names for level in values]
    return expanded


Corruptions = Annotated[
    tuple[Corruption, ...],
    Field(max_length=MAX_CORRUPTIONS),
    AfterValidator(lambda corruptions: tuple(dict.fromkeys(corruptions))),
    BeforeValidator(_expand_corruptions, json_schema_input_type=str | list[str | dict[str, Any]]),
]


def find_severity_indices(name: str, corruptions: Sequence[Corruption]) -> list[int]:
    """Return the indices of the five severities of the kind `name`, or none if any is missing."""
    indices = [index for index, item in enumerate(corruptions) if item.name == name and item.severity]
    return indices if len(indices) == len(SEVERITIES) else []
