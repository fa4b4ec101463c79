"""Each form of model is trained as the function that it was, and written back in its own form."""

import argparse

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import pointproof
from pointproof.networks.checkpoints import read_checkpoint, write_checkpoint
from pointproof.networks.layouts import match_layout
from pointproof.networks.packaging import package_model
from pointproof.specs.hardening import build_recipe, resolve_recipe_fields
from pointproof.specs.recipes import Recipe
from pointproof.training.adversary import perturb_examples, sample_votes
from pointproof.training.examples import Examples
from pointproof.training.objectives import ClassificationObjective
from pointproof.training.schedule import build_schedule
from pointproof.training.trainer import FineTuner
from pointproof.training.tunable import load_tunable_model
from tests import reference_data
from tests.shared import needs_shared

FIELDS = {"name": "mine", "classes": ["a", "b"], "points": 32}
CLOUDS = torch.randn(4, 32, 3, generator=torch.Generator().manual_seed(0)) / 3


class RepositoryPointNet(nn.Module):
    """The PointNet of the DGCNN repositories, whose layers have no bias. Half of its scales are negative."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        for index in range(1, 7):
            if index < 6:
                setattr(self, f"conv{index}", nn.Conv1d(3 if index == 1 else 16, 16, 1, bias=False))
            setattr(self, f"bn{index}", norm := nn.BatchNorm1d(16))
            for tensor in norm.weight, norm.bias, norm.running_mean:
                tensor.data.normal_()
        self.linear1, self.linear2 = nn.Linear(16, 16, bias=False), nn.Linear(16, 2)

    def forward(self, x):
        for index in range(1, 6):
            x = getattr(self, f"bn{index}")(getattr(self, f"conv{index}")(x)).relu()
        return self.linear2(self.bn6(self.linear1(x.amax(2))).relu())


def run_epoch(tunable, **fields):
    recipe = build_recipe(resolve_recipe_fields("plain", {"learning_rate": 0.1} | fields), tunable.card, 4)
    trainer = FineTuner(
        ClassificationObjective(tunable.network, recipe), Examples(CLOUDS, torch.arange(4) % 2)
    )
    trainer.run_epoch(0, build_schedule(recipe)[10], lambda epochs: None)


@pytest.mark.parametrize("is_zipped", [True, False])
def test_hardened_checkpoint_loads_into_the_original_class(is_zipped, tmp_path):
    original, source = RepositoryPointNet().eval(), tmp_path / "best.pth"
    contents = {"state_dict": nn.DataParallel(original).state_dict(), "args": argparse.Namespace(lr=0.1)}
    torch.save(contents, source, _use_new_zipfile_serialization=is_zipped)
    tunable = load_tunable_model(*package_model(source, FIELDS), source)
    torch.testing.assert_close(tunable.network(CLOUDS), original(CLOUDS.mT))

    run_epoch(tunable)
    path = tunable.save(tmp_path, tunable.card)
    saved, hardened = (
        torch.load(path, weights_only=False, mmap=is_zipped),
        nn.DataParallel(RepositoryPointNet()),
    )
    hardened.load_state_dict(saved["state_dict"])
    assert (path.name, saved["args"].lr) == ("best-hardened.pth", 0.1)
    logits = hardened.module.eval()(CLOUDS.mT)
    assert (logits - original(CLOUDS.mT)).abs().max() > 0.01
    torch.testing.assert_close(tunable.network(CLOUDS), logits)
    torch.testing.assert_close(pointproof.load_model(tmp_path, fused=False).run(CLOUDS), logits)
    assert read_checkpoint(path).keys() == original.state_dict().keys()


@pytest.mark.parametrize("row_count", [2, 5])
@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_written_checkpoint_keeps_its_key_prefix(suffix, row_count, tmp_path):
    source, destination = tmp_path / f"old{suffix}", tmp_path / f"new{suffix}"
    save, load = (
        (torch.save, torch.load)
        if suffix == ".pt"
        else (safetensors.torch.save_file, safetensors.torch.load_file)
    )
    save({"module.weight": torch.zeros(2, 3)}, source)
    write_checkpoint(source, destination, {"weight": torch.ones(row_count, 3)})
    torch.testing.assert_close(dict(load(destination)), {"module.weight": torch.ones(row_count, 3)})


@needs_shared
@pytest.mark.parametrize("layout", reference_data.LAYOUTS)
def test_restore_inverts_the_conversion(layout):
    state = reference_data.load_state_dict(layout)
    converter = match_layout(state)
    restored = converter.restore({key: -value for key, value in converter.converted.items()})
    assert list(restored) == list(state)
    for key, value in state.items():
        assert torch.equal(restored[key], -value if value.is_floating_point() else value), key


def test_onnx_weights_are_trained_and_other_constants_are_not(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {
        "first": rng.normal(size=(8, 3)),
        "bias": np.zeros(8),
        "gain": np.ones(8),
        "out": rng.normal(size=(2, 8)),
    }
    nodes = [
        helper.make_node("Transpose", ["first"], ["transposed"]),
        helper.make_node("MatMul", ["points", "transposed"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["features"]),
        helper.make_node("CastLike", ["gain", "out"], ["factors"]),
        helper.make_node("Mul", ["features", "factors"], ["scaled"]),
        helper.make_node("ReduceMax", ["scaled"], ["pooled"], axes=[1], keepdims=0),
        helper.make_node("Gemm", ["pooled", "out"], ["logits"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("points", TensorProto.FLOAT, ["B", "N", 3])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["B", 2])],
        [numpy_helper.from_array(array.astype("f4"), name) for name, array in arrays.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "old.onnx")
    tunable = load_tunable_model(*package_model(tmp_path / "old.onnx", FIELDS), None)
    run_epoch(tunable, adversary="pgd:steps=1")
    saved = onnx.load(tunable.save(tmp_path, tunable.card))
    onnx.checker.check_model(saved, full_check=True)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in saved.graph.initializer}
    expected = arrays | {"transposed": arrays["first"].T}
    changed_names = {name for name, array in weights.items() if not np.allclose(array, expected[name])}
    assert (changed_names, weights.keys() - changed_names) == ({"transposed", "bias", "out"}, {"gain"})
    torch.testing.assert_close(
        pointproof.load_model(tmp_path, fused=False).run(CLOUDS), tunable.network(CLOUDS)
    )


def make_recipe(channels=(), **fields):
    card = FIELDS | {"architecture": "pointnet", "channels": channels}
    return Recipe.model_validate({"card": card, "stages": [{"points": 32, "epochs": 1}]} | fields)


class FirstCoordinates(nn.Linear):
    def forward(self, clouds):
        return super().forward(clouds[..., :3]).amax(1)


def perturb_clouds(clouds, attack, channels=()):
    recipe = make_recipe(channels, adversary=attack)
    torch.manual_seed(0)
    examples = Examples(clouds, torch.zeros(len(clouds), dtype=torch.long))
    return perturb_examples(examples, FirstCoordinates(3, 2), recipe.card, recipe.adversary).clouds


def test_removed_points_are_replaced_by_repeats():
    clouds = perturb_clouds(CLOUDS, "noise:bound=points,epsilon=10")
    assert (clouds.shape, [len(cloud.unique(dim=0)) for cloud in clouds]) == (CLOUDS.shape, [22] * 4)


def test_added_points_take_the_channels_of_existing_points():
    numbered = torch.cat([CLOUDS, torch.arange(32.0).expand(4, -1)[..., None]], -1)
    for cloud in perturb_clouds(numbered, "noise:bound=added-points,epsilon=32", ["index"]):
        assert len(cloud.unique(dim=0)) == 32 > len(cloud[:, 3].unique())


def test_normals_follow_a_pose_attack():
    normals = nn.functional.normalize(
        torch.randn(1, 200, 3, generator=torch.Generator().manual_seed(0)), dim=-1
    )
    normals = torch.cat([normals, -normals], 1)
    rotated = perturb_clouds(
        torch.cat([normals] * 2, -1), "noise:bound=rotation,epsilon=30", ["nx", "ny", "nz"]
    )
    assert (rotated[..., :3] - normals).norm(dim=-1).mean() > 0.2
    assert (rotated[..., :3] - rotated[..., 3:]).norm(dim=-1).mean() < 0.05


def test_partition_votes_are_subsets_normalized_on_their_own():
    recipe = make_recipe(defense="partition:groups=4")
    votes = sample_votes(CLOUDS, recipe.card, recipe.defense)
    assert votes.shape == (4, 8, 3)
    torch.testing.assert_close(votes.mean(1), torch.zeros(4, 3))
    torch.testing.assert_close(votes.norm(dim=-1).amax(1), torch.ones(4))
