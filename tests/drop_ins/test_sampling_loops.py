import pytest
import torch

from pointproof.networks.drop_ins.sampling_loops import find_sampling_loops, replace_sampling_loops


def sample_with_loop(xyz, npoint=5, variant="fixed"):
    """Farthest-point sampling in the style of research code, and variants that select other points."""
    xyz = xyz.mT if variant == "channels-first" else xyz
    batch_size, point_count, _ = xyz.shape
    batch_indices = torch.arange(batch_size)
    indices = torch.zeros(batch_size, npoint, dtype=torch.long)
    min_distances = torch.full((batch_size, point_count), 1e10)
    farthest = torch.randint(0, point_count, (batch_size,)) * (variant == "random")
    if variant == "outermost-start":
        farthest = xyz.norm(dim=2).argmax(1)
    if variant == "skip-origin":
        min_distances[xyz.square().sum(2) <= 1e-3] = -1
    for step in range(npoint):
        indices[:, step] = farthest
        offsets = xyz - xyz[batch_indices, farthest].view(batch_size, 1, 3)
        distances = offsets.abs().sum(2) if variant == "l1" else offsets.square().sum(2)
        mask = distances < min_distances
        min_distances[mask] = distances[mask]
        farthest = min_distances.max(1)[1]
    return xyz[batch_indices[:, None], indices] if variant == "points" else indices


CLOUDS = torch.randn(3, 30, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("variant", ["fixed", "random", "points", "channels-first"])
def test_replaced_loop_selects_the_same_points(variant):
    def run_seeded(clouds):
        torch.manual_seed(0)
        return sample_with_loop(clouds.mT if variant == "channels-first" else clouds, variant=variant)

    expected, original_code = run_seeded(CLOUDS), sample_with_loop.__code__
    (loop,) = find_sampling_loops(run_seeded, CLOUDS[:1])
    assert loop.random_start == (variant == "random")
    with replace_sampling_loops([loop]):
        assert sample_with_loop.__code__ is not original_code
        assert torch.equal(run_seeded(CLOUDS), expected)
    assert sample_with_loop.__code__ is original_code
    assert sample_with_loop.__kwdefaults__ is None


@pytest.mark.parametrize("variants", [["l1"], ["outermost-start"], ["skip-origin"], ["fixed", "random"]])
def test_loop_with_other_behavior_is_not_replaced(variants):
    assert (
        find_sampling_loops(lambda x: [sample_with_loop(x, 4, variant) for variant in variants], CLOUDS) == []
    )
