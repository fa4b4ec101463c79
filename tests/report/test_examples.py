from pointproof.report.examples import select_examples
from pointproof.specs.attacks.any_budget import Noise
from pointproof.specs.attacks.gradient import PGD
from pointproof.specs.attacks.margin import AOF, KNN
from pointproof.specs.defenses import SOR
from tests.analysis.factories import make_plan, make_prediction, make_samples


def test_examples_are_small_varied_and_order_independent():
    plan = make_plan([Noise(), PGD(), PGD(epsilon=0.02), AOF(), KNN()])
    samples = list(make_samples(plan, lambda *cell: 20, labels="abcdefgh"))
    selected = select_examples(iter(samples))
    assert [(sample.attack, sample.position) for sample in selected] == list(
        zip(["pgd", "aof", "knn"] * 2, range(6), strict=True)
    )
    assert select_examples(reversed(samples)) == selected


def test_examples_require_success_on_source_model():
    plan = make_plan([PGD()], models=("net", "other"))
    assert select_examples(make_samples(plan, lambda run, model, defense: 20 * (model == "other"))) == []
    assert select_examples(make_samples(plan, lambda *cell: 20, correct=0)) == []


def test_noise_examples_come_last():
    selected = select_examples(make_samples(make_plan([Noise(), PGD()]), lambda *cell: 1))
    assert [sample.attack for sample in selected] == ["pgd", "noise"]


def test_misclassification_by_defense_is_not_an_example():
    plan = make_plan([PGD(adaptive=True)], defenses=((SOR(),),))
    defense_error, attack_success = (
        sample
        for sample in make_samples(plan, lambda *cell: 2)
        if sample.through and sample.source_evaluation.success
    )
    defense_error.source_evaluation.defended = make_prediction("vase")
    assert select_examples([defense_error, attack_success]) == [attack_success]
