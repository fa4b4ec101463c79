import torch

from pointproof.networks.fusion import fuse_and_verify
from pointproof.runtime import fork_seeded_rng
from pointproof.specs.cards import Card
from tests.rewriting.networks import CLASS_COUNT

POINT_COUNT = 48


def make_clouds(batch_size, point_count=POINT_COUNT, device="cpu"):
    generator = torch.Generator().manual_seed(batch_size * point_count)
    return (torch.rand(batch_size, point_count, 3, generator=generator) * 2 - 1).to(device)


def fuse_network(network, architecture=None, device="cpu"):
    architecture = architecture or {"name": "plugin", "entry_point": "callable"}
    card = Card(name="model", architecture=architecture, classes=list("abcde")[:CLASS_COUNT])
    return fuse_and_verify(card, network, make_clouds(1, device=device))


def compute_logits_and_gradient(network, clouds, seed=1):
    clouds = clouds.clone().requires_grad_()
    with fork_seeded_rng(seed, clouds.device):
        logits = network(clouds.clone())
        next_draw = torch.rand(())
    return logits, torch.autograd.grad(logits.sin().sum(), clouds)[0], next_draw


def assert_equivalent(actual_network, expected_network, clouds, seed=1):
    expected = compute_logits_and_gradient(expected_network, clouds, seed)
    actual = compute_logits_and_gradient(actual_network, clouds, seed)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def count_calls(network):
    """Return a list that grows with each call of `network`. It is a closure, so not state of the module."""
    calls, forward = [], network.forward
    network.forward = lambda points: (calls.append(points.shape), forward(points))[1]
    return calls


def assert_rewritten(network, patterns, absent_patterns=(), architecture=None):
    """Check the patterns, and that the rewritten network equals `network` without calling it."""
    calls = count_calls(network)
    fusion = fuse_network(network, architecture)
    assert set(patterns) <= set(fusion.patterns)
    assert set(absent_patterns).isdisjoint(fusion.patterns)
    for clouds in make_clouds(2), make_clouds(5):
        assert_equivalent(fusion.network, network, clouds)
        calls.clear()
        fusion.network(clouds)
        assert not calls
