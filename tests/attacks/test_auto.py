"""`auto` against models whose optimal attack is known, and where plain gradient attacks fail."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pointproof
from tests.attacks.models import TinyClassifier, make_linear_classifier
from tests.factories import make_table_mesh, make_test_clouds

# The most by which a perturbation of size 1 can change an inner product with the weight: the dual norm.
DUAL_NORMS = {
    "linf": lambda weight: weight.abs().sum(),
    "point-l2": lambda weight: weight.norm(dim=1).sum(),
    "cloud-l2": lambda weight: weight.norm(),
}


@pytest.mark.parametrize("attack", ["auto", "apgd"])
@pytest.mark.parametrize("bound", DUAL_NORMS)
@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_linear_model_is_broken_exactly_when_possible(attack, bound, seed):
    generator = torch.Generator().manual_seed(seed)
    points, weight = torch.randn(2, 30, 3, generator=generator)
    model = make_linear_classifier(weight, 1 - (points * weight).sum())
    critical_epsilon = 1 / DUAL_NORMS[bound](weight).item()

    def is_broken(factor):
        options = {"bound": bound, "epsilon": factor * critical_epsilon, "units": "input"}
        return pointproof.attack(model, points[None], [0], attack, **options).success.item()

    assert is_broken(1.02)
    assert not is_broken(0.98)


def test_auto_drops_the_decisive_points():
    points = torch.randn(2, 60, 3, generator=torch.Generator().manual_seed(0))
    points[0, :5, 2], points[1, :7, 2] = 8, 8

    def height_classifier(x):
        return torch.stack([x[..., 2].sub(5).relu().sum(1), torch.ones(len(x))], 1)

    model = pointproof.load_model(
        height_classifier, classes=["tall", "short"], points=60, point_range=(4, 60), normalization="none"
    )
    output = pointproof.attack(model, points, [0, 0], "auto", bound="points", epsilon=6)
    assert output.success.tolist() == [True, False]
    assert output.results[0].kept == list(range(5, 60))


def test_auto_fools_pointnet_within_triangles(pointnet):
    [result] = pointproof.attack(
        pointnet, [make_table_mesh()], ["table"], "auto", bound="triangle", epsilon=1
    ).results
    assert result.success
    assert result.distances.surface < 1e-5


def test_auto_fools_a_model_with_masked_gradients():
    tiny, points = TinyClassifier(), make_test_clouds(200)

    def quantized_model(x):
        return tiny((x * 1000).round() / 1000)

    assert pointproof.attack(quantized_model, points, None, "apgd", epsilon=0.6).asr < 1
    assert pointproof.attack(quantized_model, points, None, "auto", epsilon=0.6).asr == 1


def test_auto_fools_a_random_model_on_unseen_samples():
    tiny, points = TinyClassifier(), make_test_clouds(200)

    def random_model(x):
        return tiny(x + 0.3 * torch.randn_like(x))

    labels = tiny(torch.from_numpy(points).float()).argmax(1)
    adversarial = pointproof.attack(random_model, points, labels, "auto", epsilon=0.6).points.float()
    assert (random_model(adversarial.repeat(50, 1, 1)).argmax(1) != labels.repeat(50)).all()


def test_auto_drops_finished_clouds_and_leaves_misclassified_ones_unchanged():
    weight, batch_sizes = torch.ones(20, 3) / 60, []
    linear_classifier = make_linear_classifier(weight, 0)

    def classify(x):
        batch_sizes.append(len(x) * x.requires_grad)
        return linear_classifier(x)

    cloud = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
    points = torch.stack([cloud - cloud.mean() + offset for offset in (-1, 0.2, 9)])
    output = pointproof.attack(classify, points, [0, 0, 0], "auto", epsilon=0.5, units="input")
    assert [result.success for result in output.results] == [None, True, False]
    assert torch.equal(output.points[0], points[0])
    assert 0 < batch_sizes.count(2) < 10 < batch_sizes.count(1)


def test_auto_ignores_target_and_protocol():
    tiny, points = TinyClassifier(), make_test_clouds(50)
    model = pointproof.load_model(tiny, classes=list("abcd"), points=50)
    expected = pointproof.attack(model, points, None, "auto", epsilon=0.5)
    actual = pointproof.attack(model, points, None, "auto", epsilon=0.5, targets="random", protocol="paper")
    assert torch.equal(actual.points, expected.points)
    assert [result.target for result in actual.results] == [None, None]


@pytest.mark.parametrize("defense", ["srs", "sor", "low-pass:m=40"])
def test_auto_fools_pointnet_with_a_defense(defense, pointnet):
    options = {"bound": "point-l2", "epsilon": 0.18, "adaptive": True, "defenses": [defense]}
    output = pointproof.attack(pointnet, make_test_clouds(512), None, "auto", **options)
    assert all(result.evaluations[0].adversarial.label != result.label for result in output.results)
    assert np.all([result.distances.max_shift <= 0.18 + 1e-6 for result in output.results])
