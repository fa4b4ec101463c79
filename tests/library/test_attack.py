import copy

import numpy as np
import pytest
import torch
from torch import nn

import pointproof
from pointproof import zoo
from pointproof.errors import InputError
from pointproof.networks import tracking
from pointproof.networks.fusion import Fusion
from tests.factories import make_test_clouds
from tests.library.test_probing import CLOUDS, MaxPoolClassifier


def run_pgd(model, clouds=CLOUDS, labels=None, **options):
    return pointproof.attack(model, clouds, labels, "pgd", epsilon=1, steps=10, **options)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_callers_grad_mode_does_not_change_the_result(mode):
    expected = run_pgd(MaxPoolClassifier())
    with mode():
        actual = run_pgd(MaxPoolClassifier(), CLOUDS.clone())
    assert actual.asr == expected.asr > 0
    assert torch.equal(actual.points, expected.points)


def test_zoo_model_that_was_loaded_in_inference_mode_has_gradients(pointnet):
    clouds = make_test_clouds(512)[:1]
    with torch.inference_mode():
        actual = run_pgd(pointproof.load_model("pointnet-modelnet40"), clouds)
    assert torch.equal(actual.points, run_pgd(pointnet, clouds).points)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "1"}, "use `targets`"),
        ({"label": "1"}, "use `labels`"),
        ({"fused": False}, "fused: unknown field"),
    ],
)
def test_unknown_keyword_raises(options, cause):
    with pytest.raises(InputError, match=cause):
        run_pgd(MaxPoolClassifier(), **options)


def test_card_keywords_apply_only_to_bare_modules(pointnet):
    attacked = run_pgd(MaxPoolClassifier(), labels=np.zeros((3, 1), int), classes="a,b,c,d", targets="c")
    assert {(result.label, result.target) for result in attacked.results} == {("a", "c")}
    with pytest.raises(InputError, match="classes: this model has a card already"):
        run_pgd(pointnet, classes="a,b")


def test_modelnet40_is_short_for_its_classes():
    model = pointproof.load_model(MaxPoolClassifier(class_count=40), classes="modelnet40")
    assert model.card.classes == zoo.get_zoo_card("pointnet-modelnet40").classes


def test_bare_module_receives_the_array_unchanged():
    clouds = torch.cat([5 * CLOUDS + 100, CLOUDS[..., :1]], 2)
    module = MaxPoolClassifier(lambda m, x: m.classify(x[..., :3] * x[..., 3:]))
    attacked = run_pgd(module, clouds, transfer_to=[copy.deepcopy(module)])
    confidences = [result.clean.confidence for result in attacked.results]
    assert confidences == pytest.approx(module(clouds).softmax(1).amax(1).tolist(), abs=1e-4)
    assert torch.equal(attacked.points[..., 3], clouds[..., 3])


def test_array_outside_the_point_range_gets_a_warning(pointnet):
    attacked = run_pgd(pointnet, make_test_clouds(10))
    assert attacked.points.shape == (2, 10, 3)
    assert any("takes at least 512 points, but each cloud has 10" in text for text in attacked.warnings)


def test_tiled_array_reports_its_distinct_count(pointnet):
    attacked = run_pgd(pointnet, np.tile(make_test_clouds(100), (1, 11, 1))[:1, :1024])
    assert any("100 of the 1,024" in text for text in attacked.warnings)


def test_array_that_the_network_rejects_raises():
    model = pointproof.load_model(MaxPoolClassifier(lambda m, x: m.classify(x.topk(60, 1).values)))
    with pytest.raises(InputError, match="fails on clouds of 50 points"):
        run_pgd(model)


def test_fused_module_is_attacked_on_its_current_weights():
    layers = nn.Conv1d(3, 64, 1), nn.BatchNorm1d(64), nn.ReLU(), nn.Conv1d(64, 128, 1)
    module = nn.Sequential(*layers, nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(128, 4), nn.Softmax(1))
    model = pointproof.load_model(module, normalization="none", points=50)
    assert model.fused
    with torch.no_grad():
        module(10 * CLOUDS.mT)  # In train mode, this updates the running statistics.
        module[3].weight.data.mul_(-3)
        expected = module.eval()(CLOUDS.mT).amax(1).tolist()
    confidences = [result.clean.confidence for result in run_pgd(model).results]
    assert confidences == pytest.approx(expected, abs=1e-4)


def step_optimizer(module):
    module(CLOUDS).sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()


@pytest.mark.parametrize(
    "modify",
    [
        step_optimizer,
        lambda module: module.head.weight.data.neg_(),
        lambda module: setattr(module, "head", nn.Linear(16, 4)),
        lambda module: module.head.register_forward_hook(lambda layer, inputs, output: -output),
    ],
    ids=["optimizer", "data", "submodule", "hook"],
)
def test_fused_copy_follows_the_module(modify, monkeypatch):
    # A frozen copy stands in for the fused form, so that the test is independent of what can be fused.
    monkeypatch.setattr(
        tracking,
        "fuse_and_verify",
        lambda card, reference, probe: Fusion(copy.deepcopy(reference), ("copy",)),
    )
    module = MaxPoolClassifier()
    called, attacked = (pointproof.load_model(module, normalization="none") for _ in range(2))
    assert called.fused_patterns == ("copy",)
    modify(module)
    torch.testing.assert_close(called(CLOUDS), module(CLOUDS))
    reference = pointproof.load_model(module, normalization="none", fused=False)
    assert not reference.fused
    assert torch.equal(run_pgd(attacked).points, run_pgd(reference).points)
