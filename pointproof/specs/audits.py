"""The result of an audit. Rates are in [0, 1], and intervals are 95% Wilson intervals."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.base import Text
from pointproof.specs.corruption_results import (
    CorruptionBaselineEntry,
    CorruptionComparison,
    CorruptionResult,
)
from pointproof.specs.curves import AccuracyCurve
from pointproof.specs.history import History
from pointproof.specs.results import Distances, Inputs, Provenance, Result, Unreadable
from pointproof.specs.results import Interval as Interval
from pointproof.specs.results import Rate as Rate


class ClassCounts(Result):
    n: int = 0
    correct: int = 0
    fooled: int = 0


class Cell(Result):
    """One attack from one source model, scored by one model with one defense or none."""

    run: int
    source: str
    attack: str
    variant: str
    """The attack with the parameters that differ from its defaults."""
    parameters: dict[str, Any]
    budget: BudgetSpec | None
    """Null for external clouds (`adversarial`)."""
    model: str
    defense: str | None
    adaptive: bool
    n: int
    correct: int
    """Shapes that the model classifies correctly when clean, without the defense."""
    fooled: int
    """Those of `correct` that it misclassifies after the attack, with the defense."""
    asr: float | None
    """`fooled` ÷ `correct`. Null if `correct` is 0, or if only still-robust shapes were attacked."""
    asr_interval: Interval | None
    resampled_asr: float | None = None
    """For adversarial meshes: the mean, over `correct`, of the fraction of fresh samples that succeed."""
    resampled_asr_interval: Interval | None = None
    """It counts shapes, not samples, because the samples of one shape are not independent."""
    accuracy: float | None
    """The fraction of all `n` shapes that it classifies correctly after the attack."""
    top1_error: float | None
    clean_accuracy: float
    defended_accuracy: float | None
    """Clean accuracy with the defense."""
    defended_asr: Rate | None
    """ASR among the shapes that the defended model classifies correctly when clean."""
    targeted: Rate | None
    """How many of `correct` were classified as the target class."""
    also_broken: int | None
    """If only still-robust shapes were attacked (`survivors_only`): how many of them were fooled."""
    distances: Distances
    """Means over the `n` shapes, on the unit sphere."""
    queries: float | None = None
    """For a query attack: the mean of `queries` over the shapes that were correct when clean."""
    distances_std: Distances | None = None
    """Their sample standard deviations. Null if `n` is 1, and in the results of version 0.1."""
    history: History | None = None
    """If the attack's `history` is set and this model and defense were attacked: means by step."""
    spectrum: dict[int, float]
    """The mean fraction of the perturbation's energy within each number of lowest frequencies."""
    classes: dict[str, ClassCounts]
    measured_budget: dict[str, float] = Field(default_factory=dict)
    """The smallest budget of each kind that contains all `n` perturbations, on the unit sphere."""

    @property
    def has_source(self) -> bool:
        """False for the one unnamed set of external clouds. A named set stands beside `source`'s attacks."""
        return self.variant != "external"


class CleanAccuracy(Result):
    model: str
    accuracy: Rate
    card_accuracy: float | None
    defended: dict[str, Rate]
    low_frequency: dict[int, Rate]
    """Accuracy on only this many of each cloud's lowest frequencies."""


class BaselineEntry(Result):
    """Which shapes were robust for one model, defense and budget, and under which attacks."""

    model: Text
    defense: Text | None
    budget: BudgetSpec | None
    white_box: bool
    """False for a model that only scored clouds transferred from other models."""
    survivors: Annotated[str, Field(pattern="^[01-]*$")]
    """A character for each shape, in order: 1 is robust, 0 misclassified, - not scored."""
    auto_version: int | None = None
    """The version of `auto` that attacked every shape at this budget, through this defense. Null if none."""
    attack_runs: list[Text] = Field(default_factory=list)
    """Each run that was counted, with its defense, source, target and protocol where they apply."""


