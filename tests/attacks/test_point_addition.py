"""The budget `added-points`, and the attacks that use it."""

import pytest
import torch
from scipy import stats

import pointproof
from pointproof.attacks.addition import select_clusters
from pointproof.errors import InputError, PointproofError
from pointproof.specs.attacks.any_budget import Noise
from tests.attacks.models import TinyClassifier


def make_disks(cloud_count=1, point_count=60):
    """Flat clouds about the origin, with a radius of 1."""
    points = torch.randn(cloud_count, point_count, 3, generator=torch.Generator().manual_seed(0))
    points = (points - points.mean(1, keepdim=True)) * torch.tensor([1, 1, 0])
    return points / points.norm(dim=2).amax(1)[:, None, None]


def make_height_classifier(threshold):
    """A point within the unit sphere adds at most 1 to the second logit."""
    return lambda x: torch.stack([torch.full_like(x[:, 0, 0], threshold), x[..., 2].abs().sum(1)], 1)


@pytest.mark.parametrize(("point_count", "expected"), [(3, False), (4, True)])
def test_auto_succeeds_exactly_when_possible(point_count, expected):
    options = {"bound": "added-points", "epsilon": point_count}
    output = pointproof.attack(make_height_classifier(3.5), make_disks(), [0], "auto", **options)
    assert output.success.item() is expected
    assert output.results[0].added == point_count


def test_min_norm_adds_the_fewest_points_to_each_cloud():
    points = make_disks(2)
    points[1, :2, 2] = torch.tensor([0.5, -0.5])
    output = pointproof.attack(make_height_classifier(2.5), points, [0, 0], "min-norm:bound=added-points")
    assert output.success.all()
    assert [result.added for result in output.results] == [3, 2]
    assert output.points[1, 62:].isnan().all()


def test_noise_is_uniform_in_the_bounding_sphere_and_copies_channels():
    points = 5 * make_disks().double() + 100
    points = torch.cat([points, torch.arange(60.0).view(1, 60, 1)], 2)
    tiny = TinyClassifier()
    model = pointproof.load_model(lambda x: tiny(x[..., :3]), classes=list("abcd"), channels=["intensity"])
    output = pointproof.attack(model, points, None, "noise:bound=added-points,epsilon=500", up="y")
    clean, added = output.points[0].split([60, 500])
    assert torch.equal(clean, points[0])
    assert stats.kstest(((added[:, :3] - 100).norm(dim=1) / 5) ** 3, "uniform").pvalue > 0.01
    assert torch.equal(added[:, 3].long(), torch.cdist(added[:, :3], clean[:, :3]).argmin(1))
    assert output.results[0].distances.l2 is None


def test_auto_sees_the_channels_that_are_scored():
    points = torch.cat([make_disks(), (make_disks()[..., :1] < 0).float()], 2)
    classify = make_height_classifier(1.5)
    output = pointproof.attack(
        lambda x: classify(x[..., :3] * x[..., 3:]), points, [0], "auto:bound=added-points,epsilon=3"
    )
    assert output.success.all()


def test_attack_survives_the_subsampling_of_a_fixed_point_count():
    point_counts, classify = set(), make_height_classifier(3.5)

    def record_and_classify(x):
        point_counts.add(x.shape[1])
        return classify(x)

    model = pointproof.load_model(record_and_classify, classes=["flat", "tall"], points=60)
    point_counts.clear()
    output = pointproof.attack(model, make_disks(8), [0] * 8, "auto:bound=added-points,epsilon=20")
    assert point_counts == {60}
    assert output.success.all()


@pytest.mark.parametrize(
    ("change", "excess"),
    [
        (lambda clean: torch.cat([clean, clean[:, :5]], 1), "3"),
        (lambda clean: torch.cat([clean, torch.tensor([[[0, 0, 1.25]]])], 1), "0.25"),
        (lambda clean: clean + 0.5, "0.5"),
    ],
    ids=["count", "position", "displacement"],
)
def test_output_outside_the_budget_raises(change, excess, monkeypatch):
    monkeypatch.setattr(Noise, "load", lambda self: lambda spec, problem: change(problem.clean))
    with pytest.raises(PointproofError, match=rf"exceeded its budget \(epsilon=2\) by {excess};"):
        pointproof.attack(TinyClassifier(), make_disks(), None, "noise:bound=added-points,epsilon=2")


def test_count_is_limited():
    with pytest.raises(InputError, match="at most 10,000"):
        pointproof.attack(TinyClassifier(), make_disks(), None, "auto:bound=added-points,epsilon=1e8")


@pytest.mark.parametrize("distance", ["chamfer", "hausdorff"])
def test_add_points_stays_near_the_surface(distance):
    points, options = make_disks(), {"epsilon": 20, "steps": 25, "restarts": 7, "distance": distance}
    output = pointproof.attack(make_height_classifier(0.4), points, [0], "add-points", **options)
    assert output.success.all()
    assert torch.equal(output.points[:, :60], points)
    # The optimum spreads the height evenly, at 0.02 for each point.
    assert output.results[0].distances.hausdorff < 0.05


def test_add_clusters_contracts_each_cluster():
    diameters, attack = [], "add-clusters:epsilon=12,clusters=2,restarts=1"
    for step_count in 1, 120:
        output = pointproof.attack(make_height_classifier(2), make_disks(), [0], attack, steps=step_count)
        clusters = output.points[0, 60:].view(2, 6, 3)
        diameters.append(torch.cdist(clusters, clusters).max())
    assert output.success.all()
    assert diameters[1] < 0.5 * diameters[0]


def test_clusters_start_in_the_largest_connected_groups():
    points = torch.tensor([0, 5, 5.1, 9, 9.3, 9.15]).view(1, 6, 1) * torch.tensor([1, 0, 0])
    assert select_clusters(points, 2, 3)[0, :, 0].tolist() == pytest.approx([9, 9.3, 9.15, 5, 5.1, 5])


def test_cluster_count_must_divide_the_point_count():
    with pytest.raises(InputError, match=r"`epsilon` \(10\) must be a multiple of `clusters` \(3\)"):
        pointproof.attack(TinyClassifier(), make_disks(), None, "add-clusters:epsilon=10")
