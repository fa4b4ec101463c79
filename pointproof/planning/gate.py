"""The gate: which budget a verdict is about, and the `auto` runs that it rests on.

A verdict needs `auto` at the gate's budget, on every shape, against each gated model, through each gated
defense. Those runs do not depend on the other attacks, which can therefore only lower robust accuracy.
"""

from collections.abc import Iterable, Sequence

from pointproof.errors import InputError
from pointproof.planning.plans import AuditPlan, Run
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.attacks.any_budget import Auto
from pointproof.specs.base import parse_spec
from pointproof.specs.defenses import Chain, format_chain_name

DefendedModel = tuple[str, str | None]
"""The name of a model, and that of its defense or None."""


def infer_gate(budgets: Iterable[BudgetSpec], is_required: bool) -> BudgetSpec | None:
    """Return the budget that contains all the others, or None if `budgets` is empty.

    If none contains all the others, raise InputError if `is_required`, else return the first maximal one.
    """
    distinct = list(dict.fromkeys(budgets))
    maximal = [
        budget
        for budget in distinct
        if not any(other != budget and other.allows(budget) for other in distinct)
    ]
    if is_required and len(maximal) > 1:
        raise InputError(
            "a verdict needs one budget, but none of these contains the others: "
            f"{', '.join(map(str, maximal))}. "
            f"Set `gate`, as in --gate {maximal[0].kind}:{maximal[0].size:g}"
            + ",units=input"
            * (maximal[0].units == "input")
        )
    return next(iter(maximal), None)


def build_gate_runs(gate: BudgetSpec, models: Iterable[str], defenses: Sequence[Chain]) -> list[Run]:
    """Return a run of `auto` at `gate` against each of `models`, through each of `defenses` if any."""
    fields = {"bound": gate.kind, "epsilon": gate.size, "units": gate.units, "adaptive": bool(defenses)}
    try:
        attack = parse_spec(Auto, fields)
    except InputError as error:
        raise InputError(f"`auto` cannot run at the budget of `gate` ({gate}): {error}") from None
    chains: list[Chain | None] = list(dict.fromkeys(defenses)) or [None]
    return [Run(source=model, attack=attack, through=chain) for model in models for chain in chains]


def list_gated_models(plan: AuditPlan) -> list[DefendedModel]:
    """Return what the verdict is about: each attacked model, with each defense applied if there are any."""
    attacked = [model for model in plan.models if any(run.source == model for run in plan.runs)]
    defenses = [format_chain_name(chain) for chain in plan.defenses] or [None]
    return [(model, defense) for model in attacked or plan.models for defense in defenses]


def find_counted_runs(plan: AuditPlan, defense: str | None, budget: BudgetSpec | None) -> dict[int, Run]:
    """Return, by index, the runs that count toward robust accuracy at `budget` with `defense` applied.

    External clouds have no budget of their own: they count at the gate's, and at None. A named set counts at
    every budget, with those of its clouds that are measured to be within it.
    """

    def is_within_budget(run: Run) -> bool:
        if run.external:
            return budget in (None, plan.gate) or bool(run.external_name)
        return bool(budget and run.budget and budget.allows(run.budget))

    return {
        run_index: run
        for run_index, run in enumerate(plan.runs)
        if is_within_budget(run) and defense in map(format_chain_name, plan.get_defense_chains(run))
    }


def find_auto_runs(
    plan: AuditPlan, model: str, defense: str | None, budget: BudgetSpec | None
) -> dict[int, Auto]:
    """Return, by run index, the `auto` attacks on every shape at exactly this model, defense and budget."""
    return {
        run_index: run.attack
        for run_index, run in enumerate(plan.runs)
        if isinstance(run.attack, Auto)
        and not run.round
        and (run.source, format_chain_name(run.through), run.budget) == (model, defense, budget)
    }


def get_auto_version(
    plan: AuditPlan, model: str, defense: str | None, budget: BudgetSpec | None
) -> int | None:
    return max(
        (attack.version for attack in find_auto_runs(plan, model, defense, budget).values()), default=None
    )
