"""Files that users saved with version 0.1.0 still load."""

import json
import shutil

import torch

import pointproof
from pointproof.specs.files import load_audit_options
from pointproof.specs.jobs import AuditOptions
from pointproof.training.run import train
from tests.factories import make_test_clouds
from tests.release.conftest import DATA_DIRECTORY


def test_saved_baseline_loads():
    path = DATA_DIRECTORY / "baseline.json"
    expected = json.loads(path.read_text())["result"]
    baseline = AuditOptions.model_validate(load_audit_options({"baseline": path})).baseline
    assert baseline.shapes_sha256 == expected["shapes_sha256"]
    assert [row.survivors for row in baseline.robust_accuracy] == [
        row["survivors"] for row in expected["robust_accuracy"]
    ]


def test_trained_model_directory_loads_and_classifies():
    model = pointproof.load_model(DATA_DIRECTORY / "model")
    assert model.card.classes == ("Chair", "table")
    assert model(torch.from_numpy(make_test_clouds(64)).float()).argmax(1).tolist() == [0, 1]


def test_training_resumes_from_saved_checkpoint(furniture, tmp_path):
    directory = shutil.copytree(DATA_DIRECTORY / "model", tmp_path / "model")
    recipe, log_lines = json.loads((DATA_DIRECTORY / "recipe.json").read_text()), []
    recipe["stages"].append({"points": 64, "epochs": 1, "learning_rate": 1e-4})
    card = train(recipe, furniture, directory, test_path=furniture, log=log_lines.append)
    assert [line.partition(" at ")[0] for line in log_lines if line.startswith("epoch")] == ["epoch 41/41"]
    assert card.accuracy > 0.9
