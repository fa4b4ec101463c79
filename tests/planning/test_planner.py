from collections import Counter

import pytest

from pointproof.errors import InputError
from pointproof.suites import list_suites
from tests.planning.factories import MODEL, plan_test_audit, select_test_entries


def test_limit_is_stratified_and_seeded():
    first, again, other = (select_test_entries(limit=20, seed=seed).entries for seed in (0, 0, 1))
    assert Counter(entry.label for entry in first) == {"chair": 12, "table": 6, "bed": 2}
    assert first == again != other


@pytest.mark.parametrize("name", list_suites())
def test_suite_has_full_noise_control_for_every_budget(name):
    runs = [run for run in plan_test_audit(suite=name).runs if run.attack]
    controls = {run.budget for run in runs if run.attack.name == "noise" and not run.round}
    assert controls == {run.budget for run in runs}


def test_suite_is_adaptive_through_costly_defenses_only_on_request():
    def list_adaptive_defenses(**fields):
        plan = plan_test_audit(defenses=["srs", "dup-net", "convonet-opt"], **fields)
        return {run.through[0].name for run in plan.runs if run.through}

    assert list_adaptive_defenses(suite="quick") == {"srs", "dup-net"}
    assert list_adaptive_defenses(attacks=["pgd"]) == set()
    assert list_adaptive_defenses(attacks=[{"name": "pgd", "adaptive": True}]) == {
        "srs",
        "dup-net",
        "convonet-opt",
    }


def test_batch_size_follows_task_scale_unless_given():
    def get_batch_size(scale, **fields):
        plan = plan_test_audit(attacks=["3d-adv"], task_scale=scale, **fields)
        return max(len(task.positions) for task in plan.build_tasks() if task.run)

    assert (get_batch_size(1), get_batch_size(16), get_batch_size(16, batch_size=5)) == (2, 38, 5)


def test_list_of_values_expands_to_sweep():
    plan = plan_test_audit(attacks=[{"name": "aof", "m": [50, 100], "gamma": [0.1, 0.5]}])
    assert [(run.attack.m, run.attack.gamma) for run in plan.runs[1:]] == [
        (50, 0.1),
        (50, 0.5),
        (100, 0.1),
        (100, 0.5),
    ]


def test_ensemble_list_is_not_a_sweep():
    [_, run] = plan_test_audit(
        attacks=[{"name": "transfer", "ensemble": [f"{MODEL}-aug", "dgcnn-modelnet40"]}]
    ).runs
    assert run.attack.ensemble == (f"{MODEL}-aug", "dgcnn-modelnet40")
    with pytest.raises(InputError, match="must have the classes"):
        plan_test_audit(attacks=[{"name": "transfer", "ensemble": ["pointnet-faces"]}])


def test_standard_suite_rates_every_budget_and_runs_published_attacks_last():
    runs = [run for run in plan_test_audit(suite="standard").runs if run.attack and run.attack.passes]
    assert {run.budget for run in runs if not run.round} == {run.budget for run in runs}
    later_variants = {run.variant for run in runs if run.round}
    assert later_variants == {"pgd", "eps-mesh"}


def test_short_form_expands_to_sweep():
    plan = plan_test_audit(attacks=["pgd:epsilon=0.002,0.05,steps=2"])
    assert [(run.attack.epsilon, run.attack.steps) for run in plan.runs[1:]] == [(0.002, 2), (0.05, 2)]
