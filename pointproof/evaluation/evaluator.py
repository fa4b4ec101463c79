"""The evaluator: generates one run's adversarial clouds, measures them and has them scored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import groupby

import torch

from pointproof.analysis.criterion import is_correct
from pointproof.attacks.problem import Helpers
from pointproof.errors import InputError
from pointproof.evaluation.axes_hint import add_axes_hint
from pointproof.evaluation.corruptions import score_corruptions
from pointproof.evaluation.generation import AdversarialCloud, ProgressCallback, generate_clouds
from pointproof.evaluation.inference import Predictor
from pointproof.evaluation.measurement import measure_sample
from pointproof.evaluation.preparation import AttackNotApplicableError, PreparedInput, prepare_inputs
from pointproof.evaluation.scoring import score_samples
from pointproof.planning.plans import AuditPlan, Plan, Run
from pointproof.specs.budget_kinds import BUDGET_KINDS
from pointproof.specs.defenses import format_chain_name
from pointproof.specs.records import EvaluatedSample, EvaluationInput
from pointproof.specs.results import Provenance, Sample

_VERSION = version("pointproof")
_INVALID_GRADIENTS_WARNING = (
    "the model's gradient was zero throughout, or not finite, so this failure is no sign of robustness"
)
_RECONSTRUCTION_WARNING = (
    "the cloud has no triangles, so the points were sampled from a Poisson surface fitted to it"
)


class Evaluator:
    """Executes the runs of one plan.

    Args:
        helpers: Loads the classifier or auxiliary network that the plan pins under a name.
    """

    def __init__(
        self, plan: Plan, helpers: Helpers, progress: ProgressCallback = lambda fraction: None
    ) -> None:
        self._plan, self._helpers, self._progress = plan, helpers, progress

    def run(
        self, run_index: int, inputs: Sequence[EvaluationInput], previous_samples: Sequence[Sample] = ()
    ) -> list[EvaluatedSample]:
        """Generate and score one run's clouds. A shape that cannot be used has its `error` or `skipped` set.

        `previous_samples` holds these shapes' samples from earlier stages.
        """
        run = self._plan.runs[run_index]
        self._progress(0)
        if run.corrupted and isinstance(self._plan, AuditPlan):
            pairs = [(source, self._create_sample(run_index, source)) for source in inputs]
            score_corruptions(self._plan, pairs, self._helpers, self._progress)
            return [EvaluatedSample(sample) for _, sample in pairs]
        if run.round:
            inputs = [source for source in inputs if self._is_still_robust(run, source, previous_samples)]
        failures, groups = [], defaultdict(list)
        for source, result in zip(
            inputs, prepare_inputs(inputs, run, self._plan, self._helpers), strict=True
        ):
            if isinstance(result, InputError):
                field = "skipped" if isinstance(result, AttackNotApplicableError) else "error"
                sample = self._create_sample(run_index, source).model_copy(update={field: str(result)})
                failures.append(EvaluatedSample(sample))
            else:
                groups[len(result.cloud.vertices), bool(result.frames)].append(result)
        samples = []
        for group_index, group in enumerate(groups.values()):

            def report_progress(fraction: float, group_index: int = group_index) -> None:
                self._progress((group_index + fraction) / len(groups))

            results = self._generate(run, group, report_progress)
            for prepared, adversarial in zip(group, results, strict=True):
                report_progress(1 if run.attack else 0)
                samples.append(self._build_sample(run_index, prepared, adversarial))
        scored = [*map(_confirm_invalid_gradients, self._score(run, samples, previous_samples))]
        if not isinstance(self._plan, AuditPlan):  # an audit checks the axes on its clean accuracy
            model, predictor = self._helpers(run.source), Predictor(self._helpers, self._plan.seed)
            scored = [add_axes_hint(evaluated, model, predictor) for evaluated in scored]
        return sorted(scored + failures, key=lambda evaluated: evaluated.sample.position)

    def rescore(
        self, samples: Sequence[EvaluatedSample], previous_samples: Sequence[Sample]
    ) -> list[EvaluatedSample]:
        """Score clouds that another audit generated."""
        results: list[EvaluatedSample] = []
        for (run_index, has_clouds), group in groupby(samples, lambda s: (s.sample.run, s.clean is not None)):
            run = self._plan.runs[run_index]
            batch = list(group)
            results += self._score(run, batch, previous_samples) if has_clouds else batch
        return results

    def _score(
        self, run: Run, samples: Sequence[EvaluatedSample], previous_samples: Sequence[Sample]
    ) -> list[EvaluatedSample]:
        fraction = 1 if run.attack else 0
        return score_samples(
            samples, run, self._plan, self._helpers, previous_samples, lambda: self._progress(fraction)
        )

    def _generate(
        self, run: Run, inputs: Sequence[PreparedInput], progress: ProgressCallback
    ) -> Sequence[AdversarialCloud | None]:
        if run.attack:
            return generate_clouds(inputs, run, self._plan, self._helpers, progress)
        external_clouds = [prepared.source.adversarial if run.external else None for prepared in inputs]
        return [AdversarialCloud(cloud) if cloud else None for cloud in external_clouds]

    def _is_still_robust(self, run: Run, source: EvaluationInput, previous_samples: Sequence[Sample]) -> bool:
        """Whether the source model still classifies the shape correctly with any of this run's defenses."""
        assert run.budget is not None
        unbroken_defenses = {format_chain_name(chain) for chain in self._plan.get_defense_chains(run)}
        for sample in previous_samples:
            other = self._plan.runs[sample.run]
            is_within_budget = other.round < run.round and other.budget and run.budget.allows(other.budget)
            if (sample.position, other.source) == (source.position, run.source) and (
                other.is_clean or is_within_budget
            ):
                unbroken_defenses -= {
                    evaluation.defense
                    for evaluation in sample.evaluations
                    if evaluation.model == run.source and not is_correct(evaluation.final_prediction, sample)
                }
        return bool(unbroken_defenses)

    def _create_sample(self, run_index: int, source: EvaluationInput) -> Sample:
        run = self._plan.runs[run_index]
        return Sample(
            position=source.position,
            name=source.name,
            run=run_index,
            source=run.source,
            attack=run.variant,
            through=format_chain_name(run.through),
            label=source.label,
        )

    def _build_sample(
        self, run_index: int, prepared: PreparedInput, result: AdversarialCloud | None
    ) -> EvaluatedSample:
        device = self._helpers(self._plan.runs[run_index].source).device
        sample = self._create_sample(run_index, prepared.source)
        sample.label, sample.target, sample.input = prepared.label, prepared.target, prepared.describe()
        sample.warnings = [*prepared.source.shape.warnings, *prepared.cloud.warnings]
        sample.warnings += [_RECONSTRUCTION_WARNING] * sample.input.reconstructed
        sample.provenance = Provenance(
            version=_VERSION,
            torch=torch.__version__,
            device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            threads=torch.get_num_threads(),
            batch_size=result.batch_size if result else 1,
        )
        if result is None:
            return EvaluatedSample(sample, prepared.cloud)
        sample = sample.model_copy(update=dict(result.details, broken_gradients=result.has_invalid_gradients))
        sample = measure_sample(sample, prepared, result.cloud, device, self._plan.computes_spectrum)
        sample.sizes = sample.sizes | result.sizes
        sample.input_sizes = sample.input_sizes | {
            kind: result.sizes[kind] * prepared.transform.radius
            for kind, info in BUDGET_KINDS.items()
            if kind in result.sizes and info.measure == "length"
        }
        return EvaluatedSample(sample, prepared.cloud, result.cloud)


def _confirm_invalid_gradients(evaluated: EvaluatedSample) -> EvaluatedSample:
    """The loss also saturates for a confidently misclassified input, so warn only if the attack failed."""
    sample = evaluated.sample
    if not sample.broken_gradients:
        return evaluated
    has_failed = any(e.model == sample.source and e.success is False for e in sample.evaluations)
    warnings = sample.warnings + [_INVALID_GRADIENTS_WARNING] * has_failed
    return replace(
        evaluated, sample=sample.model_copy(update={"broken_gradients": has_failed, "warnings": warnings})
    )
