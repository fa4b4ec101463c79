"""An attack that is interrupted and resumed from its checkpoints gives the same bits as one that is not."""

import numpy as np
import pytest
import safetensors.torch
import torch

import pointproof
from pointproof.attacks import journal, loop
from pointproof.attacks.journal import Journal, use_journal
from pointproof.specs.attacks import ATTACKS
from tests.attacks.models import TinyClassifier
from tests.factories import make_table_mesh
from tests.sequences.factories import make_mesh_sequence

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
SHORT_RUN = {"steps": 12, "restarts": 2, "target_classes": 1, "queries": 24}


class InterruptedRunError(Exception):
    pass


class InterruptAfter:
    """Saves a checkpoint and raises after `step_count` computed steps. None never does."""

    def __init__(self, step_count=None):
        self.step_count, self.computed_step_count = step_count, 0

    def is_checkpoint_due(self):
        if self.computed_step_count == self.step_count:
            return True
        self.computed_step_count += 1
        return False

    def save_checkpoint(self, checkpoint):
        raise InterruptedRunError(checkpoint)


def run_with_interruptions(run_attack, slice_lengths):
    """Return the output, the number of computed steps, and the checkpoints."""
    checkpoints, computed_step_count = [None], 0
    for slice_length in [*slice_lengths, None]:
        policy = InterruptAfter(slice_length)
        try:
            with use_journal(Journal(policy, checkpoints[-1])):
                output = run_attack()
            return output, computed_step_count + policy.computed_step_count, checkpoints[1:]
        except InterruptedRunError as interruption:
            checkpoints.append(interruption.args[0])
            computed_step_count += slice_length
    raise AssertionError("the last slice cannot be interrupted")


def assert_interruptions_change_nothing(run_attack):
    """Return the number of steps that went through `run_steps`."""
    expected = run_attack()
    _, step_count, _ = run_with_interruptions(run_attack, [])
    cut_points = np.sort(np.random.default_rng(step_count).permutation(step_count)[:3])
    actual, resumed_step_count, checkpoints = run_with_interruptions(run_attack, np.diff([0, *cut_points]))
    assert (len(checkpoints), resumed_step_count) == (len(cut_points), step_count)  # no step is repeated
    for actual_cloud, expected_cloud in zip(actual.points, expected.points, strict=True):
        assert torch.equal(torch.as_tensor(actual_cloud), torch.as_tensor(expected_cloud))
    assert actual.results == expected.results
    return step_count


def load_tiny_model(device, network=None):
    network = (network or TinyClassifier()).to(device)
    return pointproof.load_model(network, classes=list("abcd"), points=256, device=device)


@pytest.fixture(scope="module", params=DEVICES)
def model(request):
    return load_tiny_model(request.param)


@pytest.mark.parametrize("name", ATTACKS)
def test_result_does_not_depend_on_interruptions(name, model, chair):
    parameters = {key: value for key, value in SHORT_RUN.items() if key in ATTACKS[name].model_fields}
    shapes = [chair, make_table_mesh()]
    assert_interruptions_change_nothing(lambda: pointproof.attack(model, shapes, None, name, **parameters))


@pytest.mark.parametrize(
    "options",
    [
        {"attack": "auto", "epsilon": 0.002},  # most stages run, on different subsets of the batch
        {"attack": "pgd", "steps": 9, "adaptive": True, "draws": 2, "defenses": ["srs"]},
        {"attack": "3d-adv", "steps": 15, "restarts": 3, "learning_rate": 0.05},
    ],
)
def test_interrupted_cascades_random_defenses_and_searches(options, model, chair):
    shapes = [chair, make_table_mesh()]
    assert assert_interruptions_change_nothing(lambda: pointproof.attack(model, shapes, **options)) >= 9


@pytest.mark.parametrize("attack", ["transfer:steps=6", "eps-mesh:steps=6"])
def test_interrupted_attack_on_a_sequence(attack, model):
    sequence = make_mesh_sequence()
    assert assert_interruptions_change_nothing(lambda: pointproof.attack(model, [sequence], None, attack))


def test_batch_that_holds_finished_clouds_is_restored(chair, monkeypatch):
    """A GPU keeps finished clouds in the batch, where they consume random numbers."""
    monkeypatch.setattr(loop, "_should_compact", lambda iterate, is_graphed: False)

    def take_step(problem, iterate):
        iterate.delta.add_(torch.randn_like(iterate.delta) * 1e-4 * ~iterate.is_finished[:, None, None])
        iterate.is_finished.logical_or_(problem.batch_indices == 0)

    def run_random_walk(spec, problem):
        iterate = loop.Iterate.create(torch.zeros_like(problem.clean))
        loop.run_steps(problem, take_step, 10, iterate)
        return problem.clean + iterate.delta

    monkeypatch.setattr(ATTACKS["pgd"], "load", lambda spec: run_random_walk)
    model, shapes = load_tiny_model("cpu"), [chair, make_table_mesh()]
    assert assert_interruptions_change_nothing(lambda: pointproof.attack(model, shapes, None, "pgd")) == 10


def test_checkpoint_of_another_batch_is_ignored(model, chair):
    def attack_shapes(*shapes, seed):
        return pointproof.attack(model, list(shapes), None, "pgd", steps=6, seed=seed)

    _, _, [checkpoint] = run_with_interruptions(lambda: attack_shapes(chair, seed=0), [3])
    with use_journal(Journal(policy := InterruptAfter(), checkpoint)):
        actual = attack_shapes(chair, seed=1)
    assert policy.computed_step_count == 6
    assert actual.results == attack_shapes(chair, seed=1).results


def test_checkpoint_is_safetensors_without_constants(model, chair):
    _, _, [checkpoint] = run_with_interruptions(
        lambda: pointproof.attack(model, [chair], None, "aof", steps=4, restarts=1, m=100), [2]
    )
    shapes = [tuple(tensor.shape) for tensor in safetensors.torch.load(checkpoint).values()]
    assert (1, 256, 3) in shapes
    assert not any(100 in shape for shape in shapes)  # the spectral basis


def test_attack_completes_without_checkpoints_once_the_journal_is_full(model, chair, monkeypatch):
    monkeypatch.setattr(journal, "MAX_JOURNAL_BYTES", 100)
    output, _, checkpoints = run_with_interruptions(
        lambda: pointproof.attack(model, [chair], None, "pgd", steps=4), [2]
    )
    assert checkpoints == []
    assert output.results == pointproof.attack(model, [chair], None, "pgd", steps=4).results


@pytest.mark.parametrize(
    "attack", ["aof:steps=25,restarts=1,m=20,learning_rate=0.05", "pgd:steps=7", "apgd:steps=9,epsilon=0.2"]
)
def test_waiting_clouds_replace_finished_ones(attack, monkeypatch):
    """On a GPU, only part of a large batch is attacked at once."""
    model = load_tiny_model("cpu")
    points = torch.randn(5, 256, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 0.5, 0.2])
    expected = pointproof.attack(model, points, None, attack)
    batch_sizes, build_step_runner = [], loop.build_step_runner
    monkeypatch.setattr(loop, "_get_max_active_count", lambda problem: 2)
    monkeypatch.setattr(
        loop,
        "build_step_runner",
        lambda step, problem: batch_sizes.append(len(problem.clean)) or build_step_runner(step, problem),
    )
    actual = pointproof.attack(model, points, None, attack)
    assert max(batch_sizes) == 2
    assert not torch.equal(expected.points, points)
    torch.testing.assert_close(actual.points, expected.points, atol=1e-3, rtol=0)
    assert_interruptions_change_nothing(lambda: pointproof.attack(model, points, None, attack))
