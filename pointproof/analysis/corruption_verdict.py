"""The part of a verdict that is about corruptions: their maxima, and the comparison with a baseline."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from pointproof.analysis.paired_scores import compute_sign_flip_p_value
from pointproof.analysis.verdict import SIGNIFICANCE_LEVEL
from pointproof.planning.corruptions import match_corruption_entries
from pointproof.planning.plans import AuditPlan
from pointproof.specs.audits import Verdict
from pointproof.specs.corruption_results import CorruptionComparison, CorruptionResult
from pointproof.specs.defenses import format_defended_model

_Outcome = Literal["fail", "inconclusive", "pass"]
_OUTCOMES: tuple[_Outcome, ...] = "fail", "inconclusive", "pass"
_Finding = tuple[_Outcome, str]


def compare_corruptions(plan: AuditPlan, entries: Sequence[CorruptionResult]) -> list[CorruptionComparison]:
    comparisons, baseline_entries = [], match_corruption_entries(plan)
    for entry in entries:
        if baseline_entry := baseline_entries.get((entry.model, entry.defense)):
            pairs = zip(baseline_entry.correct_counts, entry.correct_counts, strict=True)
            before, after = np.array([pair for pair in pairs if None not in pair], np.int64).reshape(-1, 2).T
            p_value = compute_sign_flip_p_value(before - after)
            cloud_count = max(len(before) * len(entry.variants), 1)
            comparisons.append(
                CorruptionComparison(
                    model=entry.model,
                    baseline_model=baseline_entry.model,
                    defense=entry.defense,
                    before=1 - before.sum() / cloud_count,
                    after=1 - after.sum() / cloud_count,
                    worse=int((after < before).sum()),
                    better=int((after > before).sum()),
                    p_value=p_value,
                    weaker=p_value < SIGNIFICANCE_LEVEL,
                )
            )
    return comparisons


def add_corruption_findings(
    verdict: Verdict | None,
    plan: AuditPlan,
    entries: Sequence[CorruptionResult],
    comparisons: Sequence[CorruptionComparison],
) -> Verdict | None:
    """Combine the verdict on attacks, if any, with that on corruptions. The worse outcome stands."""
    if not plan.judges_corruptions:
        if verdict and plan.baseline and plan.baseline.corruptions:
            verdict.notes.append("the baseline's corruptions were not compared, since this audit has none")
        return verdict
    gated = [entry for entry in entries if entry.gated]
    findings: list[_Finding] = [(verdict.outcome, reason) for reason in verdict.reasons] if verdict else []
    findings += [finding for entry in gated for finding in _check_maxima(plan, entry)]
    findings += [finding for comparison in comparisons for finding in _check_comparison(plan, comparison)]
    scored_count = min((entry.clean_accuracy.of for entry in gated), default=0)
    if missing_count := len(plan.unreadable) + plan.shapes - scored_count:
        findings.append(("inconclusive", f"{missing_count} of the shapes were not scored under corruptions"))
    findings.sort(key=lambda finding: _OUTCOMES.index(finding[0]))
    outcome = findings[0][0]
    reasons = list(dict.fromkeys(text for kind, text in findings if kind != "pass" or outcome == "pass"))
    if verdict:
        shapes_needed = verdict.shapes_needed if reasons == verdict.reasons else None
        return verdict.model_copy(
            update={"outcome": outcome, "reasons": reasons, "shapes_needed": shapes_needed}
        )
    return Verdict(
        outcome=outcome,
        reasons=reasons,
        min_robust_accuracy=None,
        split=plan.split,
        shapes=scored_count,
        notes=["the verdict is about corruptions only, and says nothing about attacks"],
    )


def _check_maxima(plan: AuditPlan, entry: CorruptionResult) -> Iterator[_Finding]:
    for name, style, maximum, value, interval in (
        ("an mCE", ".3f", plan.max_mce, entry.mce, entry.mce_interval),
        (
            "a mean corruption error",
            ".1%",
            plan.max_corruption_error,
            entry.mean_error,
            entry.mean_error_interval,
        ),
    ):
        if maximum is None or value is None or interval is None:
            continue
        measurement = (
            f"{format_defended_model(entry.model, entry.defense)} has {name} of "
            f"{value:{style}} ({interval[0]:{style}} to {interval[1]:{style}})"
        )
        if value >= maximum:
            yield "fail", f"{measurement}, which is not below the maximum of {maximum:{style}}"
        elif interval[1] <= maximum:
            yield "pass", f"{measurement}, below the maximum of {maximum:{style}}"
        else:
            yield (
                "inconclusive",
                f"{measurement}, and that interval includes the maximum of {maximum:{style}}",
            )


def _check_comparison(plan: AuditPlan, comparison: CorruptionComparison) -> Iterator[_Finding]:
    name = format_defended_model(comparison.model, comparison.defense)
    finding = "is weaker than" if comparison.weaker else "is not measurably weaker than"
    yield (
        "fail" if comparison.weaker else "pass",
        f"{name} {finding} the baseline under corruptions: its mean error went "
        f"from {comparison.before:.1%} to {comparison.after:.1%} (p = {comparison.p_value:.2g})",
    )
    counts = match_corruption_entries(plan)[comparison.model, comparison.defense].correct_counts
    if None in counts:
        yield (
            "inconclusive",
            f"the baseline has no corruption result for {name} on {counts.count(None)} of the shapes",
        )
    elif comparison.after > comparison.before and 0.5 ** sum(map(bool, counts)) >= SIGNIFICANCE_LEVEL:
        yield (
            "inconclusive",
            f"{name} lost accuracy under corruptions, on too few shapes for any loss to be significant",
        )
