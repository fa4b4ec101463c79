"""The verdict: robust accuracy at the gate's budget, against a minimum and against a baseline."""

from collections.abc import Sequence

from pointproof.analysis.statistics import compute_mcnemar_p_value, compute_required_shape_count
from pointproof.planning.baselines import match_baseline_entries
from pointproof.planning.gate import list_gated_models
from pointproof.planning.plans import AuditPlan
from pointproof.specs.audits import Comparison, OutsideGate, RobustAccuracy, Verdict
from pointproof.specs.defenses import format_defended_model

SIGNIFICANCE_LEVEL = 0.05


def compare_with_baseline(plan: AuditPlan, entries: Sequence[RobustAccuracy]) -> list[Comparison]:
    if plan.baseline is None:
        return []
    comparisons, baseline_entries = [], match_baseline_entries(plan)
    for entry in (entry for entry in entries if entry.gated):
        baseline_entry = baseline_entries[entry.model, entry.defense]
        transitions = [
            before + after
            for before, after in zip(baseline_entry.survivors, entry.survivors, strict=True)
            if "-" not in before + after
        ]
        kept, lost, gained = transitions.count("11"), transitions.count("10"), transitions.count("01")
        p_value = compute_mcnemar_p_value(lost, gained)
        comparisons.append(
            Comparison(
                model=entry.model,
                baseline_model=baseline_entry.model,
                defense=entry.defense,
                budget=entry.budget,
                before=(kept + lost) / max(len(transitions), 1),
                after=(kept + gained) / max(len(transitions), 1),
                lost=lost,
                gained=gained,
                p_value=p_value,
                weaker=p_value < SIGNIFICANCE_LEVEL,
            )
        )
    return comparisons


def compute_verdict(
    plan: AuditPlan,
    entries: Sequence[RobustAccuracy],
    comparisons: Sequence[Comparison],
    inconclusive_reasons: Sequence[str],
) -> Verdict | None:
    """Return the verdict, if one was asked for. A failure stands whatever the `inconclusive_reasons`."""
    if not plan.asks_for_verdict:
        return None
    minimum = plan.min_robust_accuracy
    gated = [entry for entry in entries if entry.gated and entry.accuracy.of]
    inconclusive = [
        *inconclusive_reasons,
        *_check_coverage(plan, gated),
        *_check_test_power(plan, comparisons),
    ]
    passes, failures, too_few_shapes, required_counts = [], [], [], []
    for entry in gated:
        rate, interval = entry.accuracy.rate, entry.accuracy.interval
        if minimum is None or rate is None or interval is None:
            continue
        measurement = (
            f"{format_defended_model(entry.model, entry.defense)} has a robust accuracy of "
            f"{rate:.1%} ({interval[0]:.1%} to {interval[1]:.1%})"
        )
        if rate <= minimum:
            failures.append(f"{measurement}, which does not exceed the minimum of {minimum:.1%}")
        elif interval[0] >= minimum:
            passes.append(f"{measurement}, above the minimum of {minimum:.1%}")
        else:
            too_few_shapes.append(f"{measurement}, and that interval includes the minimum of {minimum:.1%}")
            required_counts.append(compute_required_shape_count(rate, minimum))
    for comparison in comparisons:
        finding = "is weaker than" if comparison.weaker else "is not measurably weaker than"
        (failures if comparison.weaker else passes).append(
            f"{format_defended_model(comparison.model, comparison.defense)} {finding} the baseline: "
            f"from {comparison.before:.1%} to {comparison.after:.1%} (p = {comparison.p_value:.2g})"
        )
    # With a baseline, more shapes would need a new baseline too.
    needs_only_shapes = not (failures or inconclusive or plan.baseline)
    return Verdict(
        outcome="fail" if failures else "inconclusive" if inconclusive or too_few_shapes else "pass",
        reasons=[*failures, *inconclusive, *too_few_shapes] or passes,
        min_robust_accuracy=minimum,
        shapes_needed=max(required_counts, default=None) if needs_only_shapes else None,
        budget=plan.gate,
        split=plan.split,
        shapes=min((entry.accuracy.of for entry in gated), default=0),
        outside_gate=_list_outside_gate(plan, entries, gated),
        notes=_list_notes(plan),
    )


def _check_coverage(plan: AuditPlan, gated: Sequence[RobustAccuracy]) -> list[str]:
    """Return a reason for each gated model that `auto` did not attack at the gate's budget."""
    if plan.gate is None:
        return ["external clouds have no budget, so they cannot pass: set `gate` to run `auto` at one"]
    auto_versions = {(entry.model, entry.defense): entry.auto_version for entry in gated}
    return [
        f"`auto` did not attack {format_defended_model(*key)} at {plan.gate}"
        + ", because an older version planned this audit: submit it again" * (key in auto_versions)
        for key in list_gated_models(plan)
        if not auto_versions.get(key)
    ]


def _check_test_power(plan: AuditPlan, comparisons: Sequence[Comparison]) -> list[str]:
    """Return a reason for each comparison that could have missed a weaker model for lack of shapes."""
    reasons = []
    for comparison in comparisons:
        survivors = match_baseline_entries(plan)[comparison.model, comparison.defense].survivors
        name, robust_count = format_defended_model(comparison.model, comparison.defense), survivors.count("1")
        if "-" in survivors:
            reasons.append(f"the baseline has no result for {name} on {survivors.count('-')} of the shapes")
        elif (
            comparison.lost > comparison.gained
            and compute_mcnemar_p_value(robust_count, 0) >= SIGNIFICANCE_LEVEL
        ):
            reasons.append(
                f"{name} lost {comparison.lost} of the baseline's {robust_count} robust shapes, "
                "which are too few for any loss to be significant"
            )
    return reasons


def _list_outside_gate(
    plan: AuditPlan, entries: Sequence[RobustAccuracy], gated: Sequence[RobustAccuracy]
) -> list[OutsideGate]:
    gate_rates = {(entry.model, entry.defense): entry.accuracy.rate or 0 for entry in gated}
    outside = []
    for entry in entries:
        gate_rate, rate = gate_rates.get((entry.model, entry.defense)), entry.accuracy.rate
        if (
            gate_rate is None
            or rate is None
            or not (plan.gate and entry.budget)
            or plan.gate.allows(entry.budget)
        ):
            continue
        runs = [run for run in plan.runs if run.budget == entry.budget]
        attacks = [run for run in runs if not run.is_control] or runs
        outside.append(
            OutsideGate(
                model=entry.model,
                defense=entry.defense,
                budget=entry.budget,
                attacks=list(dict.fromkeys(str(run.variant) for run in attacks)),
                accuracy=entry.accuracy,
                stronger=rate < gate_rate,
            )
        )
    return sorted(outside, key=lambda item: item.accuracy.rate or 0)


def _list_notes(plan: AuditPlan) -> list[str]:
    gated_models = {model for model, _ in list_gated_models(plan)}
    notes = [
        f"{model} only scored transferred clouds, and is not part of the verdict"
        for model in plan.models
        if model not in gated_models
    ]
    if plan.gate and any(run.external and not run.external_name for run in plan.runs):
        notes.append(
            f"the external clouds were assumed to be within {plan.gate}, and count toward the verdict"
        )
    return notes
