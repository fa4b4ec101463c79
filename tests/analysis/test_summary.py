import pytest
from scipy.stats import binomtest

from pointproof.analysis.statistics import (
    compute_mcnemar_p_value,
    compute_required_shape_count,
    compute_wilson_interval,
)
from pointproof.analysis.summary import Summary
from pointproof.planning.plans import Run
from pointproof.specs.attacks.any_budget import Noise
from pointproof.specs.attacks.gradient import PGD, PGDL2
from pointproof.specs.attacks.margin import AOF
from pointproof.specs.attacks.transfer import TransferAttack
from pointproof.specs.defenses import SOR
from tests.analysis.factories import make_plan, make_result, make_samples


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 10), (10, 10), (2000, 2468)])
def test_wilson_interval_and_mcnemar_match_scipy(count, total):
    assert compute_wilson_interval(count / total, total) == pytest.approx(
        binomtest(count, total).proportion_ci(method="wilson")
    )
    assert compute_mcnemar_p_value(count, total - count) == pytest.approx(
        binomtest(count, total, alternative="greater").pvalue
    )


def test_required_shape_count_is_minimal():
    required_count = compute_required_shape_count(0.4, 0.3)
    assert (
        compute_wilson_interval(0.4, required_count - 1)[0]
        < 0.3
        <= compute_wilson_interval(0.4, required_count)[0]
    )


def test_asr_counts_only_shapes_correct_when_clean():
    [cell] = make_result(make_plan([PGD()]), lambda *cell: 4, correct=16).cells
    assert (cell.n, cell.correct, cell.fooled, cell.asr) == (20, 16, 4, 0.25)
    assert (cell.clean_accuracy, cell.accuracy, cell.top1_error) == (0.8, 0.6, 0.4)
    [cell] = make_result(make_plan([PGD()]), correct=0).cells
    assert (cell.asr, cell.asr_interval) == (None, None)


def test_robust_accuracy_counts_every_attack_within_budget():
    fooled_counts = {PGD(epsilon=0.01): 2, PGD(epsilon=0.2): 5, AOF(): 9, PGDL2(): 15}
    result = make_result(make_plan(list(fooled_counts)), lambda run, *_: fooled_counts[run.attack])
    robust_counts = {str(entry.budget): entry.accuracy.count for entry in result.robust_accuracy}
    assert robust_counts == {"linf 0.01": 18, "linf 0.2": 11, "point-l2 0.18": 11, "cloud-l2 1.25": 5}


def test_robust_accuracy_combines_naive_and_adaptive():
    plan = make_plan([PGD(adaptive=True)], defenses=((SOR(),),))
    result = make_result(plan, lambda run, model, defense: 12 if run.through else 3)
    assert [(cell.defense, cell.adaptive, cell.fooled) for cell in result.cells] == [
        (None, False, 3),
        ("sor", False, 3),
        ("sor", True, 12),
    ]
    assert [(entry.defense, entry.accuracy.count) for entry in result.robust_accuracy if entry.gated] == [
        ("sor", 8)
    ]


def test_later_round_does_not_shrink_denominator():
    plan = make_plan([PGD(), Run(source="net", attack=PGD(epsilon=0.02), round=1)])
    samples = make_samples(plan, lambda run, *_: 8 if run.round else 5)
    samples = (sample for sample in samples if sample.run != 2 or sample.position >= 5)
    entries = Summary(plan, samples).build_result(complete=True).robust_accuracy
    assert [(entry.accuracy.count, entry.accuracy.of) for entry in entries] == [(15, 20), (12, 20)]


def test_later_round_has_no_asr():
    later_run = Run(source="net", attack=PGD(steps=9), round=1)
    cell = make_result(make_plan([PGD(), later_run]), lambda run, *_: 7 if run.round else 3).cells[1]
    assert (cell.asr, cell.accuracy, cell.also_broken) == (None, None, 7)


def test_transfer_mean_excludes_source_and_ensemble():
    plan = make_plan([TransferAttack(ensemble=["b"])], models=("a", "b", "c", "c-aug"))
    result = make_result(plan, lambda run, model, defense: {"a": 20, "b": 20, "c": 10, "c-aug": 4}[model])
    assert result.transfer[0].mean == pytest.approx(0.35)
    assert [(entry.model, entry.drop) for entry in result.augmentation] == [("c", pytest.approx(0.6))]


@pytest.mark.parametrize(
    ("attacks", "fooled", "evidence"),
    [
        ([PGD(), PGD(epsilon=0.1)], lambda run, *_: 18 if run.attack == PGD() else 2, "the smaller budget"),
        ([PGD()], lambda run, model, _: 2 if run.source == model else 18, "transfer from"),
        ([AOF(), Noise()], lambda run, *_: 18 if run.attack == Noise() else 2, "random noise"),
    ],
)
def test_gradient_masking_is_detected(attacks, fooled, evidence):
    plan = make_plan(attacks, models=("a", "b"), sources=2)
    assert evidence in make_result(plan, fooled).warnings[0]
    assert make_result(plan).warnings == []


def test_noise_beating_transfer_attack_is_not_masking():
    plan = make_plan([TransferAttack(l2=0.1), Noise()])
    assert make_result(plan, lambda run, *_: 18 if run.attack == Noise() else 2).warnings == []
