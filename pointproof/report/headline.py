"""The verdict's figures and sentences, which lead the report and end the terminal output."""

from pointproof.report.formatting import format_percent
from pointproof.specs.audits import AuditResult, OutsideGate, Rate, RobustAccuracy, SkippedAttack
from pointproof.specs.defenses import format_defended_model

_MAX_WEAKEST_CLASSES = 8


def list_gated_entries(result: AuditResult) -> list[RobustAccuracy]:
    return [entry for entry in result.robust_accuracy if entry.gated and entry.accuracy.of]


def get_clean_accuracy(result: AuditResult, entry: RobustAccuracy) -> Rate:
    """Return the clean accuracy of `entry`'s model with `entry`'s defense."""
    clean = next(clean for clean in result.clean if clean.model == entry.model)
    return clean.defended[entry.defense] if entry.defense else clean.accuracy


def describe_caveat(entry: RobustAccuracy) -> str:
    """Return why `entry` is likely to overestimate robust accuracy, or an empty string."""
    if entry.budget is None or entry.auto_version:
        return ""
    if not entry.white_box:
        return "not attacked directly"
    return "no adaptive attack" if entry.defense and not entry.adaptive else "auto did not run at this budget"


def describe_scope(result: AuditResult) -> str:
    """Return the verdict's budget, split and shape count. Older stored results lack the split."""
    verdict = result.verdict
    assert verdict is not None
    split = f" Split: {verdict.split}." if verdict.split else ""
    has_attacks = result.gate or result.cells
    scope = (
        f"Budget: {result.gate or 'none'}."
        if has_attacks
        else f"Corruptions: {len(result.corruptions[0].variants)}."
    )
    return f"{scope}{split} Shapes: {verdict.shapes or result.shapes:,}."


def describe_shapes_needed(result: AuditResult) -> str:
    if not (result.verdict and result.verdict.shapes_needed):
        return ""
    return f"Audit about {result.verdict.shapes_needed:,} shapes instead of {result.shapes:,} to settle it."


def describe_outside_gate(item: OutsideGate) -> str:
    return (
        f"{'Stronger, but outside' if item.stronger else 'Outside'} the gate: at {item.budget} "
        f"({', '.join(item.attacks)}), {format_defended_model(item.model, item.defense)} "
        f"has a robust accuracy of {format_percent(item.accuracy.rate)}."
    )


def describe_skipped_attack(skipped: SkippedAttack) -> str:
    summary = f"{skipped.attack} did not run on {skipped.shapes:,} of the shapes"
    return f"{summary}, such as {skipped.example}: {skipped.cause}"


def list_weakest_classes(entry: RobustAccuracy) -> list[tuple[str, Rate]]:
    """Return the classes with a misclassified shape, by ascending rate and then descending shape count."""
    classes = [(label, rate) for label, rate in entry.classes.items() if rate.count < rate.of]
    return sorted(classes, key=lambda item: (item[1].rate, -item[1].of, item[0]))[:_MAX_WEAKEST_CLASSES]
