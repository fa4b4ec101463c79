"""Building the result of a single-shape job from its sample."""

from pointproof.errors import InputError
from pointproof.planning.plans import Plan
from pointproof.specs.results import AttackResult, DefendedPrediction, JobProvenance, PredictionResult, Sample


def build_attack_result(sample: Sample, plan: Plan, label_given: bool) -> AttackResult:
    provenance = _build_provenance(sample, plan)
    return AttackResult.model_validate(
        dict(sample)
        | dict(sample.source_evaluation)
        | {
            "label_source": "given" if label_given else "predicted",
            "evaluations": [
                evaluation
                for evaluation in sample.evaluations
                if evaluation.defense or evaluation.model != sample.source
            ],
            "provenance": provenance,
        }
    )


def build_prediction_result(sample: Sample, plan: Plan) -> PredictionResult:
    provenance = _build_provenance(sample, plan)
    undefended, *defended = sample.evaluations
    return PredictionResult.model_validate(
        dict((defended or [undefended])[0].final_prediction)
        | {
            "axes_hint": sample.axes_hint,
            "input": sample.input,
            "undefended": undefended.clean,
            "defenses": [
                DefendedPrediction(**dict(evaluation.final_prediction), defense=str(evaluation.defense))
                for evaluation in defended
            ],
            "provenance": provenance,
        }
    )


def _build_provenance(sample: Sample, plan: Plan) -> JobProvenance:
    if sample.error or sample.skipped or sample.provenance is None:
        raise InputError(sample.error or sample.skipped)
    return JobProvenance(**dict(sample.provenance), **dict(plan.inputs))
