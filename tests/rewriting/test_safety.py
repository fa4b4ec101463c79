"""What cannot be rewritten faithfully runs as it is, and what is rewritten stays faithful."""

import copy
import random

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pointproof
from pointproof import ops
from pointproof.networks.build import build_network as build_built_in
from pointproof.networks.fusion import fuse_and_verify
from pointproof.networks.rewriting import compiler
from pointproof.networks.rewriting import network as rewritten_network
from pointproof.specs.cards import Card
from tests.rewriting.checks import assert_equivalent, assert_rewritten, count_calls, fuse_network, make_clouds
from tests.rewriting.networks import BallNet, EdgeNet, PointNet, Preprocessed, build_network


class HalveGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


def count_in_buffer(module, points):
    module.call_count += 1
    return points


def store_in_attribute(module, points):
    module.last_input = points
    return points


def clamp_outside_autograd(module, points):
    points = points * 1
    points.data.clamp_(-0.5, 0.5)
    return points


_PRIVATE_GENERATOR = np.random.default_rng(0)
UNTRACEABLE = {
    "branch": (lambda _, x: x / 2 if x.abs().max() > 5 else x, "reads a value"),
    "numpy": (lambda _, x: x / max(5.0, float(x.detach().numpy().max())), "calls `numpy`"),
    "list": (lambda _, x: x / torch.tensor([x.detach().max(), 5]).max(), "calls `tensor`"),
    "mask": (lambda _, x: x * (len(x[x > 5]) + 1), "number of elements"),
    "nonzero": (lambda _, x: x * (len((x > 5).nonzero()) + 1), "`nonzero`"),
    "python-random": (lambda _, x: x + 1e-9 * random.random(), "Python or NumPy"),
    "numpy-random": (lambda _, x: x + 1e-9 * np.random.rand(), "Python or NumPy"),
    "private-random": (lambda _, x: x + 1e-3 * _PRIVATE_GENERATOR.random(), "two different outputs"),
    "reseeding": (lambda _, x: (torch.default_generator.manual_seed(3), x)[1], "random generator"),
    "custom-backward": (lambda _, x: HalveGradient.apply(x), "autograd.Function"),
    "buffer": (count_in_buffer, "modifies a parameter or buffer"),
    "attribute": (store_in_attribute, "assigns attributes"),
    "data": (clamp_outside_autograd, "outside of autograd"),
}


@pytest.mark.parametrize("case", UNTRACEABLE)
def test_untraceable_network_runs_unchanged_and_reason_is_logged(case, caplog):
    preprocess, reason = UNTRACEABLE[case]
    network = build_network(Preprocessed, preprocess)
    python_state = random.getstate()
    fusion = fuse_network(network)
    assert (fusion.network, fusion.patterns) == (network, ())
    assert reason in caplog.text
    assert network.call_count == 0
    assert not hasattr(network, "last_input")
    assert random.getstate() == python_state


def test_network_with_hook_runs_unchanged(caplog):
    network = build_network(PointNet)
    network.head.register_forward_hook(lambda *_: None)
    assert fuse_network(network).network is network
    assert "hooks" in caplog.text


def assign_through_views(module, points):
    points = points * 1
    alias = points.mT
    points[:, :, 0] *= 2
    points[:, 3:9].transpose(1, 2).sub_(0.1)
    points[:, 0] = points[:, 1].detach() * 0.5
    points[points > 0.9] = 0.3
    return alias.mT + points


def center_without_gradient(module, points):
    with torch.no_grad():
        center = points.mean(1, keepdim=True)
    return (points - center) / points.data.abs().amax((1, 2), keepdim=True)


@pytest.mark.parametrize(
    "preprocess",
    [
        assign_through_views,
        center_without_gradient,
        lambda _, x: x + 0.1 * torch.randn_like(x) * torch.rand(()),
        lambda _, x: (torch.rand(7), x[:, torch.randperm(x.shape[1])[:20]])[1],
        lambda _, x: torch.dropout(x + 2, 0.1, True),
    ],
    ids=["in-place", "no-grad", "noise", "unused-draw", "dropout"],
)
def test_mutation_and_randomness_are_reproduced(preprocess):
    assert_rewritten(build_network(Preprocessed, preprocess), ["linear-max"])


def test_random_network_follows_the_callers_seed():
    network = build_network(BallNet)
    fused, clouds = fuse_network(network).network, make_clouds(3)
    for seed in range(3):  # the first call also compiles, which must not consume the seed
        assert_equivalent(fused, network, clouds, seed)
    assert not torch.equal(fused(clouds), fused(clouds))


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda _, x: x * 2 if len(x) in (1, 7) else x,
        lambda _, x: x / len(x),
        lambda _, x: x[:, : x.shape[1] // 4],
        lambda _, x: x + x.mean(0),
    ],
    ids=["branch", "float", "floor-division", "across-batch"],
)
def test_result_that_depends_on_sizes_is_right_at_each_size(preprocess):
    network = build_network(Preprocessed, preprocess)
    fused = fuse_network(network).network
    for sizes in (1, 48), (4, 48), (7, 48), (2, 31):
        assert_equivalent(fused, network, make_clouds(*sizes))


