"""Normals and curvature from neighbors."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pointproof.ops.surface import compute_curvature, compute_offsets, estimate_normals, find_neighbors


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1e-6, 1, 1e3]), thickness=st.sampled_from([0, 0.3]))
def test_normals_match_lapack(seed, scale, thickness):
    generator = torch.Generator().manual_seed(seed)
    rotations = torch.linalg.qr(torch.randn(50, 3, 3, generator=generator)).Q
    offsets = (
        scale * (torch.randn(50, 16, 3, generator=generator) * torch.tensor([1, 1, thickness])) @ rotations
    )
    centered = (offsets - offsets.mean(1, keepdim=True)).double()
    expected = torch.linalg.eigh(centered.mT @ centered).eigenvectors[..., 0].float()
    assert torch.linalg.vecdot(estimate_normals(offsets), expected).abs().min() > 1 - 1e-5


def test_degenerate_neighborhoods_give_finite_values():
    offsets = torch.zeros(2, 16, 3)
    offsets[1, :, 0] = torch.arange(16)
    normals = estimate_normals(offsets.requires_grad_().detach())
    assert normals[0].tolist() == [0, 0, 0]
    assert normals[1, 0].abs() < 1e-6
    assert torch.autograd.grad(compute_curvature(offsets, normals).sum(), offsets)[0].isfinite().all()


def test_curvature_at_the_apex_of_a_cone_is_the_sine_of_its_slope():
    angles = torch.arange(16) * math.pi / 8
    ring = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, math.tan(0.4))], 1)
    points = torch.cat([torch.zeros(1, 3), ring, 5 * ring])[None]
    neighbor_indices = find_neighbors(points)
    assert sorted(neighbor_indices[0, 0].tolist()) == list(range(1, 17))
    offsets = compute_offsets(points, neighbor_indices)[0, 0]
    assert compute_curvature(offsets, estimate_normals(offsets)).item() == pytest.approx(math.sin(0.4))
