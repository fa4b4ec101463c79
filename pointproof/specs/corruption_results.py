"""The results of corruptions. They follow the benchmarks' recipes, and are not their official files."""

from typing import Annotated

from pydantic import Field

from pointproof.specs.base import Text
from pointproof.specs.corruptions import MAX_CORRUPTIONS
from pointproof.specs.results import Interval, Rate, Result

RECIPE_NOTE = (
    "Corruptions are generated from the audit's seed by the recipes of ModelNet-C and ModelNet40-C. "
    "They are not those benchmarks' official files, so report the figures as following their recipes."
)


class CorruptionLevel(Result):
    """One kind of corruption at one strength."""

    index: int
    """Its index in the audit's expanded `corruptions`, and in each evaluation's `corrupted`."""
    variant: str
    severity: int | None
    size: float
    units: str
    description: str
    accuracy: Rate


class CorruptionKindResult(Result):
    name: str
    error: float
    """The mean over `levels` of 1 − accuracy."""
    ce: float | None
    """The mean error of the five severities ÷ the published DGCNN's. Null outside ModelNet-C."""
    relative_ce: float | None
    """The same ratio for the loss of accuracy from the clean shapes."""
    levels: list[CorruptionLevel]


class CorruptionBaselineEntry(Result):
    """How many corrupted versions of each shape one model, with one defense or none, classified correctly."""

    model: Text
    defense: Text | None
    gated: bool
    """Whether a verdict is about this entry."""
    protocol: Text
    variants: list[Text]
    correct_counts: list[Annotated[int, Field(ge=0, le=MAX_CORRUPTIONS)] | None]
    """For each shape, in order: a count of `variants`, or null if it was not scored."""


class CorruptionResult(CorruptionBaselineEntry):
    run: int
    """The run whose samples hold the predictions."""
    clean_accuracy: Rate
    mean_error: float
    """The mean over all `variants` of 1 − accuracy. This is ModelNet40-C's score."""
    mean_error_interval: Interval
    mce: float | None
    """ModelNet-C's score: the mean `ce` of its seven kinds. Null unless all of them ran at all severities."""
    mce_interval: Interval | None
    relative_mce: float | None
    kinds: list[CorruptionKindResult]
    note: str = RECIPE_NOTE


class CorruptionComparison(Result):
    """An exact paired permutation test against the baseline, on the shapes that both audits scored."""

    model: str
    baseline_model: str
    defense: str | None
    before: float
    """The baseline's mean error."""
    after: float
    worse: int
    """Shapes with fewer correctly classified versions than in the baseline."""
    better: int
    p_value: float
    """One-sided: the probability of this large an increase if the model were no weaker."""
    weaker: bool
