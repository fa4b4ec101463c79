"""Execute one task of a plan. The library and the workers differ only in their result store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from pointproof.analysis.job_results import build_attack_result, build_prediction_result
from pointproof.analysis.summary import Summary
from pointproof.attacks.problem import Helpers
from pointproof.evaluation.accuracy_check import check_accuracy
from pointproof.evaluation.evaluator import Evaluator
from pointproof.evaluation.generation import ProgressCallback
from pointproof.planning.plans import AttackPlan, AuditPlan, Plan, PredictionPlan, TaskSpec
from pointproof.specs.records import EvaluatedSample, EvaluationInput
from pointproof.specs.results import Result, Sample


class ResultStore(Protocol):
    """A job's input shapes, and the samples that its finished tasks produced."""

    def load_inputs(self, positions: Sequence[int]) -> list[EvaluationInput]:
        """Return the inputs at `positions`, ordered by position."""

    def iterate_samples(self, positions: Sequence[int] | None = None) -> Iterable[Sample]:
        """Yield the samples at `positions` (default: all), ordered by position and then by run."""

    def load_evaluated_samples(self, run_index: int, positions: Sequence[int]) -> list[EvaluatedSample]:
        """Return one run's samples at `positions`, with their clouds."""


@dataclass(frozen=True)
class TaskOutput:
    """The caller stores this, so that a worker can commit it atomically with the task's status.

    Attributes:
        evaluated_samples: The samples and clouds to store.
        results: One for each input of an attack or a prediction; the summary from an audit's last task.
        warnings: The warnings that accompany `results`.
    """

    evaluated_samples: Sequence[EvaluatedSample] = ()
    results: Sequence[Result] = ()
    warnings: Sequence[str] = ()


def execute_task(
    plan: Plan,
    task: TaskSpec,
    store: ResultStore,
    load_model: Helpers,
    on_progress: ProgressCallback = lambda fraction: None,
) -> TaskOutput:
    """Execute `task`, reading its inputs from `store` and writing nothing.

    Args:
        load_model: Returns the model for a key of `plan.model_versions`.
        on_progress: Receives the completed fraction of this task. It may raise to abort the task.
    """
    evaluator = Evaluator(plan, load_model, on_progress)
    match plan, task.action:
        case PredictionPlan(), "predict":
            samples = evaluator.run(task.run, store.load_inputs(task.positions))
            predictions = [build_prediction_result(evaluated.sample, plan) for evaluated in samples]
            return TaskOutput(results=predictions, warnings=_collect_warnings(samples))
        case AttackPlan(), "attack":
            inputs = store.load_inputs(task.positions)
            samples = evaluator.run(task.run, inputs)
            results = [
                build_attack_result(evaluated.sample, plan, evaluation_input.label is not None)
                for evaluated, evaluation_input in zip(samples, inputs, strict=True)
            ]
            return TaskOutput(samples, results, _collect_warnings(samples))
        case AuditPlan() as audit_plan, "run":
            previous_samples = list(store.iterate_samples(task.positions)) if task.stage else []
            if audit_plan.is_rescored(task.run):
                copied_samples = store.load_evaluated_samples(task.run, task.positions)
                return TaskOutput(evaluator.rescore(copied_samples, previous_samples))
            offset = audit_plan.get_entry_offset(task.run)
            stored_inputs = store.load_inputs([offset + position for position in task.positions])
            inputs = [replace(source, position=source.position - offset) for source in stored_inputs]
            return TaskOutput(evaluator.run(task.run, inputs, previous_samples))
        case AuditPlan() as audit_plan, "check":
            summary = Summary(audit_plan, store.iterate_samples())
            check_accuracy(summary, store.load_evaluated_samples, load_model, lambda: on_progress(0))
            return TaskOutput()
        case AuditPlan() as audit_plan, "summarize":
            result = Summary(audit_plan, store.iterate_samples()).build_result(complete=True)
            return TaskOutput(results=[result], warnings=result.warnings)
    raise ValueError(f"{type(plan).__name__} has no action {task.action!r}")


def _collect_warnings(samples: Sequence[EvaluatedSample]) -> list[str]:
    return list(dict.fromkeys(warning for evaluated in samples for warning in evaluated.sample.warnings))
