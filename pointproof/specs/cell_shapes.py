"""An audit's heat maps, and the shapes behind each cell."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.base import Spec, Text
from pointproof.specs.results import ClassScore, Distances, Rate, Result

Metric = Literal[
    "asr", "defended_asr", "also_broken", "targeted", "clean_accuracy", "robust_accuracy", "corruption_error"
]


class CellQuery(Spec):
    """Identifies a rate. Each cell of an audit's grids carries its own."""

    metric: Metric
    model: Text
    defense: Text | None = None
    run: int | None = Field(None, ge=0, lt=2**31)
    """Required for all but the two accuracies."""
    budget: Text | None = None
    """For `robust_accuracy`, as the grids give it. External clouds have none."""
    corruption: int | None = Field(None, ge=0)
    """For `corruption_error`: a level's `index`."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if (self.run is None) != self.metric.endswith("_accuracy"):
            raise ValueError("give `run` unless `metric` is `clean_accuracy` or `robust_accuracy`")
        if (self.corruption is None) == (self.metric == "corruption_error"):
            raise ValueError("give `corruption` exactly if `metric` is `corruption_error`")
        return self


def format_budget_key(budget: BudgetSpec | None) -> str | None:
    """Return the `budget` of a `CellQuery`, which unlike `str(budget)` is not rounded."""
    return f"{budget.kind}:{budget.size!r},units={budget.units}" if budget else None


class CellShape(Result):
    position: int
    name: str
    label: str | None
    target: str | None
    attack: str | None
    """The attack or corruption that gave `prediction`. Null if that is for the clean cloud."""
    clean: ClassScore
    """The prediction for the clean cloud, without the defense."""
    prediction: ClassScore | None
    """The prediction that the cell is about, with its defense. Null if a corrupted cloud got none."""
    distances: Distances | None
    path: str | None
    """Below the audit's URL: the parent of `scene`, `preview.png` and the clouds. Null for a clean cloud."""


class GridHeading(Result):
    name: str
    detail: str
    tag: str


class GridCell(Result):
    rate: Rate
    query: CellQuery
    """The parameters of `cell-shapes` that list the `rate.count` shapes."""
    note: str
    survivors_only: bool
    """If so, show only the counts: the still-robust shapes are a biased sample."""


class GridTable(Result):
    title: str
    expanded: bool
    """False if the report collapses it at first."""
    rows: list[GridHeading]
    columns: list[GridHeading]
    cells: list[list[GridCell | None]]
    """By row and column. Null where nothing was run."""


class GridSection(Result):
    id: str
    title: str
    palette: Literal["good", "bad"]
    """Whether a high rate is good or bad."""
    counted: str
    """What the shapes in a cell's `rate.count` are."""
    uncounted: str
    """What the other shapes of its `rate.of` are."""
    grids: list[GridTable]
