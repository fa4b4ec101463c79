import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from pointproof.specs.cards import Card
from pointproof.specs.recipes import Mixing
from pointproof.training.examples import Examples, build_rotations
from pointproof.training.mixing import MIXERS, apply_pointwolf, match_points, mix_clouds


def make_card(*channels):
    return Card(name="mine", architecture="pointnet", classes=["a", "b"], channels=channels)


def make_spheres(cloud_count, point_count=256):
    torch.manual_seed(0)
    return torch.nn.functional.normalize(torch.randn(cloud_count, point_count, 3), dim=-1)


@pytest.mark.parametrize("method", MIXERS)
def test_partner_fraction_counts_partner_points(method):
    owners = torch.arange(200.0)[:, None, None].expand(-1, 256, 1)
    clouds = torch.cat([50 * make_spheres(200) + 7, owners], -1)
    mixed = mix_clouds(clouds, Mixing(methods=[method], fraction=0.5), make_card("owner"))
    is_from_partner = mixed.clouds[..., 3:] == owners.roll(1, 0)
    assert (is_from_partner | (mixed.clouds[..., 3:] == owners)).all()
    assert torch.equal(is_from_partner.float().mean((1, 2)), mixed.partner_fractions)
    assert (mixed.partner_fractions > 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert mixed.partner_fractions.max() <= (0.5 if method == "rsmix" else 255 / 256)
    torch.testing.assert_close(mixed.clouds[..., :3].mean(1), clouds[..., :3].mean(1), atol=1e-3, rtol=0)


def test_matching_is_a_permutation_close_to_the_optimal_assignment():
    clouds, partners = make_spheres(2, 512).split(1)
    partners = partners * torch.tensor([1, 0.5, 0.2])
    matched, costs = match_points(clouds, partners), torch.cdist(clouds[0], partners[0]).numpy()
    assert torch.equal(matched.unique(dim=1), partners.unique(dim=1))
    assert (matched - clouds).norm(dim=-1).mean() < 1.15 * costs[linear_sum_assignment(costs)].mean()


def test_pointwolf_deforms_smoothly_and_keeps_normals_perpendicular():
    normals = make_spheres(16, 2048)
    deformed = apply_pointwolf(torch.cat([normals, normals], -1), make_card("nx", "ny", "nz"))
    neighbors = torch.cdist(normals, normals).topk(2, largest=False).indices[..., 1:]
    edges = deformed[..., :3].take_along_dim(neighbors, 1) - deformed[..., :3]
    assert (deformed[..., :3] - normals).norm(dim=-1).mean() > 0.2
    assert edges.norm(dim=-1).max() < 0.6
    errors = [(edges * vectors).sum(-1).abs().mean() for vectors in (deformed[..., 3:], normals)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("axis", range(3))
def test_quarter_turn_is_right_handed(axis):
    rotation, basis = build_rotations(torch.tensor(np.pi / 2), axis), torch.eye(3).roll(-axis, 0)
    torch.testing.assert_close(basis[:2] @ rotation, basis[[0, 2]])


def test_dropout_keeps_between_an_eighth_and_all_of_the_points():
    dropped = Examples(make_spheres(300), torch.zeros(300)).drop_points(0.875).clouds
    counts = torch.tensor([len(cloud.unique(dim=0)) for cloud in dropped]).float()
    assert 32 <= counts.min() < 40
    assert counts.mean() == pytest.approx(144, abs=10)
