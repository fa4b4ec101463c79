"""The parts of `transfer` that save distance, and those that defeat outlier removal."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pointproof
from pointproof.attacks.transfer import find_shortening_swaps
from pointproof.ops import find_knn, gather_points


def make_clouds(point_count, seed=0):
    return torch.rand(2, point_count, 3, generator=torch.Generator().manual_seed(seed))


def height_classifier(points):
    return torch.stack([10 - points[..., 2].mean(1), torch.zeros(len(points))], 1)


@given(st.integers(4, 60), st.integers(0, 1000))
def test_swaps_are_a_permutation_that_never_lengthens_the_perturbation(point_count, seed):
    clean = make_clouds(point_count, seed)
    clouds = clean + 0.5 * make_clouds(point_count, seed + 1)
    permutation = find_shortening_swaps(clean, clouds, find_knn(clean, clean, 12))
    assert torch.equal(permutation.sort().values, torch.arange(point_count).expand(2, -1))
    before, after = ((x - clean).norm(dim=(1, 2)) for x in (clouds, gather_points(clouds, permutation)))
    assert (after <= before + 1e-6).all()


def test_swaps_undo_an_exchange_of_two_points():
    clean, exchange = make_clouds(8), [0, 5, 2, 3, 4, 1, 6, 7]
    permutation = find_shortening_swaps(clean, clean[:, exchange], find_knn(clean, clean, 8))
    assert permutation.tolist() == [exchange] * 2


@pytest.mark.parametrize(("outlier_removal", "is_moved"), [(0, True), (1, False)])
def test_outlier_removal_gives_outliers_no_gradient(outlier_removal, is_moved):
    clouds = make_clouds(200)
    clouds[:, 0] = 3
    parameters = {"outlier_removal": outlier_removal, "share": 0.9, "steps": 10}
    output = pointproof.attack(height_classifier, clouds, [0, 0], "transfer", **parameters)
    assert ((output.points - clouds)[:, 0].norm(dim=1) > 1e-4).tolist() == [is_moved] * 2


@pytest.mark.parametrize(("l2", "is_collapsed"), [(3, True), (0.2, False)])
def test_clusters_collapse_only_as_far_as_l2_allows(l2, is_collapsed):
    parameters = {"cluster_size": 4, "l2": l2, "epsilon": 1, "steps": 10}
    output = pointproof.attack(height_classifier, make_clouds(64), [0, 0], "transfer", **parameters)
    assert [result.distances.l2 for result in output.results] == pytest.approx([l2] * 2, rel=1e-3)
    coincident_counts = (torch.cdist(output.points.double(), output.points.double()) < 1e-5).sum(2)
    distinct_counts = (1 / coincident_counts).sum(1)
    assert distinct_counts.tolist() == pytest.approx([16 if is_collapsed else 64] * 2)
