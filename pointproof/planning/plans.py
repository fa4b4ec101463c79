"""A job's plan: its model versions, its attack runs, and their division into tasks.

The plan is fixed before its first task runs, so results do not depend on which worker runs which task.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter

from pointproof.planning.costs import InputSize, ShapeSize
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.attacks import Attack
from pointproof.specs.attacks.any_budget import Auto
from pointproof.specs.attacks.mesh import FRESH_SAMPLE_COUNT
from pointproof.specs.audits import Baseline
from pointproof.specs.base import Spec
from pointproof.specs.cards import Card
from pointproof.specs.corruptions import Corruption
from pointproof.specs.defenses import Chain, LowPass, format_chain_name
from pointproof.specs.jobs import Protocol
from pointproof.specs.results import Inputs, ModelUsed, Unreadable
from pointproof.specs.voting import get_voting_defense


class ModelVersion(Spec):
    """One version of a model."""

    card: Card
    weights_sha256: str
    version: int | None = None
    """Null for a model of the zoo."""


class Run(Spec):
    """One way of generating a cloud from each shape: an attack on one model, external clouds, or none."""

    source: str
    """The model that is attacked, and whose card says how meshes are sampled."""
    attack: Attack | None = None
    through: Chain | None = None
    """The defense that an adaptive attack runs through."""
    external: bool = False
    """Whether the adversarial clouds were uploaded. With no attack either, clean clouds are scored."""
    external_name: str | None = None
    """The name of its set of external clouds. The job stores each set's entries after the shapes' own."""
    corrupted: bool = False
    """Whether it scores the plan's `corruptions`, in which case it stores no cloud."""
    round: int = 0
    """Above 0, it takes only the shapes that are still robust after the earlier rounds."""
    always_computed: bool = False
    """Whether its clouds are generated even in a `rescoring` plan, because the verdict needs them."""

    @property
    def is_clean(self) -> bool:
        return self.attack is None and not (self.external or self.corrupted)

    @property
    def is_auto(self) -> bool:
        return isinstance(self.attack, Auto)

    @property
    def is_control(self) -> bool:
        """Whether its attack never queries the model."""
        return self.attack is not None and not self.attack.passes

    @property
    def variant(self) -> str | None:
        if self.corrupted:
            return "corruptions"
        if self.external_name:
            return f"external({self.external_name})"
        return "external" if self.external else self.attack.variant if self.attack else None

    @property
    def budget(self) -> BudgetSpec | None:
        return self.attack.budget if self.attack else None


class TaskSpec(Spec):
    """One task's work. All tasks of a stage end before any of the next begins."""

    action: Literal["attack", "predict", "run", "check", "summarize", "read-dataset", "check-model"]
    stage: int = 0
    run: int = 0
    positions: tuple[int, ...] = (0,)
    cost: float = 1


class Plan(Spec):
    """The base of the plans of jobs that run models on shapes."""

    model_versions: dict[str, ModelVersion] = Field(default_factory=dict)
    """Every classifier and auxiliary network, by the name that the request gave it."""
    runs: tuple[Run, ...] = ()
    models: tuple[str, ...] = ()
    """The models that score each cloud."""
    defenses: tuple[Chain, ...] = ()
    up: str | None = None
    is_up_inferred: bool = False
    """Whether `up` was resolved for the source model, and not stated in the request."""
    seed: int = 0
    target: str | None = None
    protocol: Protocol = "strict"
    input_sha256: str = ""
    input_sizes: dict[str, InputSize] = Field(default_factory=dict)
    """By source model. A source without one is costed by its card."""

    @property
    def inputs(self) -> Inputs:
        models = {
            name: ModelUsed(version=model.version, weights_sha256=model.weights_sha256)
            for name, model in self.model_versions.items()
        }
        return Inputs(input_sha256=self.input_sha256, models=models)

    @property
    def computes_spectrum(self) -> bool:
        return False

    def is_targeted(self, run: Run) -> bool:
        return self.target is not None and not run.is_auto

    def get_defense_chains(self, run: Run) -> list[Chain | None]:
        """Return the defenses with which a run's clouds are scored. None stands for no defense."""
        return [None, *self.defenses]

    def with_input_sizes(self, sizes: Iterable[ShapeSize]) -> Self:
        """Return this plan, costed for shapes of these sizes."""
        sizes = set(sizes)
        cards = {run.source: self.model_versions[run.source].card for run in self.runs}
        input_sizes = {source: InputSize.measure(card, sizes) for source, card in cards.items()}
        return self.model_copy(update={"input_sizes": input_sizes})

    def _get_input_size(self, run: Run) -> InputSize:
        return self.input_sizes.get(run.source) or InputSize.measure(self.model_versions[run.source].card, [])

    def estimate_cost(self, run: Run) -> float:
        """Return the approximate duration of a run on one shape, in PointNet passes."""
        return self._estimate_attack_cost(run) + self._estimate_scoring_cost(run)

    def _estimate_attack_cost(self, run: Run) -> float:
        if run.attack is None:
            return 0
        source, size = self.model_versions[run.source], self._get_input_size(run)
        is_stochastic = source.card.random or any(defense.random for defense in run.through or ())
        eot_sample_count = run.attack.draws if is_stochastic else 1
        copy_count = voting.attack_copies if (voting := get_voting_defense(run.through)) else 1
        step_cost = copy_count * size.estimate_pass_cost(source.card) + size.estimate_defense_cost(
            run.through
        )
        return run.attack.passes * eot_sample_count * step_cost

    def _estimate_scoring_cost(self, run: Run) -> float:
        size = self._get_input_size(run)
        models_cost = sum(size.estimate_pass_cost(self.model_versions[model].card) for model in self.models)
        cost = sum(
            models_cost * (voting.passes if (voting := get_voting_defense(chain)) else 1)
            + size.estimate_defense_cost(chain)
            for chain in self.get_defense_chains(run)
        )
        return cost * (FRESH_SAMPLE_COUNT if run.budget and run.budget.kind_info.returns_mesh else 1)


