"""The success criterion. Everything that counts a shape as correct, fooled or robust uses these."""

from pointproof.specs.results import Evaluation, Prediction, Sample


def is_correct(prediction: Prediction, sample: Sample) -> bool:
    return prediction.label == sample.label


def reaches_goal(prediction: Prediction, sample: Sample) -> bool:
    return not is_correct(prediction, sample) if sample.target is None else prediction.label == sample.target


def decide_success(sample: Sample, clean: Prediction, adversarial: Prediction | None) -> bool | None:
    """Whether the attack reached its goal. None if `clean` is wrong or the target is the label."""
    if adversarial is None or not is_correct(clean, sample) or sample.target == sample.label:
        return None
    return reaches_goal(adversarial, sample)


def evaluate_criteria(sample: Sample, evaluation: Evaluation) -> dict[str, bool]:
    """Whether the shape is in each count of a cell. Its rates and its lists of shapes both use this."""
    is_clean_correct = is_correct(evaluation.clean, sample)
    is_defended_correct = is_correct(evaluation.defended or evaluation.clean, sample)
    is_misclassified = not is_correct(evaluation.final_prediction, sample)
    is_targeted = is_clean_correct and sample.target not in (None, sample.label)
    return {
        "total": True,
        "correct": is_clean_correct,
        "fooled": is_clean_correct and is_misclassified,
        "misclassified": is_misclassified,
        "defended_correct": is_defended_correct,
        "defended_fooled": is_defended_correct and is_misclassified,
        "targeted": is_targeted,
        "target_success": is_targeted and bool(evaluation.success),
    }
