"""Whole attacks on CUDA."""

import random
from unittest.mock import patch

import pytest
import torch

import pointproof
from pointproof.attacks.cuda_graph import GraphedStep
from tests.attacks.models import TinyClassifier
from tests.devices.cases import ATTACK_CASES, NETWORKS
from tests.factories import make_table_mesh, make_test_clouds

pytestmark = pytest.mark.cuda


def attack_and_count_replays(*arguments, **options):
    replay = torch.cuda.CUDAGraph.replay
    with patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as spy:
        return pointproof.attack(*arguments, **options), spy.call_count


@pytest.mark.parametrize("name", [*NETWORKS, "dgcnn-faces"])
def test_fused_model_matches_cpu_reference(name):
    points = torch.from_numpy(make_test_clouds(600)).float().requires_grad_()
    fused = pointproof.load_model(name, device="cuda")
    actual, expected = (
        fused(points.cuda()).cpu(),
        pointproof.load_model(name, fused=False, device="cpu")(points),
    )
    assert fused.fused
    torch.testing.assert_close(actual, expected, atol=2e-2, rtol=0)
    gradients = [torch.autograd.grad(logits[0, 1], points)[0].flatten() for logits in (actual, expected)]
    assert torch.cosine_similarity(*gradients, 0) > 0.99


@pytest.mark.parametrize(("attack", "network"), ATTACK_CASES)
def test_graph_replay_equals_eager_steps(attack, network, chair):
    """Two runs being equal also shows that every kernel is deterministic."""
    model, shapes = pointproof.load_model(network, device="cuda"), [chair, make_table_mesh()]
    graphed, replay_count = attack_and_count_replays(model, shapes, None, attack)
    with patch.object(GraphedStep, "_capture", return_value=None):
        eager = pointproof.attack(model, shapes, None, attack)
    assert replay_count > 0
    torch.testing.assert_close(graphed.points, eager.points, atol=0, rtol=0, equal_nan=True)
    assert graphed.results == eager.results


def test_early_stopping_in_a_large_batch_fools_every_cloud():
    model, points = pointproof.load_model(NETWORKS[0], device="cuda"), torch.from_numpy(make_test_clouds())
    points = points.repeat(16, 1, 1) * (
        1 + 0.2 * torch.rand(32, 1, 3, generator=torch.Generator().manual_seed(0))
    )
    output, replay_count = attack_and_count_replays(model, points, None, "aof", restarts=1)
    assert output.success.all()
    assert 0 < replay_count < 190


def test_adaptive_attack_succeeds_and_repeats_with_each_defense():
    model = pointproof.load_model(NETWORKS[0], device="cuda")
    for defense in "srs", "sor", "dup-net", "low-pass", "convonet-opt:steps=9":
        options = {"defenses": [defense], "adaptive": True, "bound": "point-l2", "epsilon": 0.18}
        first, second = (
            pointproof.attack(model, make_test_clouds()[:1], ["chair"], "auto", **options) for _ in range(2)
        )
        assert first.results[0].evaluations[0].success, defense
        assert torch.equal(first.points, second.points), defense


def test_remeshing_defense_keeps_the_class():
    model = pointproof.load_model(NETWORKS[0], device="cuda")
    output = pointproof.attack(
        model, make_test_clouds()[:1], ["chair"], "noise:epsilon=0.001", defenses="onet-remesh"
    )
    assert output.results[0].evaluations[0].adversarial.label == "chair"


@pytest.mark.parametrize("operation", ["synchronizes", "samples on the host"])
def test_uncapturable_model_runs_eagerly(operation):
    tiny = TinyClassifier().cuda()

    def classify(x):
        return tiny(x * (1 + 0 * x.sum().item() if operation == "synchronizes" else random.uniform(0.9, 1.1)))

    points = torch.from_numpy(make_test_clouds(200)).cuda()
    output, replay_count = attack_and_count_replays(classify, points, None, "pgd", epsilon=0.6, steps=20)
    assert output.asr == 1
    assert replay_count == 0


def test_scores_of_a_convolutional_module_are_float32():
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(3, 256, 1), torch.nn.ReLU(), torch.nn.Conv1d(256, 256, 1)
    network = torch.nn.Sequential(
        *layers, torch.nn.Conv1d(256, 8, 1), torch.nn.AdaptiveAvgPool1d(1), torch.nn.Flatten()
    )
    points = 50 * torch.from_numpy(make_test_clouds()).float()
    expected = network.double()(points.double().mT).softmax(1).amax(1).tolist()
    network.float().cuda()
    output = pointproof.attack(lambda x: network(x.mT), points.cuda(), None, "noise")
    assert [result.clean.confidence for result in output.results] == pytest.approx(expected, abs=2e-6)
    assert not torch.are_deterministic_algorithms_enabled()
