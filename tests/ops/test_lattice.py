import numpy as np
import pytest
import torch

from pointproof.ops.lattice import compute_max_compression, relax_compression
from pointproof.shapes.lattice import Lattice


def test_compression_matches_the_eigenvalues_of_the_interpolated_field():
    rng, lattice = np.random.default_rng(0), Lattice(np.zeros(3), 1)
    field = rng.normal(size=lattice.nodes.shape) * (lattice.nodes == 5).all(1, keepdims=True)
    field += lattice.nodes @ rng.normal(0, 0.2, (3, 3))
    node_indices, _, gradients = lattice.locate(rng.uniform(3, 7, (20_000, 3)))
    jacobians = gradients.mT @ field[node_indices]
    expected = -np.linalg.eigvalsh((jacobians + jacobians.mT) / 2).min()
    assert compute_max_compression(torch.from_numpy(field)[None]).item() == pytest.approx(expected)


def test_relaxation_converges_and_leaves_a_feasible_field_unchanged():
    fields = torch.randn(2, 6**3, 3, generator=torch.Generator().manual_seed(0))
    relaxed = fields = fields * torch.tensor([0.4, 0.02]).view(2, 1, 1)
    for _ in range(20):
        relaxed = relax_compression(relaxed, 0.75)
    assert compute_max_compression(fields)[0] > 2
    assert compute_max_compression(relaxed)[0] < 0.8
    assert relaxed[0].norm() > 0.5 * fields[0].norm()
    assert torch.equal(relaxed[1], fields[1])
