"""Regenerating one scored corrupted cloud from the audit's seed."""

from collections.abc import Iterable

from pointproof.analysis.criterion import decide_success
from pointproof.corruptions.clean_sequence import sample_clean_input
from pointproof.errors import NotFoundError
from pointproof.planning.plans import AuditPlan
from pointproof.specs.records import EvaluatedSample, EvaluationInput
from pointproof.specs.results import Evaluation, Input, Prediction, Sample


def get_corrupted_prediction(evaluation: Evaluation, index: int) -> Prediction | None:
    if evaluation.corrupted is None or (label := evaluation.corrupted.labels[index]) is None:
        return None
    return Prediction(label=label, confidence=evaluation.corrupted.confidences[index])


def find_corrupted_sample(plan: AuditPlan, samples: Iterable[Sample]) -> Sample:
    """Return the one of a shape's `samples` that holds its predictions under corruptions."""
    if (sample := next((sample for sample in samples if plan.runs[sample.run].corrupted), None)) is None:
        raise NotFoundError("this audit scored no corruptions of a shape at that `position`")
    return sample


def regenerate_sample(
    plan: AuditPlan, source: EvaluationInput, sample: Sample, model: str, index: int
) -> EvaluatedSample:
    """Return what `model` scored under the corruption at `index`, in the form of an attack's sample.

    `sample` is that of `source` in the corruptions' run. The corrupted cloud is the result's `adversarial`.
    """
    evaluations = [item for item in sample.evaluations if item.model == model and item.corrupted]
    if not (evaluations and 0 <= index < len(plan.corruptions)):
        raise NotFoundError(
            f"{model!r} scored no corruption {index} of the shape at position {sample.position}"
        )
    corruption, shape = plan.corruptions[index], source.shape
    clean = sample_clean_input(source, plan.model_versions[model].card, plan.seed, plan.up, all_channels=True)
    predictions = [get_corrupted_prediction(evaluation, index) for evaluation in evaluations]
    fields = {
        "source": model,
        "attack": corruption.variant,
        "is_resampled": corruption.kind.selects_points,
        "input": Input(
            kind=shape.kind,
            triangles=None if shape.faces is None else len(shape.faces),
            points=len(clean.cloud.vertices),
            frames=len(clean.cloud.frames) or None,
            bounds=(shape.vertices.min(0).tolist(), shape.vertices.max(0).tolist()),
            up=clean.transform.up,
        ),
        "evaluations": [
            evaluation.model_copy(
                update={
                    "adversarial": prediction,
                    "success": decide_success(sample, evaluation.clean, prediction),
                    "corrupted": None,
                }
            )
            for evaluation, prediction in zip(evaluations, predictions, strict=True)
        ],
    }
    corrupted = clean.generate(corruption, plan.protocol == "paper")
    return EvaluatedSample(sample.model_copy(update=fields), clean.cloud, corrupted)
