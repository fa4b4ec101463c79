import json

import torch

import pointproof
from tests.cli.test_commands import run_cli  # noqa: F401
from tests.library.test_harden import make_ellipsoids, save_splits
from tests.training.test_tunable import CLOUDS, RepositoryPointNet


def test_added_model_is_downloaded_and_hardened(run_cli, tmp_path):  # noqa: F811
    torch.save(RepositoryPointNet().state_dict(), tmp_path / "mine.pth")
    data = save_splits(tmp_path / "data", train=make_ellipsoids(8), test=make_ellipsoids(2, seed=1))
    assert run_cli("models", "add", "mine.pth", "--classes", "flat,tall", "--points", 32).returncode == 0
    options = "--recipe", "partition", "--defense", "partition:groups=4", "--gate", "linf:1", "--json"
    process = run_cli("harden", "mine@1", "--data", data, "--epochs", 2, "--no-check-accuracy", *options)
    assert process.returncode == 0, process.stderr
    assert "epoch 2/2" in process.stderr
    assert json.loads(process.stdout)["after"]["clean_accuracy"]["of"] == 2
    hardened = pointproof.load_model(tmp_path / "mine-hardened", fused=False)
    assert (hardened.card.name, hardened.card.classes) == ("mine-hardened", ("flat", "tall"))
    difference = (hardened.run(CLOUDS) - RepositoryPointNet().eval()(CLOUDS.mT)).abs().max()
    assert 0 < difference < 0.2
