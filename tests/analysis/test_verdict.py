import pytest

from pointproof.analysis.summary import Summary
from pointproof.errors import InputError
from pointproof.planning.plans import Run
from pointproof.specs.attacks.any_budget import Auto
from pointproof.specs.attacks.gradient import PGD
from pointproof.specs.attacks.margin import AOF
from pointproof.specs.audits import Baseline
from pointproof.specs.defenses import SOR
from pointproof.specs.results import Unreadable
from tests.analysis.factories import make_plan, make_result, make_samples

UNREADABLE = {"unreadable": [Unreadable(name="a", cause="truncated")]}
SKIPPED = {"skipped": "too few points", "evaluations": []}
FAILED = {"error": "invalid output", "evaluations": []}


def summarize_with_updates(plan, update, run_indices, positions, fooled_count=2):
    """Summarize `plan`, with `update` applied to the samples of `run_indices` at `positions`."""
    samples = (
        sample.model_copy(update=update)
        if sample.run in run_indices and sample.position in positions
        else sample
        for sample in make_samples(plan, lambda *cell: fooled_count)
    )
    return Summary(plan, samples).build_result(complete=True)


def make_baseline(fooled_count):
    return Baseline.model_validate(make_result(make_plan([Auto()]), lambda *cell: fooled_count).model_dump())


@pytest.mark.parametrize(
    ("fooled_count", "fields", "outcome", "reason", "shapes_needed"),
    [
        (2, {}, "pass", "above the minimum", None),
        (10, {}, "fail", "does not exceed", None),
        (20, {"min_robust_accuracy": 0}, "fail", "does not exceed", None),
        (8, {}, "inconclusive", "includes the minimum", 97),
        (8, UNREADABLE, "inconclusive", "could not be read", None),
        (8, {"baseline": make_baseline(8)}, "inconclusive", "includes the minimum", None),
        (2, UNREADABLE, "inconclusive", "could not be read", None),
        (12, UNREADABLE, "fail", "could not be read", None),
        (2, {"defenses": ((SOR(),),)}, "inconclusive", "`auto` did not attack", None),
    ],
)
def test_outcome_reason_and_shapes_needed(fooled_count, fields, outcome, reason, shapes_needed):
    plan = make_plan([Auto()], **{"min_robust_accuracy": 0.5, "split": "test"} | fields)
    verdict = make_result(plan, lambda *cell: fooled_count).verdict
    assert (verdict.outcome, verdict.shapes_needed) == (outcome, shapes_needed)
    assert reason in "; ".join(verdict.reasons)
    assert (str(verdict.budget), verdict.split, verdict.shapes) == ("linf 0.01", "test", 20)


def test_shapes_needed_is_omitted_when_another_model_fails():
    plan = make_plan([Auto()], ("a", "b"), sources=2, min_robust_accuracy=0.5)
    verdict = make_result(plan, lambda run, model, _: {"a": 8, "b": 15}[model]).verdict
    assert (verdict.outcome, verdict.shapes_needed) == ("fail", None)


@pytest.mark.parametrize(
    "attacks", [[PGD()], [PGD(), Auto(epsilon=0.005)], [Run(source="net", external=True)]]
)
def test_plan_without_auto_at_gate_can_fail_but_not_pass(attacks):
    plan = make_plan(attacks, min_robust_accuracy=0.5)
    assert make_result(plan, lambda *cell: 0).verdict.outcome == "inconclusive"
    assert make_result(plan, lambda *cell: 15).verdict.outcome == "fail"


def test_invalid_gradients_prevent_a_pass():
    plan = make_plan([Auto()], min_robust_accuracy=0.5)
    assert (
        summarize_with_updates(plan, {"broken_gradients": True}, [1], [7]).verdict.outcome == "inconclusive"
    )


def test_skipped_attack_leaves_shape_readable_and_counted():
    plan = make_plan([Auto(), AOF(epsilon=0.01)], min_robust_accuracy=0.5)
    result = summarize_with_updates(plan, SKIPPED, [2], [0, 1, 5])
    assert (result.verdict.outcome, result.unreadable) == ("pass", [])
    assert [(entry.accuracy.count, entry.accuracy.of) for entry in result.robust_accuracy] == [
        (18, 20),
        (17, 17),
    ]
    [skipped] = result.skipped
    assert (skipped.attack, skipped.shapes, skipped.example) == ("aof(epsilon=0.01)", 3, "chair_0.off")


@pytest.mark.parametrize(
    ("update", "run_indices", "outcome", "reason", "shape_count"),
    [
        (SKIPPED, [1], "inconclusive", "`auto` could not run on 1 of", 19),
        (FAILED, [2], "inconclusive", "an attack within the gate's budget ended in an error on 1 of", 20),
        (FAILED, [3], "pass", "above the minimum", 20),
        (FAILED, [0, 1, 2, 3], "inconclusive", "1 of the shapes could not be read", 19),
    ],
)
def test_unscored_shape_prevents_a_pass_only_within_gate(update, run_indices, outcome, reason, shape_count):
    plan = make_plan([Auto(), PGD(), AOF()], min_robust_accuracy=0.5)
    verdict = summarize_with_updates(plan, update, run_indices, [7]).verdict
    [actual_reason] = verdict.reasons
    assert (verdict.outcome, verdict.shapes) == (outcome, shape_count)
    assert reason in actual_reason


@pytest.mark.parametrize(("attacks", "minimum"), [([AOF()], None), ([Auto(), AOF()], 0.5)])
@pytest.mark.parametrize(("update", "run_indices"), [(SKIPPED, [1]), (FAILED, [0, 1, 2])])
def test_audit_that_scored_no_shape_raises(attacks, minimum, update, run_indices):
    plan = make_plan(attacks, min_robust_accuracy=minimum)
    with pytest.raises(
        InputError, match=r"no shape was scored under attack: (too few points|invalid output)"
    ):
        summarize_with_updates(plan, update, run_indices, range(20))


def test_attacks_outside_gate_and_transfer_models_are_listed():
    fooled_counts = {Auto(): 2, PGD(epsilon=0.005): 1, PGD(epsilon=0.02): 2, AOF(): 19}
    plan = make_plan(list(fooled_counts), ("net", "other"), min_robust_accuracy=0.5)
    verdict = make_result(plan, lambda run, *_: fooled_counts[run.attack]).verdict
    assert [(item.attacks, item.accuracy.count, item.stronger) for item in verdict.outside_gate] == [
        (["aof"], 1, True),
        (["pgd(epsilon=0.02)"], 18, False),
    ]
    assert verdict.notes == ["other only scored transferred clouds, and is not part of the verdict"]


def test_baseline_distinguishes_weaker_model_from_chance():
    plan = make_plan([Auto()], models=("next",), baseline=make_baseline(4))
    assert make_result(plan, lambda *cell: 6).verdict.outcome == "pass"
    weaker = make_result(plan, lambda *cell: 10)
    assert (weaker.verdict.outcome, weaker.comparison[0].lost, weaker.comparison[0].p_value) == (
        "fail",
        6,
        1 / 64,
    )


def test_baseline_that_cannot_detect_a_loss_is_inconclusive():
    plan = make_plan([Auto()], baseline=make_baseline(16))
    assert make_result(plan, lambda *cell: 16).verdict.outcome == "pass"
    assert make_result(plan, lambda *cell: 20).verdict.outcome == "inconclusive"
    baseline = make_baseline(0)
    baseline.robust_accuracy[0].survivors = "-" * 12 + "1" * 8
    assert (
        make_result(make_plan([Auto()], baseline=baseline), lambda *cell: 12).verdict.outcome
        == "inconclusive"
    )
