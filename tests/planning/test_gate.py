from itertools import permutations

import pytest

from pointproof.errors import InputError
from pointproof.planning.gate import list_gated_models
from pointproof.planning.planner import plan_rescoring, resolve_zoo_model
from pointproof.planning.plans import parse_plan
from pointproof.specs.jobs import AuditOptions
from tests.analysis.factories import make_result
from tests.planning.factories import MODEL, OTHER_MODEL, plan_test_audit

VERDICT = {"min_robust_accuracy": 0.5}


def list_auto_runs(plan):
    """Return (source, budget, defense) of each `auto` run that the plan computes on every shape."""
    return [
        (run.source, str(run.budget), run.through and run.through[0].name)
        for run_index, run in enumerate(plan.runs)
        if run.is_auto and not run.round and not plan.is_rescored(run_index)
    ]


def make_baseline(**fields):
    return make_result(plan_test_audit(limit=10, **fields)).model_dump()


@pytest.mark.parametrize(
    "attacks", list(permutations(["pgd:epsilon=0.002", "pgd:epsilon=0.05", "aof:epsilon=0.05"]))
)
def test_default_gate_contains_every_budget_in_any_order(attacks):
    plan = plan_test_audit(attacks=attacks, **VERDICT)
    assert str(plan.gate) == "linf 0.05"
    assert list_auto_runs(plan) == [(MODEL, "linf 0.05", None)]


@pytest.mark.parametrize(
    ("other", "budget"), [("aof", "point-l2 0.18"), ("pgd:units=input", "linf 0.01 in input units")]
)
def test_incomparable_budgets_are_refused_only_with_a_verdict(other, budget):
    attacks = ["pgd:epsilon=0.005,0.01", other]
    with pytest.raises(InputError, match=f"contains the others: linf 0.01, {budget}. Set `gate`"):
        plan_test_audit(attacks=attacks, **VERDICT)
    assert list_auto_runs(plan_test_audit(attacks=attacks)) == []


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("linf:0.05", "linf 0.05"),
        ("point-l2:2e-2,units=input", "point-l2 0.02 in input units"),
        ("triangle:1", "triangle 1"),
        ({"kind": "points", "size": 50}, "points 50"),
    ],
)
def test_explicit_gate_adds_auto_without_a_verdict(gate, expected):
    assert list_auto_runs(plan_test_audit(attacks=["pgd"], gate=gate)) == [(MODEL, expected, None)]


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("0.05", "expected KIND:SIZE"),
        ("l7:1", "gate.kind"),
        ("linf:-1", "gate.size"),
        ("points:0.5", "whole"),
    ],
)
def test_invalid_gate_is_refused(gate, message):
    with pytest.raises(InputError, match=message):
        plan_test_audit(gate=gate)


def test_auto_runs_against_each_source_through_each_defense():
    plan = plan_test_audit(
        [MODEL, OTHER_MODEL],
        attacks=["pgd"],
        defenses=["sor", "onet-remesh"],
        transfer_to=[f"{MODEL}-aug"],
        **VERDICT,
    )
    assert list_auto_runs(plan) == [
        (source, "linf 0.01", defense)
        for source in (MODEL, OTHER_MODEL)
        for defense in ("sor", "onet-remesh")
    ]


def test_listed_auto_runs_once_and_on_every_shape():
    suite = {
        "name": "mine",
        "version": 1,
        "gate": "linf:0.01",
        "survivors_only": True,
        "attacks": ["pgd", "auto"],
    }
    plan = plan_test_audit(suite=suite, **VERDICT)
    assert [run.round for run in plan.runs if run.is_auto] == [0]


