from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import pointproof
from pointproof.defenses import srs
from pointproof.defenses.if_defense import _linearize_gradient
from pointproof.errors import InputError
from pointproof.evaluation.classifier import Batch, BatchClassifier, apply_defenses
from pointproof.library.models import ModelRegistry
from pointproof.shapes.sample import sample_surface
from pointproof.specs.defenses import DEFENSES, SOR, SRS, ConvONetOpt
from tests.attacks.models import TinyClassifier
from tests.factories import make_test_clouds
from tests.shared import SHARED, needs_shared

# Each defense, how many of 1,024 points it leaves, and how far they lie from the surface on average at most.
EXPECTED_OUTPUTS = {
    "srs": (524, 0.01),
    "sor": (None, 0.01),
    "dup-net": (4096, 0.015),
    "convonet-opt": (1024, 0.03),
    "onet-opt": (1024, 0.04),
    "onet-remesh": (1024, 0.04),
    "low-pass": (1024, 0.03),
}


def normalize_points(points):
    points = torch.as_tensor(points).float()
    points = points - points.mean(-2, keepdim=True)
    return points / points.norm(dim=-1, keepdim=True).amax(-2, keepdim=True)


@pytest.fixture(scope="module")
def helpers(pointnet):
    models = ModelRegistry()
    models.add(pointnet)
    return models.load


def defend(name, points, helpers, seed=0):
    spec = DEFENSES[name]()
    torch.manual_seed(seed)
    return spec.load()(spec, points, helpers)


def test_every_defense_is_in_the_table():
    assert set(EXPECTED_OUTPUTS) == set(DEFENSES)


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_defense_preserves_shape_class_and_gradients(name, chair, pointnet, helpers):
    dense = normalize_points(sample_surface(chair, 40_000, np.random.default_rng(0)).points)
    points = torch.stack([dense[:1024], normalize_points(make_test_clouds()[1])]).requires_grad_()
    defended, (count, max_distance) = defend(name, points, helpers), EXPECTED_OUTPUTS[name]
    assert len(defended[0]) == count if count else 850 < len(defended[0]) < 1000
    assert KDTree(dense).query(defended[0].detach())[0].mean() < max_distance
    assert KDTree(points[1].detach()).query(defended[1].detach())[0].mean() < max_distance + 0.03
    if name != "low-pass":
        assert pointnet.card.classes[pointnet(defended[0][None]).argmax()] == "chair"
    (gradient,) = torch.autograd.grad(defended[0][:, 2].sum(), points)
    assert gradient[0, :, 2].sum() == pytest.approx(len(defended[0]), rel=0.5)
    assert not gradient[1].any()


@pytest.mark.parametrize("name", ["sor", "dup-net", "convonet-opt", "onet-remesh"])
def test_outliers_are_removed(name, helpers):
    points = normalize_points(make_test_clouds()[1:])
    points[0, :5] = torch.tensor([[x, 0, 0.9] for x in (-0.6, -0.3, 0, 0.3, 0.6)])
    assert defend(name, points, helpers)[0][:, 2].max() < points[0, 5:, 2].max() + 0.15


def test_if_defense_undoes_non_adaptive_attack(pointnet):
    defenses = ["convonet-opt", "onet-opt", "onet-remesh"]
    attack = {"name": "3d-adv", "steps": 60, "restarts": 5}
    [result] = pointproof.attack(
        pointnet, make_test_clouds()[:1], ["chair"], attack, defenses=defenses
    ).results
    assert result.success
    assert [entry.adversarial.label for entry in result.evaluations] == ["chair"] * 3


def test_if_defense_gradient_matches_autograd():
    points = 0.1 * torch.rand(2, 200, 3, generator=torch.Generator().manual_seed(0)).double()

    def field(query_points):
        return 30 * query_points[..., 0] - (20 * query_points[..., 1]).sin()

    actual = _linearize_gradient(ConvONetOpt(threshold=0.2), field, points)(points)
    points.requires_grad_()
    r = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist").topk(6, largest=False)
    r = r.values[..., 1:]
    inside = field(points).sigmoid()
    loss = -(0.2 * inside.log() + 0.8 * (1 - inside).log()).sum()
    loss += 500 * ((0.07 - r) * (-(r**2) / 0.03**2).exp()).sum() / (5 * 1024)
    torch.testing.assert_close(actual, torch.autograd.grad(loss, points)[0])


