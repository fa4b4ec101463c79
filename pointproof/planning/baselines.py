"""Matching an audit with its baseline, and refusing a baseline that measured something else."""

from pointproof.errors import InputError
from pointproof.planning.corruptions import match_corruption_entries
from pointproof.planning.gate import DefendedModel, find_counted_runs, get_auto_version, list_gated_models
from pointproof.planning.pinning import find_replaced_dependencies
from pointproof.planning.plans import AuditPlan, Run
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.audits import BaselineEntry
from pointproof.specs.defenses import format_defended_model

_REGENERATE = "Audit the baseline's model again with this audit's options and `gate`, and use that result"


def match_baseline_entries(plan: AuditPlan) -> dict[DefendedModel, BaselineEntry]:
    """Return each gated model's baseline entry: that of the same name, or else the only one attacked."""
    assert plan.baseline is not None
    entries, matches = plan.baseline.robust_accuracy, {}
    for model, defense in list_gated_models(plan) if plan.has_attacks else ():
        comparable = [entry for entry in entries if (entry.defense, entry.budget) == (defense, plan.gate)]
        same_name = [entry for entry in comparable if _strip_version(entry.model) == _strip_version(model)]
        candidates = [entry for entry in same_name or comparable if entry.white_box] or same_name
        if len(candidates) != 1:
            available = "; ".join(
                _describe_entry(entry.model, entry.defense, entry.budget) for entry in entries[:10]
            )
            raise InputError(
                "the baseline has no unique result to compare with "
                f"{_describe_entry(model, defense, plan.gate)}. It has: {available}"
            )
        matches[model, defense] = candidates[0]
    return matches


def check_baseline(plan: AuditPlan) -> None:
    """Raise InputError, naming the difference, unless the same attacks count in the baseline and the plan."""
    assert plan.baseline is not None
    if not plan.baseline.complete:
        raise InputError("the baseline is an unfinished audit (`complete` is false): resume it first")
    shape_counts = {len(entry.survivors) for entry in plan.baseline.robust_accuracy}
    shape_counts |= {len(entry.correct_counts) for entry in plan.baseline.corruptions}
    if plan.baseline.shapes_sha256 != plan.shapes_sha256 or shape_counts - {plan.shapes}:
        raise InputError(
            "the baseline audited other shapes: use the same data set, `split`, `limit` and `seed`"
        )
    match_corruption_entries(plan)
    for (model, defense), entry in match_baseline_entries(plan).items():
        subject = _describe_entry(entry.model, defense, plan.gate)
        auto_version = get_auto_version(plan, model, defense, plan.gate)
        if entry.auto_version != auto_version:
            used = f"with version {entry.auto_version} of" if entry.auto_version else "without"
            raise InputError(
                f"the baseline measured {subject} {used} `auto`, and this audit runs version {auto_version}. "
                f"{_REGENERATE}"
            )
        expected, actual = set(entry.attack_runs), set(describe_counted_runs(plan, model, defense, plan.gate))
        differences = [
            f"only {audit} has {'; '.join(sorted(runs))}"
            for audit, runs in (("the baseline", expected - actual), ("this audit", actual - expected))
            if runs
        ]
        if differences:
            raise InputError(
                f"the baseline measured {subject} with other attacks: {', and '.join(differences)}. "
                f"{_REGENERATE}"
            )
        counted_runs = find_counted_runs(plan, defense, plan.gate).values()
        if replaced := find_replaced_dependencies(plan, model, defense, counted_runs):
            raise InputError(
                f"the baseline measured {subject} with other weights of the zoo's {', '.join(replaced)}. "
                f"{_REGENERATE}"
            )


def describe_counted_runs(
    plan: AuditPlan, model: str, defense: str | None, budget: BudgetSpec | None
) -> list[str]:
    """Return a sorted description of each counted run, which is equal for two audits that are comparable."""
    return sorted(
        {_describe_run(plan, run, model) for run in find_counted_runs(plan, defense, budget).values()}
    )


def _describe_run(plan: AuditPlan, run: Run, model: str) -> str:
    qualifiers = {
        f"SHA-256 {plan.adversarial_sha256[:12]}": run.external,
        "adaptive": run.through,
        f"transferred from {_strip_version(run.source)}": run.attack and run.source != model,
        f"target {plan.target}": plan.is_targeted(run),
        f"protocol {plan.protocol}": plan.protocol != "strict" and not run.is_auto,
    }
    applicable = ", ".join(text for text, applies in qualifiers.items() if applies)
    return f"{run.variant} [{applicable}]" if applicable else str(run.variant)


def _describe_entry(model: str, defense: str | None, budget: BudgetSpec | None) -> str:
    return f"{format_defended_model(model, defense)} " + (f"at {budget}" if budget else "on external clouds")


def _strip_version(model: str) -> str:
    return model.partition("@")[0]
