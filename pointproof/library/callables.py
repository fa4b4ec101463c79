"""`pointproof.as_attack` and `pointproof.as_defense`: decorators that name a function for an audit."""

from collections.abc import Callable
from typing import Any

from pointproof.errors import InputError
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.base import parse_spec
from pointproof.specs.callables import (
    CallableAttack,
    CallableDefense,
    DeterministicCallableDefense,
    get_callable_name,
)
from pointproof.specs.jobs import AuditOptions

_Function = Callable[..., Any]


def as_attack(
    budget: str | dict[str, Any] | BudgetSpec,
    name: str | None = None,
    *,
    adaptive: bool = False,
    draws: int = 1,
) -> Callable[[_Function], CallableAttack]:
    """Make an attack of `function(model, points, labels)`, which returns the adversarial clouds.

    `points` is (B, N, 3), z up on the unit sphere, `labels` is (B,), and `model` maps clouds to logits. The
    function also receives `epsilon`, `targets` and `problem` if it has parameters of those names. With a
    budget of `points` it returns a mask (B, N) of the points to keep, and added points follow the clean ones.

    Args:
        budget: What the evaluator holds it to: `linf:0.05`, or `point-l2:0.02,units=input`.
        name: Its name in results. By default the function's.
        adaptive: Also attack through each of the audit's defenses.
        draws: EOT samples of a random defense or model that each call of `model` averages.
    """
    if callable(budget):
        raise InputError('`as_attack` needs a budget, as in @pointproof.as_attack("linf:0.05")')
    try:
        parsed = parse_spec(AuditOptions, {"gate": budget or ""}).gate
    except InputError as error:
        raise InputError(str(error).replace("gate", "budget", 1)) from None
    assert parsed is not None
    fields = {"bound": parsed.kind, "epsilon": parsed.size, "units": parsed.units}
    return lambda function: _build_spec(
        CallableAttack, function, name, fields | {"adaptive": adaptive, "draws": draws}
    )


def as_defense(name: str | None = None, *, random: bool = True) -> Callable[[_Function], CallableDefense]:
    """Make a defense of `function(points)`, which maps (B, N, C) to (B, M, C) or to a list of (M, C).

    A bare function in `defenses` is taken with these defaults.

    Args:
        name: Its name in results. By default the function's.
        random: False if it draws no random numbers, so that it is scored in batches.
    """
    if callable(name):
        raise InputError("`as_defense` must be called, as in @pointproof.as_defense()")
    spec_type = CallableDefense if random else DeterministicCallableDefense
    return lambda function: _build_spec(spec_type, function, name, {})


def _build_spec[S: CallableAttack | CallableDefense](
    spec_type: type[S], function: _Function, name: str | None, fields: dict[str, Any]
) -> S:
    if isinstance(function, spec_type):
        name, function = name or function.name, function.function
    return parse_spec(spec_type, fields | {"name": name or get_callable_name(function), "function": function})