@pytest.mark.parametrize("point_count", [30, 49, 100])
def test_point_count_threshold_is_respected_even_if_its_effect_is_tiny(point_count):
    network = build_network(Preprocessed, lambda _, x: x if 36 < x.shape[1] <= 48 else x + 1e-4)
    clouds = make_clouds(2, point_count).requires_grad_()
    torch.testing.assert_close(fuse_network(network).network(clouds), network(clouds), rtol=0, atol=2e-5)


def test_new_sizes_need_no_further_traces_and_cache_is_bounded(monkeypatch):
    traces, trace_network = [], compiler.trace_network
    monkeypatch.setattr(compiler, "trace_network", lambda *args: (traces.append(1), trace_network(*args))[1])
    monkeypatch.setattr(rewritten_network, "MAX_CACHED_PROGRAMS", 3)
    network = build_network(EdgeNet)
    calls = count_calls(network)
    fused = fuse_network(network).network
    for sizes in (1, 48), (6, 48), (9, 48), (1, 25), (4, 33), (2, 47):
        assert_equivalent(fused, network, make_clouds(*sizes))
        calls.clear()
        fused(make_clouds(*sizes).requires_grad_())
        assert not calls
    assert len(traces) == 3
    assert len(fused._programs) == 3


def test_first_and_later_calls_are_bitwise_equal_even_if_compiled_in_inference_mode():
    fused, clouds = fuse_network(build_network(EdgeNet)).network, make_clouds(3)
    with torch.inference_mode():
        first = fused(clouds)
    logits = fused(clouds.requires_grad_())
    logits.sum().backward()
    assert torch.equal(first, logits)
    assert torch.equal(first, copy.deepcopy(fused)(clouds))


def test_warm_pass_reads_no_value_on_the_host():
    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            tags.update(func.tags)
            return func(*args, **kwargs or {})

        @classmethod
        def _should_skip_dynamo(cls):
            return False

    network, clouds, tags = build_network(BallNet), make_clouds(3).requires_grad_(), set()
    fused = fuse_network(network).network
    fused(clouds)
    with ops.use_backend("torch"), OperatorRecorder():
        fused(clouds).sum().backward()
        assert tags.isdisjoint([torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape])
        network(clouds)
    assert torch.Tag.dynamic_output_shape in tags


@pytest.mark.parametrize("error", ["output", "input gradient"])
@pytest.mark.parametrize("is_built_in", [False, True])
def test_faulty_operator_is_detected(error, is_built_in, monkeypatch, caplog):
    pool = ops.Linear.max
    corrupt = (lambda x: 1.5 * x) if error == "output" else (lambda x: x.detach() + (x - x.detach()) / 2)
    monkeypatch.setattr(ops.Linear, "max", lambda *args, **kwargs: corrupt(pool(*args, **kwargs)))
    if is_built_in:
        card = Card(name="model", architecture={"name": "pointnet"}, classes=["a", "b"])
        network = build_network(build_built_in, card)
        fusion = fuse_and_verify(card, network, make_clouds(1))
    else:
        fusion = fuse_network(network := build_network(PointNet))
    assert fusion.network is network
    assert "relative error" in caplog.text


def test_loaded_module_is_fused_unmodified_and_never_stale():
    network, clouds = build_network(EdgeNet).train(), make_clouds(2)
    state = copy.deepcopy(network.state_dict())
    model = pointproof.load_model(network, points=48, normalization="none")
    assert "edge-convolution" in model.fused_patterns
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    assert network.training
    assert all(weight.requires_grad and weight.grad is None for weight in network.parameters())
    network.layers[0][0].weight.data.mul_(-2)
    assert_equivalent(model, network.eval(), clouds)


@pytest.mark.cuda
@pytest.mark.parametrize("network_class", [PointNet, EdgeNet, BallNet])
def test_warm_pass_is_captured_in_cuda_graph(network_class):
    network, clouds = build_network(network_class).cuda(), make_clouds(3, device="cuda")
    fusion = fuse_network(network, device="cuda")
    assert fusion.patterns
    fusion.network(clouds)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = fusion.network(clouds)
    clouds.mul_(0.9)
    torch.cuda.manual_seed(0)
    graph.replay()
    torch.cuda.manual_seed(0)
    torch.testing.assert_close(logits, fusion.network(clouds))
