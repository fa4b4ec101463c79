"""Attacks that only query the model, and their query counts."""

import pytest
import torch

import pointproof
from pointproof.errors import InputError
from tests.attacks.models import TinyClassifier
from tests.attacks.test_geometric import make_linear_case
from tests.attacks.test_methods import NORMS
from tests.attacks.test_point_addition import make_disks
from tests.factories import make_test_clouds

pytestmark = pytest.mark.filterwarnings("ignore:model returns only labels")


def record_queries(attack, bias):
    """Attack a linear model. Return the result, and the margin of each query that the attack made."""
    points, _, classify = make_linear_case(bias)
    margins = []

    def record_and_classify(x):
        assert not x.requires_grad
        margins.append(classify(x)[0, 0].item())
        return classify(x)

    def run(attack):
        margins.clear()
        return pointproof.attack(model, points, [0], attack, protocol="paper").results[0], margins[:]

    model = pointproof.load_model(record_and_classify, classes=["a", "b"], points=60, normalization="none")
    scoring_count = len(run("noise")[1])
    result, margins = run(attack)
    return result, margins[:-scoring_count]


@pytest.mark.parametrize("attack", ["random-search:epsilon=0.2,steps=80", "si-adv-query"])
def test_queries_count_up_to_the_first_success(attack):
    result, margins = record_queries(attack, 4)
    assert result.success
    assert 3 < result.queries == 1 + next(index for index, margin in enumerate(margins) if margin < 0)


@pytest.mark.parametrize("attack", ["random-search:steps=30", "si-adv-query", "label-only:steps=30"])
def test_failure_counts_all_queries(attack):
    result, margins = record_queries(attack, 1e9 if attack.startswith("label") else 1000)
    assert not result.success
    # `label-only` confirms its result as it is scored, which asks nothing new.
    assert result.queries == len(margins) - attack.startswith("label") <= 2 * 60 + 1


def test_si_adv_query_moves_the_surrogates_most_sensitive_points_in_the_plane():
    points = make_disks()
    weight = torch.zeros(60, 3).index_put(
        (torch.tensor([7, 20, 33]),), torch.tensor([[4.0, 0, 9], [0, 3, 0], [1, 0, 0]])
    )
    card = {"classes": ["a", "b"], "points": 60, "normalization": "none"}

    def load_linear_model(name, sign):
        def classify(x):
            score = 2 + sign * ((x - points) * weight).sum((1, 2))
            return torch.stack([score, 0 * score], 1)

        return pointproof.load_model(classify, name=name, **card)

    for sign, expected_queries in (1, 3), (-1, 5):
        surrogate = load_linear_model("surrogate", sign)
        output = pointproof.attack(
            load_linear_model("victim", 1),
            points,
            [0],
            "si-adv-query:surrogate=surrogate",
            transfer_to=surrogate,
        )
        expected = torch.zeros(60, 3).index_put((torch.tensor([7, 20]),), -0.32 * torch.eye(3)[:2])
        torch.testing.assert_close(output.points[0] - points[0], expected, atol=1e-5, rtol=0)
        assert output.results[0].queries == expected_queries


@pytest.mark.parametrize(("bound", "epsilon"), [("cloud-l2", 0.7), ("point-l2", 0.13), ("linf", 0.08)])
def test_label_only_beats_noise_on_a_model_without_scores(bound, epsilon):
    points, _, classify = make_linear_case(3)
    points, budget = points.expand(4, -1, -1), {"bound": bound, "epsilon": epsilon, "classes": ["a", "b"]}

    def predict(x):
        return torch.from_numpy(classify(x).numpy().argmax(1))

    output = pointproof.attack(predict, points, ["a"] * 4, "label-only", **budget)
    assert output.success.all()
    assert NORMS[bound](output.points - points).max() < epsilon * (1 + 1e-5)
    assert all(1 < result.queries < 2000 for result in output.results)
    assert not pointproof.attack(predict, points, ["a"] * 4, "noise", **budget).success.any()


def test_label_only_does_not_depend_on_scores():
    tiny, points, options = TinyClassifier(), make_test_clouds(60), {"steps": 60, "classes": list("abcd")}
    with_scores, without_scores = (
        pointproof.attack(model, points, None, "label-only", **options)
        for model in (tiny, lambda x: tiny(x).argmax(1))
    )
    assert torch.equal(with_scores.points, without_scores.points)


def test_gradient_attack_on_labels_is_no_sign_of_robustness():
    tiny = TinyClassifier()
    with pytest.warns(UserWarning, match="returns only labels"):
        model = pointproof.load_model(lambda x: tiny(x).argmax(1), classes=list("abcd"))
    assert model.card.output == "labels"
    output = pointproof.attack(model, make_test_clouds(60), None, "pgd:steps=2")
    assert any("no sign of robustness" in warning for warning in output.warnings)


@pytest.mark.parametrize(
    ("fields", "cause"), [({}, "state `classes`"), ({"classes": ["a", "b"]}, "class index 5, but has 2")]
)
def test_labels_must_fit_the_classes(fields, cause):
    with pytest.raises(InputError, match=cause):
        pointproof.attack(lambda x: torch.full((len(x),), 5), make_disks(), None, "label-only", **fields)
