"""The outputs of the papers' own code, and the synthetic weights that they hold for."""

import json
import runpy
from functools import cache

import numpy as np
import torch

from tests.shared import SHARED

DIRECTORY = SHARED / "known-answers"
LAYOUTS = [
    *("yanx27_pointnet", "fxia22_pointnet", "aof_pointnet", "emesh_pointnet"),
    *("wangyueft_dgcnn", "aof_dgcnn", "emesh_dgcnn", "yanx27_pointnet2_ssg", "aof_pointconv"),
]


@cache
def load_reference_outputs(name):
    return {key: torch.from_numpy(value) for key, value in np.load(DIRECTORY / f"{name}.npz").items()}


@cache
def load_layout_metadata(layout):
    return json.loads((DIRECTORY / "layouts.json").read_text("utf-8"))["layouts"][layout]


def load_state_dict(layout):
    arrays = runpy.run_path(DIRECTORY / "weights.py")["state_dict"](layout)
    return {key: torch.from_numpy(value) for key, value in arrays.items()}


def make_class_names(layout):
    return [f"class-{index}" for index in range(load_layout_metadata(layout)["classes"])]


def compute_cosine_similarity(a, b):
    return torch.cosine_similarity(a.flatten().double(), b.flatten().double(), 0).item()
