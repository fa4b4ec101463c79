"""What is particular to SI-Adv, GeoA3, HiT-ADV and OPS."""

import math
from types import SimpleNamespace

import pytest
import torch

import pointproof
from pointproof.attacks.geoa3 import GeoA3Objective
from pointproof.attacks.hit_adv import select_centers
from pointproof.attacks.operator_sampling import OperatorTable
from pointproof.attacks.penalty import WeightSearch
from pointproof.ops.surface import find_neighbors
from tests.attacks.models import TinyClassifier, make_linear_classifier
from tests.attacks.test_point_addition import make_disks
from tests.factories import make_test_clouds


def make_linear_case(bias, point_count=60):
    """A flat cloud, and a linear model whose first logit leads by `bias` on it."""
    points = make_disks(1, point_count)
    weight = torch.randn(point_count, 3, generator=torch.Generator().manual_seed(1))
    return points, weight, make_linear_classifier(weight, bias - (points * weight).sum())


def test_si_adv_takes_tangential_steps_until_its_first_success():
    points, weight, model = make_linear_case(2.5)
    output = pointproof.attack(model, points, [0], "si-adv", protocol="paper")
    tangential, step_length = weight * torch.tensor([1, 1, 0]), 0.007 * math.sqrt(180)
    step_count = math.ceil(2.5 / (step_length * tangential.norm()))
    expected = -step_count * step_length * tangential / tangential.norm()
    assert step_count > 1
    torch.testing.assert_close(output.points - points, expected[None], atol=1e-5, rtol=0)


def test_geoa3_penalizes_leaving_the_plane_far_more_than_sliding():
    clean = make_disks(1, 200)
    objective = GeoA3Objective.from_clean(clean, None, True)
    noise = 0.02 * torch.randn(1, 200, 1, generator=torch.Generator().manual_seed(0))
    sliding, leaving = (
        objective.compute_penalty(None, clean + noise * axis, clean)[0] for axis in torch.eye(3)[::2]
    )
    assert leaving > 10 * sliding
    # A parallel plane has the same curvature, so Chamfer in both directions and Hausdorff remain.
    parallel = objective.compute_penalty(None, clean + torch.tensor([0, 0, 0.1]), clean)[0]
    assert parallel.item() == pytest.approx((2 + 0.1) * 0.1**2)


@pytest.mark.parametrize(("max_weight", "expected"), [(math.inf, [20, 40, 30, 35]), (80, [45, 62.5, 53.75])])
def test_weight_doubles_until_it_is_bracketed(max_weight, expected):
    search = WeightSearch.create(SimpleNamespace(clean=torch.zeros(1), labels=torch.zeros(1)), 10, max_weight)
    for has_succeeded, weight in zip([True, True, False, True], expected, strict=False):
        search.update(torch.tensor([has_succeeded]))
        assert search.weight.item() == weight


def test_hit_adv_deforms_smoothly():
    points = make_disks(1, 300)
    output = pointproof.attack(TinyClassifier(), points, None, "hit-adv:steps=10,restarts=1,centers=12")
    delta = (output.points - points)[0]
    delta -= delta.mean(0)
    nearest_indices = find_neighbors(points)[0, :, 0]
    assert (delta[nearest_indices] - delta).norm() < 0.4 * delta.norm()  # independent displacements give 1.4


def test_hit_adv_fools_pointnet(pointnet):
    output = pointproof.attack(pointnet, make_test_clouds(512)[1:], ["table"], "hit-adv:steps=40,restarts=1")
    assert output.success.all()


def test_hit_adv_centers_have_the_highest_scores():
    points = make_disks(1, 200)
    scores = torch.zeros(1, 200).index_fill(1, torch.tensor([17]), 1)
    assert select_centers(points, scores, find_neighbors(points), 30)[0, 0] == 17


def test_ops_operators():
    table, cloud = OperatorTable.create(torch.zeros(1)), torch.eye(3)
    versions = table.apply(cloud.repeat(28, 1, 1), torch.arange(28))
    cosine, sine = math.cos(math.radians(0.5)), math.sin(math.radians(0.5))
    expected = {
        0: cloud,
        2: torch.tensor([0.3, 1, 1]).diag(),
        7: 0.8 * cloud,
        15: torch.tensor([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]]),
        27: cloud + torch.tensor([-0.03, 0, 0.05]),
    }
    for index, version in expected.items():
        torch.testing.assert_close(versions[index], version)


def test_ops_without_sampling_takes_sign_steps_to_the_boundary():
    points, weight, model = make_linear_case(1)
    output = pointproof.attack(model, points, [0], "ops:noise_samples=0")
    torch.testing.assert_close(output.points - points, -0.18 / math.sqrt(3) * weight.sign()[None])
