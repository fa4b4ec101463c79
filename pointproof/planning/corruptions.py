"""The run that scores an audit's corruptions, and their match with a baseline."""

from pointproof.errors import InputError
from pointproof.planning.gate import DefendedModel, list_gated_models
from pointproof.planning.plans import AuditPlan, Run
from pointproof.specs.corruption_kinds import BASELINE_ACCURACIES
from pointproof.specs.corruption_results import CorruptionBaselineEntry
from pointproof.specs.corruptions import find_severity_indices
from pointproof.specs.defenses import format_defended_model
from pointproof.specs.jobs import AuditOptions


def add_corruption_run(plan: AuditPlan, options: AuditOptions) -> AuditPlan:
    """Return `plan` with the corruptions of `options`, or else with those that it inherited by rescoring."""
    corruptions = options.corruptions or plan.corruptions
    if not corruptions and (options.max_mce or options.max_corruption_error):
        raise InputError("`max_mce` and `max_corruption_error` need `corruptions`, such as 'modelnet-c'")
    if options.max_mce and not all(find_severity_indices(name, corruptions) for name in BASELINE_ACCURACIES):
        raise InputError(
            "mCE is defined only for all of 'modelnet-c': add it to `corruptions`, "
            "or set `max_corruption_error` instead of `max_mce`"
        )
    runs = plan.runs
    if corruptions and not any(run.corrupted for run in runs):
        runs += (Run(source=runs[0].source, corrupted=True, always_computed=plan.rescoring),)
    limits = {"max_mce": options.max_mce, "max_corruption_error": options.max_corruption_error}
    return plan.model_copy(update={"runs": runs, "corruptions": corruptions} | limits)


def match_corruption_entries(plan: AuditPlan) -> dict[DefendedModel, CorruptionBaselineEntry]:
    """Return each gated model's baseline entry: that of the same name, or else the only one.

    Raises InputError, naming the difference, unless it measured the same corruptions.
    """
    if plan.baseline is None or not plan.corruptions:
        return {}
    matches, variants = {}, {corruption.variant for corruption in plan.corruptions}
    regenerate = "Audit the baseline's model again with this audit's `corruptions`, and use that result"
    for model, defense in list_gated_models(plan):
        comparable = [entry for entry in plan.baseline.corruptions if entry.defense == defense]
        same_name = [entry for entry in comparable if entry.model.split("@")[0] == model.split("@")[0]]
        candidates = same_name or [entry for entry in comparable if entry.gated]
        if len(candidates) != 1:
            raise InputError(
                "the baseline has no unique result under corruptions to compare with "
                f"{format_defended_model(model, defense)}. {regenerate}"
            )
        entry = matches[model, defense] = candidates[0]
        if differing := sorted(variants ^ set(entry.variants)):
            owner = "this audit" if differing[0] in variants else "the baseline"
            raise InputError(
                f"the baseline measured other corruptions: only {owner} has {differing[0]}. {regenerate}"
            )
        if entry.protocol != plan.protocol:
            raise InputError(
                f"the baseline measured corruptions with `protocol` {entry.protocol!r}, "
                f"and this audit has {plan.protocol!r}"
            )
    return matches
