import json
import subprocess
import sys

import pytest
from PIL import Image

from pointproof.cli.options import build_spec
from pointproof.specs.defenses import SOR, SRS
from pointproof.specs.jobs import PredictionRequest


@pytest.fixture
def run_cli(tmp_path):
    def run_command(*arguments):
        command = [sys.executable, "-m", "pointproof", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return run_command


def test_demo_fools_default_model_and_download_reproduces_label(run_cli, tmp_path):
    demo = run_cli("demo")
    assert demo.returncode == 0, demo.stderr
    printed = {line.split()[0]: line.split()[1] for line in demo.stdout.splitlines()}
    assert (printed["Clean"], printed["Fooled"]) == ("chair", "yes")
    assert Image.open(tmp_path / "pointproof-demo" / "preview.png").width > 600
    prediction = run_cli("predict", "pointproof-demo/adversarial.ply", "--json")
    assert json.loads(prediction.stdout)["result"]["label"] == printed["Adversarial"] != "chair"


def test_drop_attack_prints_remaining_point_count(run_cli, chair_file):
    assert (
        "1,014 of 1,024 points"
        in run_cli("attack", chair_file, "--attack", "noise:bound=points,epsilon=10").stdout
    )


def test_trained_directory_can_be_added(run_cli, furniture, tmp_path):
    (tmp_path / "recipe.toml").write_text(
        "stages = [{ points = 64, epochs = 1 }]\nbatch_size = 4\n"
        '[card]\nname = "mine"\narchitecture = "pointnet"\n'
    )
    assert "validation shapes" in run_cli("train", "recipe.toml", "--data", furniture, "-o", "out").stdout
    assert run_cli("models", "add", "out").stdout == "Added mine@1: pointnet, fused\n"


def test_error_is_one_line_that_names_the_cause(run_cli, chair_file):
    result = run_cli("attack", chair_file, "--attack", "pgd:stepz=3")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "stepz: unknown field" in result.stderr
    assert "would overwrite" in run_cli("attack", chair_file, "-o", chair_file).stderr


def test_defense_chain_option_is_parsed():
    request = PredictionRequest.model_validate(build_spec(None, ["srs+sor:alpha=1e+1"]))
    assert request.defenses == ((SRS(), SOR(alpha=10)),)


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("pointproof, pointproof.cli", {"numpy", "pydantic", "torch"}),
        ("pointproof.client", {"torch", "sqlalchemy"}),
        ("pointproof.app.main", {"torch", "numba", "pointproof.workers"}),
        ("pointproof.workers.runner", {"fastapi", "pointproof.app"}),
    ],
)
def test_entry_points_do_not_import_heavy_modules(modules, forbidden):
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True
    )
    assert not forbidden & set(loaded_modules.split())
