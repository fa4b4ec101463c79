import numpy as np
import pytest
import torch

from pointproof import ops
from pointproof.ops import eigensolver, spectrum
from tests import reference_data
from tests.factories import make_test_clouds
from tests.shared import needs_shared

SOLVERS = eigensolver.solve_dense, eigensolver.solve_by_squaring, eigensolver.solve_by_filtering


def make_disconnected_clouds(point_count):
    """Two clouds, each with two connected components."""
    generator = torch.Generator().manual_seed(0)
    clouds = torch.from_numpy(make_test_clouds(point_count)).float()
    clouds[:, ::2, 0] += 9
    return clouds + 1e-2 * torch.randn(clouds.shape, generator=generator)


def build_dense_laplacians(clouds, k):
    squared_distances = torch.cdist(clouds.double(), clouds.double()).square()
    nearest = squared_distances.topk(k, largest=False).indices
    is_edge = torch.zeros_like(squared_distances, dtype=torch.bool).scatter_(2, nearest, True)
    weights = (-squared_distances).exp() * (is_edge | is_edge.mT)
    return torch.diag_embed(weights.sum(2)) - weights


@needs_shared
def test_low_pass_filter_matches_the_aof_authors_output():
    cloud = reference_data.load_reference_outputs("networks")["clouds"][0]
    expected = reference_data.load_reference_outputs("methods")
    eigenvalues = np.linalg.eigvalsh(spectrum.build_laplacian(cloud.double().numpy(), 30).toarray())
    np.testing.assert_allclose(eigenvalues[:101], expected["aof_eigenvalues"], atol=2e-4)
    filtered = ops.build_low_pass_filter(cloud[None], 100)(cloud[None])[0]
    torch.testing.assert_close(filtered, expected["aof_lowpass"], atol=2e-4, rtol=0)


@pytest.mark.parametrize("solve", SOLVERS)
def test_solver_matches_eigh_on_a_batch_of_disconnected_graphs(solve):
    clouds = make_disconnected_clouds(240)
    laplacians = spectrum._build_laplacians(clouds, ops.find_knn(clouds.double(), clouds.double(), 10))
    matrices = build_dense_laplacians(clouds, 10)
    eigenvalues, eigenvectors = torch.linalg.eigh(matrices)
    basis, expected = solve(laplacians, 20).double(), eigenvectors[..., :20]
    torch.testing.assert_close(basis @ basis.mT, expected @ expected.mT, atol=2e-4, rtol=0)
    torch.testing.assert_close(
        basis.mT @ matrices @ basis, eigenvalues[:, :20].diag_embed(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("scale", [0, 1000], ids=["coincident points", "zero weights"])
def test_solver_returns_an_orthonormal_basis_for_degenerate_graphs(solve, scale):
    clouds = scale * make_disconnected_clouds(128)
    basis = solve(spectrum._build_laplacians(clouds, ops.find_knn(clouds.double(), clouds.double(), 10)), 20)
    torch.testing.assert_close(basis.mT @ basis, torch.eye(20).expand(2, -1, -1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("point_count", [1, 2, 7])
def test_filter_is_the_identity_if_m_exceeds_the_point_count(point_count):
    clouds = torch.randn(2, point_count, 3)
    torch.testing.assert_close(ops.build_low_pass_filter(clouds, 100)(clouds), clouds)


@pytest.mark.cuda
@pytest.mark.parametrize("point_count", [600, 2000])
def test_filter_on_cuda_matches_the_cpu_and_is_deterministic(point_count):
    clouds = make_disconnected_clouds(point_count)
    first, second = (ops.build_low_pass_filter(clouds.cuda(), 40)(clouds.cuda()) for _ in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(first.cpu(), ops.build_low_pass_filter(clouds, 40)(clouds), atol=2e-3, rtol=0)