def test_rescoring_computes_auto_for_new_models_and_defenses():
    source_plan = plan_test_audit(attacks=["pgd"], **VERDICT)

    def rescore(models=(), **fields):
        return plan_rescoring(AuditOptions(**fields), models, source_plan, resolve_zoo_model)

    assert list_auto_runs(rescore(**VERDICT)) == list_auto_runs(rescore([OTHER_MODEL])) == []
    assert list_auto_runs(rescore(defenses=["sor"], **VERDICT)) == [(MODEL, "linf 0.01", "sor")]
    assert list_auto_runs(rescore(gate="linf:0.05")) == [(MODEL, "linf 0.05", None)]
    plan = rescore([MODEL, OTHER_MODEL], **VERDICT)
    assert list_auto_runs(plan) == [(OTHER_MODEL, "linf 0.01", None)]
    assert list_gated_models(plan) == [(MODEL, None), (OTHER_MODEL, None)]
    assert plan.estimate_cost(plan.runs[-1]) > 100 * plan.estimate_cost(plan.runs[2])
    assert list_auto_runs(plan_rescoring(AuditOptions(**VERDICT), [], plan, resolve_zoo_model)) == []


@pytest.mark.parametrize(("updated", "defense"), [(MODEL, "dup-net"), ("pu-net-modelnet10", "dup-net")])
def test_rescoring_recomputes_auto_for_a_new_version(updated, defense):
    def resolve(name):
        version = resolve_zoo_model(name)
        return version.model_copy(update={"version": 2}) if name == updated else version

    options = {"defenses": [defense], **VERDICT}
    plan = plan_rescoring(
        AuditOptions(**options), [MODEL], plan_test_audit(attacks=["pgd"], **options), resolve
    )
    assert list_auto_runs(plan) == [(MODEL, "linf 0.01", defense)]


def test_rescoring_does_not_inherit_a_gate_that_depends_on_order():
    source_plan = plan_test_audit(attacks=["pgd", "aof"])
    with pytest.raises(InputError, match="Set `gate`"):
        plan_rescoring(AuditOptions(**VERDICT), [], source_plan, resolve_zoo_model)


def test_baseline_with_same_attacks_in_another_order_is_accepted():
    baseline = make_baseline(attacks=["pgd:steps=2", "pgd", "aof"], gate="linf:0.01")
    plan = plan_test_audit([OTHER_MODEL], limit=10, attacks=["pgd", "pgd:steps=2"], baseline=baseline)
    assert make_result(parse_plan(plan.model_dump(mode="json"))).verdict.outcome == "pass"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"attacks": ["pgd:steps=1"]},
            r"only the baseline has pgd\(steps=1\), and only this audit has pgd\.",
        ),
        ({"target": "random"}, r"only the baseline has pgd \[target random\]"),
        ({"protocol": "paper"}, r"only the baseline has pgd \[protocol paper\]"),
        (
            {"sources": [MODEL, OTHER_MODEL]},
            rf"only the baseline has auto \[transferred from {OTHER_MODEL}\]",
        ),
        ({"gate": None}, "without `auto`"),
        (
            {"gate": "linf:0.05", "attacks": ["aof"]},
            "no unique result .* at linf 0.01. It has: .* at linf 0.05",
        ),
        ({"seed": 1}, "audited other shapes"),
    ],
)
def test_baseline_difference_is_refused_and_named(fields, message):
    baseline = make_baseline(**{"attacks": ["pgd"], "gate": "linf:0.01"} | fields)
    with pytest.raises(InputError, match=message):
        plan_test_audit(limit=10, attacks=["pgd"], baseline=baseline)


def test_unfinished_outdated_and_release_baselines_are_refused():
    baseline = make_baseline()
    with pytest.raises(InputError, match="unfinished audit"):
        plan_test_audit(limit=10, baseline=baseline | {"complete": False})
    entry = baseline["robust_accuracy"][0]
    entry["auto_version"] += 1
    with pytest.raises(InputError, match=f"with version {entry['auto_version']} of `auto`"):
        plan_test_audit(limit=10, baseline=baseline)
    del entry["auto_version"], entry["attack_runs"]
    with pytest.raises(InputError, match=r"without `auto`.*Audit the baseline's model again"):
        plan_test_audit(limit=10, baseline=baseline)
