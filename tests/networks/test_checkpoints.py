import argparse
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import pointproof
from pointproof.errors import InputError
from pointproof.networks.checkpoints import read_checkpoint
from pointproof.networks.loading import make_model
from pointproof.networks.packaging import package_model
from pointproof.runtime import fork_seeded_rng
from tests import reference_data
from tests.shared import needs_shared

STATE = {"layer.weight": torch.arange(6.0).view(2, 3), "layer.bias": torch.ones(2)}
PREFIXED = {f"module.{key}": value for key, value in STATE.items()}
OPTIMIZER = {"state": {0: {"step": torch.tensor(1.0)}}, "param_groups": [{"lr": 0.1}]}


@pytest.mark.parametrize("is_zipped", [True, False])
@pytest.mark.parametrize(
    "contents",
    [
        STATE,
        PREFIXED,
        {"epoch": 3, "model_state_dict": PREFIXED, "optimizer_state_dict": OPTIMIZER, "acc": np.float64(0.9)},
        {"model": STATE, "args": argparse.Namespace(lr=0.1, names=["a"])},
        {"runner": {"state_dict": STATE}, "hyper_parameters": {"weight": torch.ones(2)}},
    ],
    ids=["bare", "prefixed", "wrapped", "namespace", "nested"],
)
def test_state_dict_is_found_in_common_wrappers(contents, is_zipped, tmp_path):
    torch.save(contents, tmp_path / "model.t7", _use_new_zipfile_serialization=is_zipped)
    torch.testing.assert_close(read_checkpoint(tmp_path / "model.t7"), STATE)


class Config(dict):
    """Like the attribute dicts of configuration libraries."""


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("is_zipped", [True, False])
def test_objects_beside_the_weights_are_skipped_without_running_code(is_zipped, tmp_path):
    config = Config(
        directory=tmp_path, counts=defaultdict(list, a=[1]), hook=CreatesFile(tmp_path / "marker")
    )
    torch.save(
        {"state_dict": STATE, "config": config},
        tmp_path / "model.ckpt",
        _use_new_zipfile_serialization=is_zipped,
    )
    torch.testing.assert_close(read_checkpoint(tmp_path / "model.ckpt"), STATE)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("is_zipped", [True, False])
def test_views_dtypes_and_parameters_are_read_exactly(is_zipped, tmp_path):
    matrix, path = torch.arange(12.0).view(3, 4), tmp_path / "model.pth"
    state = {"view": matrix[1:, ::2].T, "base": torch.nn.Parameter(matrix), "scalar": torch.tensor(7)}
    state |= {
        "half": matrix.half(),
        "bfloat": matrix.bfloat16(),
        "mask": matrix > 3,
        "empty": torch.ones(0, 2),
    }
    torch.save(state, path, _use_new_zipfile_serialization=is_zipped, pickle_protocol=4)
    torch.testing.assert_close(read_checkpoint(path), state, atol=0, rtol=0)
    data = path.read_bytes()
    for length in range(0, len(data) - 1, 23):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="cannot read"):
            read_checkpoint(path)


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load_checkpoint(contents, layout, directory, **card):
    torch.save(contents, directory / "model.ckpt")
    classes = reference_data.make_class_names(layout)
    return pointproof.load_model(directory / "model.ckpt", classes=classes, fused=False, **card)


@needs_shared
@pytest.mark.parametrize("prefix", ["net.", "system.backbone._orig_mod."])
def test_lightning_checkpoint_gives_the_same_logits(prefix, tmp_path):
    state = reference_data.load_state_dict("fxia22_pointnet")
    contents = {"state_dict": add_prefix(prefix, state) | {"criterion.weight": torch.ones(40)}, "epoch": 1}
    clouds = torch.rand(1, 64, 3)
    expected = load_checkpoint(state, "fxia22_pointnet", tmp_path)(clouds)
    assert torch.equal(load_checkpoint(contents, "fxia22_pointnet", tmp_path)(clouds), expected)


@needs_shared
@pytest.mark.parametrize(
    ("layout", "card", "is_random"),
    [
        ("yanx27_pointnet2_ssg", {}, True),
        ("yanx27_pointnet2_ssg", {"random": False}, False),
        ("aof_pointconv", {}, True),
        ("yanx27_pointnet", {}, False),
    ],
)
def test_imported_network_samples_as_its_original_code_does(layout, card, is_random, tmp_path):
    model = load_checkpoint(reference_data.load_state_dict(layout), layout, tmp_path, points=600, **card)
    with fork_seeded_rng(0, model.device):
        logits = model(torch.rand(1, 600, 3).expand(2, -1, -1))
    assert (model.card.random, not torch.allclose(*logits, atol=1e-5), model.card.up) == (
        *[is_random] * 2,
        None,
    )


def test_numpy_1_scalars_are_read(tmp_path):
    path = tmp_path / "model.pth"
    torch.save({"state_dict": STATE, "acc": np.float32(0.9)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    torch.testing.assert_close(read_checkpoint(path), STATE)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (torch.nn.Linear(2, 2), "could run code"),
        ({"model": STATE, "ema": STATE}, r"several .*\(model, ema\)"),
        ([1], "no state dict"),
    ],
)
def test_file_without_one_state_dict_raises(contents, cause, tmp_path):
    torch.save(contents, tmp_path / "model.pth")
    with pytest.raises(InputError, match=cause):
        read_checkpoint(tmp_path / "model.pth")


@needs_shared
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state | {"extra.weight": torch.ones(1)}, "extra.weight"),
        (
            lambda state: {key: value for key, value in state.items() if key != "bn2.running_mean"},
            "lacks bn2.running_mean",
        ),
        (lambda state: state | {"fc3.weight": state["fc3.weight"][:7]}, "7 outputs, and `classes` has 40"),
        (lambda state: state | {"fc2.bias": state["fc2.bias"] * torch.nan}, "NaN"),
        (lambda state: add_prefix("net.", state) | {"scale": torch.ones(1)}, "unexpected keys: scale"),
        (lambda state: add_prefix("net.", state) | add_prefix("ema.", state), "several networks"),
        (lambda state: STATE, "no known architecture has the keys layer.weight"),
    ],
)
def test_mismatched_key_is_named(change, cause, tmp_path):
    torch.save(change(reference_data.load_state_dict("fxia22_pointnet")), tmp_path / "model.pth")
    with pytest.raises(InputError, match=cause):
        pointproof.load_model(
            tmp_path / "model.pth", classes=reference_data.make_class_names("fxia22_pointnet")
        )


@pytest.mark.parametrize("weights", [pickle.dumps({}), b"", safetensors.torch.save(STATE)])
def test_make_model_rejects_foreign_weights(weights, pointnet):
    with pytest.raises(InputError, match=r"not a safetensors file|is missing"):
        make_model(pointnet.card, weights)


class ChannelsFirstSoftmax(torch.nn.Module):
    """Channels first, y up, in meters, with a softmax at the end."""

    def forward(self, x):
        return x.amax(2).softmax(1)


def test_card_maps_z_up_points_to_network_axes():
    fields = {"classes": ["x", "height", "z"], "up": "y", "layout": "channels-first", "normalization": "none"}
    model = pointproof.load_model(ChannelsFirstSoftmax(), output="probabilities", **fields)
    logits = model(torch.tensor([[[1.0, 2, 5]]]))
    torch.testing.assert_close(logits, torch.tensor([[1.0, 5, -2]]).log_softmax(1))


def test_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no model at .*gone\.pth"):
        package_model(tmp_path / "gone.pth", {})
