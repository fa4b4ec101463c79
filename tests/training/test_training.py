import re
import shutil

import numpy as np
import pytest
import torch
import trimesh

import pointproof
from pointproof.errors import InputError
from pointproof.networks.build import build_network
from pointproof.networks.fused import fuse_for_training
from pointproof.specs.recipes import Recipe
from pointproof.training.adversary import perturb_examples
from pointproof.training.data import sample_dataset
from pointproof.training.run import train
from tests.factories import make_test_clouds

SMALL_POINTNET = {
    "name": "pointnet",
    "input_transform": False,
    "feature_transform": False,
    "widths": [16, 64],
    "head": [16],
}


def make_recipe(architecture=SMALL_POINTNET, epochs=3, points=128, **fields):
    card = {"name": "mine", "architecture": architecture, "points": points}
    stages = [{"points": points, "epochs": epochs}]
    return {"card": card, "stages": stages, "batch_size": 4, "validation_share": 0.15} | fields


def read_weights(directory):
    return (directory / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("norm", ["batch", "instance"])
def test_classifier_learns_and_loads(norm, furniture, tmp_path):
    log_lines, recipe = [], make_recipe(SMALL_POINTNET | {"norm": norm}, epochs=30, learning_rate=0.01)
    card = train(recipe, furniture, tmp_path, test_path=furniture, log=log_lines.append)
    assert (card.classes, card.accuracy) == (("Chair", "table"), 1)
    assert "table/torn.off is skipped" in log_lines[0]
    logits = pointproof.load_model(tmp_path)(torch.from_numpy(make_test_clouds(128)).float())
    assert logits.argmax(1).tolist() == [0, 1]


def test_resumed_run_matches_uninterrupted_run(furniture, tmp_path):
    def interrupt(progress):
        if progress > 0.5:
            raise KeyboardInterrupt

    recipe, log_lines = make_recipe(augmentation={"heading": True, "stretch": 0.1, "jitter": 0.01}), []
    train(recipe, furniture, tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, furniture, tmp_path / "resumed", on_step=interrupt)
    train(recipe, furniture, tmp_path / "resumed", log=log_lines.append)
    assert [line[:9] for line in log_lines[1:]] == ["epoch 2/3", "epoch 3/3"]
    assert read_weights(tmp_path / "uninterrupted") == read_weights(tmp_path / "resumed")
    with pytest.raises(InputError, match="another recipe or data set"):
        train(recipe | {"seed": 1}, furniture, tmp_path / "resumed")


def test_stage_with_learning_rate_extends_finished_run(furniture, tmp_path):
    first, log_lines, steps = make_recipe(epochs=2), [], []
    extended_recipe = first | {
        "stages": [*first["stages"], {"points": 64, "epochs": 1, "share": 0.5, "learning_rate": 1e-4}]
    }
    train(first, furniture, tmp_path / "resumed")
    train(extended_recipe, furniture, tmp_path / "resumed", log=log_lines.append, on_step=steps.append)
    train(extended_recipe, furniture, tmp_path / "uninterrupted")
    assert ([line[:9] for line in log_lines[1:]], len(steps)) == (["epoch 3/3"], 1)
    assert read_weights(tmp_path / "uninterrupted") == read_weights(tmp_path / "resumed")
    with pytest.raises(InputError, match="another recipe"):
        train(make_recipe(epochs=3), furniture, tmp_path / "resumed")


def test_test_split_does_not_affect_weights(furniture, tmp_path):
    shutil.copytree(furniture, tmp_path / "data" / "train")
    train(make_recipe(), tmp_path / "data", tmp_path / "without")
    shutil.copytree(furniture / "table", tmp_path / "data" / "test" / "Chair")
    assert "6 test shapes" in train(make_recipe(), tmp_path / "data", tmp_path / "with").measured
    assert read_weights(tmp_path / "without") == read_weights(tmp_path / "with")


def test_dataset_with_several_variants_is_refused(tmp_path):
    arrays = {"points": np.tile(make_test_clouds(128), (3, 1, 1)), "labels": [0, 1] * 3}
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data" / "train_clean.npz", **arrays)
    np.savez(tmp_path / "data" / "test_clean.npz", **arrays)
    assert "6 test shapes" in train(make_recipe(), tmp_path / "data", tmp_path / "first").measured
    np.savez(tmp_path / "data" / "train_rotated.npz", **arrays)
    with pytest.raises(InputError, match=r"2 variants of its objects \(clean, rotated\)"):
        train(make_recipe(), tmp_path / "data", tmp_path / "second")


def test_val_split_is_the_validation_set_and_does_not_affect_weights(furniture, tmp_path):
    shutil.copytree(furniture, tmp_path / "data" / "train")
    shutil.copytree(furniture / "table", tmp_path / "data" / "val" / "Chair")
    assert "6 validation shapes" in train(make_recipe(), tmp_path / "data", tmp_path / "first").measured
    shutil.copytree(furniture / "Chair", tmp_path / "data" / "val" / "table")
    assert "12 validation shapes" in train(make_recipe(), tmp_path / "data", tmp_path / "second").measured
    assert read_weights(tmp_path / "first") == read_weights(tmp_path / "second")


@pytest.mark.parametrize(
    "architecture",
    [
        "autoencoder",
        {"name": "pu-net", "radii": [0.3, 0.4, 0.6, 0.8]},
        {"name": "onet", "encoder": 16, "code": 32, "decoder": 32, "harmonics": 3},
        {"name": "convonet", "width": 8, "resolution": 32, "unet": [8, 16]},
    ],
    ids=["autoencoder", "pu-net", "onet", "convonet"],
)
def test_helper_network_trains_and_loads(architecture, furniture, tmp_path):
    log_lines = []
    card = train(
        make_recipe(architecture, 8, augmentation={"jitter": 0.02}), furniture, tmp_path, log=log_lines.append
    )
    first, *_, last = (float(loss) for loss in re.findall(r"loss ([\d.]+)", " ".join(log_lines)))
    assert last < 0.97 * first
    model = pointproof.load_model(tmp_path)
    assert (model.fused, model.card, card.classes) == (True, card, ())


def test_eps_mesh_adversary_stays_in_augmented_triangles(furniture):
    fields = {"adversary": {"name": "eps-mesh", "steps": 3, "step_size": 2}}
    recipe = make_recipe(augmentation={"heading": True, "stretch": 0.3}, **fields)
    recipe = Recipe.model_validate(recipe | {"card": recipe["card"] | {"classes": ["chair", "table"]}})
    torch.manual_seed(0)
    batch = (
        sample_dataset(furniture, recipe, 128, None, print)
        .select_examples(recipe.card, [None])
        .subsample_points(50)
        .augment_pose(recipe)
    )
    network = fuse_for_training(build_network(recipe.card)).train()
    adversarial = perturb_examples(batch, network, recipe.card, recipe.adversary).clouds
    corners = (batch.clouds[:, :, None] + batch.triangles).flatten(0, 1).double().numpy()
    points = adversarial.flatten(0, 1).double().numpy()
    assert abs(trimesh.triangles.closest_point(corners, points) - points).max() < 1e-5
    assert (adversarial - batch.clouds).max() > 0.05
    assert network.training
    assert all(parameter.requires_grad and parameter.grad is None for parameter in network.parameters())


def test_adversary_increases_loss(furniture, tmp_path):
    def get_first_loss(name, **fields):
        log_lines = []
        train(make_recipe(epochs=1, **fields), furniture, tmp_path / name, log=log_lines.append)
        return float(re.search(r"loss ([\d.]+)", log_lines[-1])[1])

    train(make_recipe(epochs=30, learning_rate=0.01), furniture, tmp_path / "start")
    start = {"start_from": str(tmp_path / "start"), "learning_rate": 1e-5}
    adversary = {"name": "pgd", "epsilon": 0.3, "steps": 5}
    standard_loss = get_first_loss("standard", **start)
    assert get_first_loss("adversarial", adversary=adversary, **start) > 1.5 * standard_loss