def test_defense_runs_once_for_all_models(pointnet, monkeypatch):
    def evaluate(*others):
        output = pointproof.attack(
            pointnet, make_test_clouds()[:1], None, "noise", defenses=["srs"], transfer_to=others
        )
        return [entry for entry in output.results[0].evaluations if entry.model == "pointnet2-modelnet40"]

    alone = evaluate("pointnet2-modelnet40")
    monkeypatch.setattr(srs, "apply_srs", spy := Mock(wraps=srs.apply_srs))
    assert evaluate("dgcnn-modelnet40", "pointnet2-modelnet40") == alone != []
    assert spy.call_count == 2  # the clean cloud and the adversarial one


@needs_shared
def test_zoo_upsampler_is_closer_to_surface_than_published(chair):
    dense = normalize_points(sample_surface(chair, 40_000, np.random.default_rng(0)).points)
    shipped, published = (
        KDTree(dense).query(pointproof.load_model(source).run(dense[None, :1024])[0])[0].mean()
        for source in ("pu-net-modelnet10", SHARED / "data" / "checkpoints" / "pu-in_1024-up_4.pth")
    )
    assert shipped < published


@pytest.mark.parametrize("name", [name for name, spec in DEFENSES.items() if spec.random and spec().cheap])
def test_random_defense_is_determined_by_seed(name, helpers):
    points = normalize_points(make_test_clouds()[:1])
    first, again, other = (defend(name, points, helpers, seed)[0] for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("chain", [(SOR(),), (SOR(), SOR(k=5))])
def test_ragged_batch_matches_single_clouds(chain, helpers):
    model, points = pointproof.load_model("dgcnn-modelnet40"), normalize_points(make_test_clouds(300))

    def compute_logits(part):
        batch = Batch(part, part[..., :0], 0 * part[:, :1], torch.ones(len(part), 1, 1))
        return BatchClassifier(model, batch, True, partial(apply_defenses, chain, True, helpers))(
            part, torch.arange(len(part))
        )

    assert len({len(cloud) for cloud in defend("sor", points, helpers)}) == 2
    torch.testing.assert_close(
        compute_logits(points), torch.cat([*map(compute_logits, points.split(1))]), atol=1e-4, rtol=0
    )


def test_defense_preserves_channels_or_raises():
    points = torch.cat(
        [normalize_points(make_test_clouds()), torch.arange(1024.0).expand(2, -1)[..., None]], -1
    )
    for kept_points, cloud in zip(SRS().load()(SRS(), points, None), points, strict=True):
        assert torch.equal(kept_points, cloud[kept_points[:, 3].long()])
    with pytest.raises(InputError, match="generates points without channels"):
        pointproof.attack(lambda x: x.mean(1), points, None, "noise", defenses=["dup-net"])


@pytest.mark.parametrize("name", ["srs", "sor", "dup-net"])
def test_adaptive_attack_beats_non_adaptive(name, pointnet):
    def attack_with_defense(attack, **parameters):
        output = pointproof.attack(
            pointnet, make_test_clouds(), ["chair", "table"], attack, defenses=[name], **parameters
        )
        return [result.evaluations[0].success for result in output.results]

    assert attack_with_defense("3d-adv", steps=40, restarts=1).count(True) < 2
    assert attack_with_defense("aof", gamma=0, steps=40, restarts=1, keep="last", adaptive=True) == [
        True,
        True,
    ]


@pytest.mark.parametrize("normalization", ["unit-sphere", "centered"])
def test_gradient_with_defense_matches_finite_differences(normalization):
    """The center and scale, of the defense and of the model, are differentiated too."""
    model = pointproof.load_model(
        TinyClassifier(), classes=list("abcd"), normalization=normalization, fused=False
    )
    points = normalize_points(make_test_clouds(40)[:1]).requires_grad_()
    defense = Mock(load=lambda: lambda spec, clouds, helpers: clouds.tanh() + 0.3 * clouds.square())
    batch = Batch(points, points[..., :0], torch.zeros(1, 1, 3), torch.ones(1, 1, 1))
    classifier = BatchClassifier(model, batch, True, partial(apply_defenses, (defense,), True, None))

    def compute_logit(clouds):
        return classifier(clouds, torch.arange(1))[0, 0]

    (gradient,) = torch.autograd.grad(compute_logit(points), points)
    for direction in points.detach(), torch.ones_like(points), gradient / gradient.norm():
        slope = (compute_logit(points + 0.01 * direction) - compute_logit(points - 0.01 * direction)) / 0.02
        assert (gradient * direction).sum().item() == pytest.approx(slope.item(), abs=2e-3, rel=0.02)