class RobustAccuracy(BaselineEntry):
    """The fraction of shapes that are classified correctly when clean and after every attack within a budget.

    It is an upper bound: a stronger attack can only lower it.
    """

    accuracy: Rate
    attacks: list[str]
    adaptive: bool
    gated: bool
    """Whether the verdict is about this entry."""
    classes: dict[str, Rate]


class Baseline(Result):
    """The part of an earlier audit's result that a comparison needs."""

    complete: bool = True
    shapes_sha256: Text
    robust_accuracy: list[BaselineEntry]
    provenance: Inputs | None = None
    corruptions: list[CorruptionBaselineEntry] = Field(default_factory=list)


class Comparison(Result):
    """An exact McNemar test against the baseline, on the shapes that both audits scored."""

    model: str
    baseline_model: str
    defense: str | None
    budget: BudgetSpec | None
    before: float
    after: float
    lost: int
    """Shapes that were robust in the baseline and no longer are."""
    gained: int
    p_value: float
    """One-sided: the probability of losing this many if the model were no weaker."""
    weaker: bool


class TransferMatrix(Result):
    """ASR without defenses, from each source model to each evaluated one."""

    attack: str
    matrix: dict[str, dict[str, float | None]]
    mean: float | None
    """Over the pairs of two different models."""


class AugmentationDrop(Result):
    """Transfer ASR on a model, and on its augmented version, whose name ends in `-aug`."""

    attack: str
    source: str
    model: str
    plain: float
    augmented: float
    drop: float | None
    """As a fraction of `plain`."""


class OutsideGate(Result):
    """Attacks whose budget the gate does not contain. They do not count toward the verdict."""

    model: str
    defense: str | None
    budget: BudgetSpec
    attacks: list[str]
    accuracy: Rate
    """Robust accuracy within `budget`."""
    stronger: bool
    """Whether `accuracy` is lower than at the gate's budget."""


class Verdict(Result):
    outcome: Literal["pass", "fail", "inconclusive"]
    reasons: list[str]
    min_robust_accuracy: float | None
    shapes_needed: int | None = None
    """How many shapes would pass at the measured rate. Null unless more shapes alone would settle it."""
    budget: BudgetSpec | None = None
    """The gate's budget. Null for external clouds with no `gate`."""
    split: str | None = None
    """The split that the shapes were taken from."""
    shapes: int | None = None
    """How many shapes were scored at the gate's budget."""
    outside_gate: list[OutsideGate] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    """Limits of the verdict that do not change its outcome."""


class SkippedAttack(Result):
    """An attack that could not run on some readable shapes."""

    attack: str
    shapes: int
    """How many shapes it did not run on."""
    example: str
    """The name of the first of them."""
    cause: str
    """Why it did not run on `example`."""


class AuditProvenance(Inputs):
    dataset: str
    split: str | None = None
    suite: str | None
    seed: int
    protocol: str
    workers: list[Provenance]


class AuditResult(Result):
    complete: bool
    """False while the audit runs, or if it was stopped."""
    shapes: int
    shapes_sha256: str
    gate: BudgetSpec | None
    verdict: Verdict | None
    """Null unless a minimum, a maximum or a `baseline` was given."""
    clean: list[CleanAccuracy]
    robust_accuracy: list[RobustAccuracy]
    curves: list[AccuracyCurve] = Field(default_factory=list)
    """Bounds on robust accuracy at every size, from `min-norm` and from certificates."""
    cells: list[Cell]
    transfer: list[TransferMatrix]
    augmentation: list[AugmentationDrop]
    comparison: list[Comparison]
    corruptions: list[CorruptionResult] = Field(default_factory=list)
    """An entry for each model, without a defense and then with each."""
    corruption_comparison: list[CorruptionComparison] = Field(default_factory=list)
    unreadable: list[Unreadable]
    """Shapes that could not be read, or given to the model."""
    skipped: list[SkippedAttack] = Field(default_factory=list)
    warnings: list[str]
    provenance: AuditProvenance
