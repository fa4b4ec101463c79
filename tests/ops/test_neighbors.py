import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pointproof import ops
from pointproof.ops.backends import torch as torch_backend

pytestmark = pytest.mark.usefixtures("thread_count")
POINT_COUNTS = st.integers(1, 400)


def sample_lattice(point_count, dimension=3):
    """Integer coordinates make distances exact, with many ties and zeros."""
    torch.manual_seed(point_count)
    return torch.randint(-6, 7, (2, point_count, dimension)).float()


@pytest.mark.parametrize("backend", ["torch", "auto"])
@given(point_count=POINT_COUNTS, dimension=st.integers(1, 70), k=st.integers(1, 70))
def test_find_knn_returns_the_k_smallest_distances(backend, point_count, dimension, k):
    points = sample_lattice(point_count, dimension)
    distances = (points[:, :50, None] - points[:, None]).square().sum(-1)
    with ops.use_backend(backend):
        indices = ops.find_knn(points[:, :50], points, k)
    assert torch.equal(distances.gather(2, indices).sort().values, distances.sort().values[..., :k])
    assert (indices.sort().values.diff() > 0).all()


@given(point_count=POINT_COUNTS, k=st.integers(1, 64))
def test_farthest_point_sampling_and_ball_query_match_torch(point_count, k):
    points, start_indices = sample_lattice(point_count), torch.tensor([0, point_count - 1])
    assert torch.equal(
        ops.sample_farthest_points(points, k, start_indices),
        torch_backend.sample_farthest_points(points, k, start_indices),
    )
    assert torch.equal(
        ops.query_ball(points[:, :20], points, 3.0, k),
        torch_backend.query_ball(points[:, :20], points, 3.0, min(k, point_count)),
    )


@given(point_count=POINT_COUNTS, bandwidth=st.sampled_from([0.1, 0.4]))
def test_density_and_its_gradient_match_torch(point_count, bandwidth):
    points = (sample_lattice(point_count) / 12).requires_grad_()
    actual, expected = (ops.compute_density(x, bandwidth) for x in (points, points.double()))
    torch.testing.assert_close(actual, expected.float(), rtol=1e-5, atol=1e-7)
    gradients = [torch.autograd.grad(density.square().sum(), points)[0] for density in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_non_finite_distances_give_valid_indices(value):
    points = sample_lattice(100)
    points[0], points[1, ::3] = value, value
    for indices in (
        ops.find_knn(points, points, 20),
        ops.sample_farthest_points(points, 30, torch.zeros(2, dtype=torch.int64)),
        ops.query_ball(points, points, 2.0, 8),
    ):
        assert 0 <= indices.min() <= indices.max() < 100


def test_neighbors_of_features_under_reduced_precision_are_the_nearest_up_to_rounding():
    features = 1 + torch.randn(2, 301, 65, generator=torch.Generator().manual_seed(0))
    with ops.use_reduced_precision():
        indices = ops.find_knn(features, features, 20)
    distances = torch.cdist(features.double(), features.double())
    expected = distances.topk(20, largest=False).values
    torch.testing.assert_close(distances.gather(2, indices).sort().values, expected, atol=2e-3, rtol=0)