class PredictionPlan(Plan):
    kind: Literal["prediction"] = "prediction"

    def build_tasks(self) -> list[TaskSpec]:
        return [TaskSpec(action="predict", cost=self.estimate_cost(self.runs[0]))]


class AttackPlan(Plan):
    kind: Literal["attack"] = "attack"

    def build_tasks(self) -> list[TaskSpec]:
        return [TaskSpec(action="attack", cost=self.estimate_cost(self.runs[0]))]


class AuditPlan(Plan):
    kind: Literal["audit"] = "audit"
    dataset: str = ""
    split: str | None = None
    shapes: int = 1
    shapes_sha256: str = ""
    adversarial_sha256: str = ""
    """The digest of the external clouds, if there are any."""
    unreadable: tuple[Unreadable, ...] = ()
    suite: str | None = None
    rescoring: bool = False
    """Whether the clouds were copied from an earlier audit, and need only be scored. See `is_rescored`."""
    low_frequencies: tuple[int, ...] = ()
    check_accuracy: bool = False
    batch_size: int | None = None
    task_scale: int = 1
    """The size of a task as a multiple of a CPU worker's, unless `batch_size` is given."""
    gate: BudgetSpec | None = None
    min_robust_accuracy: float | None = None
    baseline: Baseline | None = None
    corruptions: tuple[Corruption, ...] = ()
    max_mce: float | None = None
    max_corruption_error: float | None = None

    @property
    def computes_spectrum(self) -> bool:
        return bool(self.low_frequencies)

    @property
    def asks_for_verdict(self) -> bool:
        """Whether it asks for a verdict on attacks."""
        return self.min_robust_accuracy is not None or bool(self.baseline and self.has_attacks)

    @property
    def has_attacks(self) -> bool:
        return any(run.attack or run.external for run in self.runs)

    @property
    def judges_corruptions(self) -> bool:
        return bool(self.corruptions and (self.max_mce or self.max_corruption_error or self.baseline))

    @property
    def task_count(self) -> int:
        return sum(-(-self.shapes // self._compute_batch_size(run)) for run in self.runs)

    def get_defense_chains(self, run: Run) -> list[Chain | None]:
        chains = super().get_defense_chains(run)
        if run.is_clean:
            chains += [(LowPass(m=m),) for m in self.low_frequencies]
        elif run.through:
            chains = [run.through]
        return list({format_chain_name(chain): chain for chain in chains}.values())

    def get_entry_offset(self, run_index: int) -> int:
        """Return where the run's inputs start among the job's stored entries."""
        if not self.runs[run_index].external_name:
            return 0
        return self.shapes * sum(bool(run.external_name) for run in self.runs[: run_index + 1])

    def is_rescored(self, run_index: int) -> bool:
        """Return True if the run's clouds were copied from an earlier audit, and are only scored."""
        return self.rescoring and not self.runs[run_index].always_computed

    def _estimate_attack_cost(self, run: Run) -> float:
        return 0 if self.rescoring and not run.always_computed else super()._estimate_attack_cost(run)

    def _estimate_scoring_cost(self, run: Run) -> float:
        return super()._estimate_scoring_cost(run) * (1 + run.corrupted * len(self.corruptions))

    def build_tasks(self) -> list[TaskSpec]:
        """Return the tasks by stage: clean accuracy, its check, each round of attacks, the summary."""
        tasks = [task for run_index in range(len(self.runs)) for task in self._split_run(run_index)]
        # A batch's attacks run consecutively, so they reuse its spectral basis and results arrive evenly.
        tasks.sort(key=lambda task: (task.stage, task.positions[0]))
        last_stage = max(task.stage for task in tasks) + 2
        return sorted(
            [*tasks, TaskSpec(action="check", stage=1), TaskSpec(action="summarize", stage=last_stage)],
            key=lambda task: task.stage,
        )

    def _compute_batch_size(self, run: Run) -> int:
        # Results depend on a batch's composition, so that of `auto` must not depend on what scores it.
        cost = (run.is_auto and self._estimate_attack_cost(run)) or self.estimate_cost(run)
        return self.batch_size or self._get_input_size(run).compute_batch_size(cost, self.task_scale)

    def _split_run(self, run_index: int) -> Iterator[TaskSpec]:
        run = self.runs[run_index]
        cost, batch_size = self.estimate_cost(run), self._compute_batch_size(run)
        for start in range(0, self.shapes, batch_size):
            positions = tuple(range(start, min(start + batch_size, self.shapes)))
            stage = 0 if run.is_clean else 2 + run.round
            yield TaskSpec(
                action="run", stage=stage, run=run_index, positions=positions, cost=cost * len(positions)
            )


class UploadPlan(Spec):
    """The plan of a job that validates an uploaded model or data set."""

    kind: Literal["model", "dataset"]
    input_sha256: str
    unstated_fields: tuple[str, ...] = ()
    """The card fields that the upload omitted, and that probing may therefore detect."""

    def build_tasks(self) -> list[TaskSpec]:
        return [TaskSpec(action="check-model" if self.kind == "model" else "read-dataset")]


JobPlan = Annotated[PredictionPlan | AttackPlan | AuditPlan | UploadPlan, Field(discriminator="kind")]
parse_plan = TypeAdapter[JobPlan](JobPlan).validate_python
