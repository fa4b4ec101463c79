"""The replacements against direct NumPy implementations of the extensions' documented semantics."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pointproof.networks.drop_ins import chamfer, pointnet2_modules, pointnet2_utils, pyg
from pointproof.networks.drop_ins.knn_cuda import KNN

seeded_examples = settings(max_examples=15, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**16)


def make_clouds(seed, *shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1


def compute_distances(queries, points):
    return np.linalg.norm(queries.double().numpy()[:, None] - points.double().numpy(), axis=-1)


def sample_reference(points, count, min_squared_norm=-1.0):
    distances, indices = compute_distances(points, points), [0]
    is_candidate = points.square().sum(-1).numpy() > min_squared_norm
    while len(indices) < count:
        indices.append(int(np.where(is_candidate, distances[indices].min(0), -1).argmax()))
    return indices


@seeded_examples
@given(seeds)
def test_furthest_point_sample_skips_points_near_the_origin(seed):
    clouds = make_clouds(seed, 2, 20, 3)
    clouds[:, seed % 3] *= 0.01
    indices = pointnet2_utils.furthest_point_sample(clouds, 19)
    assert indices.dtype == torch.int32
    assert indices.tolist() == [sample_reference(points, 19, 1e-3) for points in clouds]


@seeded_examples
@given(seeds, st.floats(0.1, 2), st.integers(1, 30))
def test_ball_query_pads_with_the_first_index_or_zeros(seed, radius, k):
    points, centers = make_clouds(seed, 20, 3), make_clouds(seed + 1, 6, 3)
    hits = [np.flatnonzero(row < radius).tolist() or [0] for row in compute_distances(centers, points)]
    indices = pointnet2_utils.ball_query(radius, k, points[None], centers[None])
    assert indices.dtype == torch.int32
    assert indices[0].tolist() == [(row + row[:1] * k)[:k] for row in hits]


def test_ball_query_excludes_the_boundary():
    points = torch.tensor([[[0.5, 0, 0], [0.25, 0, 0]]])
    assert pointnet2_utils.ball_query(0.5, 2, points, torch.zeros(1, 1, 3)).tolist() == [[[1, 1]]]


@seeded_examples
@given(seeds, st.integers(1, 12), st.integers(1, 5))
def test_knn_returns_ascending_distances_without_gradient(seed, k, channel_count):
    points, queries = make_clouds(seed, 12, channel_count), make_clouds(seed + 1, 5, channel_count)
    expected = torch.tensor(compute_distances(queries, points)).float().sort()
    distances, indices = KNN(k, transpose_mode=True)(points[None].requires_grad_(), queries[None])
    assert not distances.requires_grad
    torch.testing.assert_close((distances[0], indices[0]), (expected.values[:, :k], expected.indices[:, :k]))
    torch.testing.assert_close(KNN(k)(points.T[None], queries.T[None]), (distances.mT, indices.mT))


def test_three_interpolate_differentiates_only_the_features():
    known = torch.tensor([[[3.0, 0, 0], [0, 2, 0]]])
    distances, indices = pointnet2_utils.three_nn(torch.zeros(1, 1, 3), known)
    assert (distances.tolist(), indices.tolist()) == ([[[2, 3, torch.inf]]], [[[1, 0, 0]]])
    features = torch.tensor([[[10.0, 100.0]]], requires_grad=True)
    weights = torch.tensor([[[1.0, 2.0, 4.0]]], requires_grad=True)
    output = pointnet2_utils.three_interpolate(features, indices, weights)
    output.backward(torch.ones(1, 1, 1))
    assert (output.item(), features.grad.tolist(), weights.grad) == (160, [[[6, 1]]], None)


def test_groupers_concatenate_coordinates_and_features():
    points, features = make_clouds(0, 2, 9, 3), make_clouds(1, 2, 4, 9)
    grouped = pointnet2_utils.QueryAndGroup(9.0, 5)(points, points[:, 7:], features)
    assert grouped.shape == (2, 7, 2, 5)
    assert torch.equal(grouped[:, :, 1], torch.cat([(points - points[:, 8:]).mT, features], 1)[..., :5])
    expected = torch.cat([points.mT, features], 1)[:, :, None]
    assert torch.equal(pointnet2_utils.GroupAll()(points, None, features), expected)
    assert torch.equal(pointnet2_utils.GroupAll(use_xyz=False)(points, None, features), expected[:, 3:])


def test_modules_have_the_original_state_dict_keys_and_output_shapes():
    points, features = make_clouds(0, 2, 9, 3), make_clouds(1, 2, 4, 9)
    abstraction = pointnet2_modules.PointnetSAModuleMSG(3, [0.5, 1.0], [2, 4], [[4, 8, 5], [4, 6]])
    assert abstraction.state_dict()["mlps.0.0.weight"].shape == (8, 7, 1, 1)
    assert abstraction.state_dict()["mlps.0.4.running_mean"].shape == (5,)
    centers, pooled = abstraction(points, features)
    assert torch.equal(centers[0], points[0, sample_reference(points[0], 3)])
    assert pointnet2_modules.PointnetSAModule([11, 2])(centers, pooled)[1].shape == (2, 2, 1)
    assert pointnet2_modules.PointnetFPModule([15, 6])(points, centers, features, pooled).shape == (2, 6, 9)


def test_chamfer_matches_autograd():
    clouds = make_clouds(0, 2, 7, 3).requires_grad_(), make_clouds(1, 2, 5, 3).requires_grad_()
    pairwise = (clouds[0][:, :, None] - clouds[1][:, None]).square().sum(-1)
    expected, weights = (pairwise.amin(2), pairwise.amin(1)), (make_clouds(2, 2, 7), make_clouds(3, 2, 5))
    outputs = chamfer.forward(*clouds)
    torch.testing.assert_close(outputs[:2], expected)
    gradients = chamfer.backward(*clouds, *outputs[2:], *weights)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, clouds, weights))


@pytest.mark.parametrize("sizes", [[9], [8, 8, 8], [9, 0, 2, 6]])
@pytest.mark.parametrize("channel_count", [2, 3])
def test_pyg_operators_search_within_each_cloud(sizes, channel_count):
    points, ptr = make_clouds(0, sum(sizes), channel_count), torch.tensor([0, *sizes]).cumsum(0)
    queries, batch = make_clouds(1, *points.shape), np.repeat(range(len(sizes)), sizes)

    def list_edges(sources, select):
        distances = np.where(batch[:, None] == batch, compute_distances(sources, points), np.inf)
        return [[query, int(index)] for query, row in enumerate(distances) for index in select(query, row)]

    expected = list_edges(queries, lambda _, row: row.argsort()[: min(3, np.isfinite(row).sum())])
    assert pyg.knn(points, queries, ptr, ptr, 3).T.tolist() == expected
    expected = list_edges(queries, lambda _, row: [row.argmin()])
    assert pyg.nearest(queries, points, ptr, ptr).tolist() == [index for _, index in expected]
    expected = list_edges(queries, lambda _, row: np.flatnonzero(row < 0.7)[:2])
    assert pyg.radius(points, queries, ptr, ptr, 0.7, 2).T.tolist() == expected
    expected = list_edges(points, lambda query, row: np.setdiff1d(np.flatnonzero(row < 1.2), query)[:2])
    assert pyg.radius(points, points, ptr, ptr, 1.2, 2, 1, True).T.tolist() == expected
    assert pyg.fps(points, ptr, 0.5, random_start=False).tolist() == [
        start + index
        for start, cloud in zip(ptr.tolist(), points.split(sizes), strict=False)
        if len(cloud)
        for index in sample_reference(cloud, (len(cloud) + 1) // 2)
    ]
