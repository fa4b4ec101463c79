"""The evaluator's input and output records, which include the geometry."""

from dataclasses import dataclass

from pointproof.shapes.shape import Shape
from pointproof.specs.results import Sample


@dataclass(frozen=True)
class EvaluationInput:
    """A shape to evaluate. `name` is part of its seeds, and is empty for a single upload."""

    shape: Shape
    position: int = 0
    name: str = ""
    label: str | None = None
    adversarial: Shape | None = None
    """An externally generated adversarial cloud."""
    target: str | None = None
    """In a targeted attack, overrides the plan's `target`."""


@dataclass(frozen=True)
class EvaluatedSample:
    """A sample and its clouds, in the file's frame and units. A sample with an `error` may have no clouds."""

    sample: Sample
    clean: Shape | None = None
    adversarial: Shape | None = None
