"""Loads research code without its imports, with CPU substitutes for the compiled libraries that it calls."""

import ast
import copy
import functools
import math
import random
import time
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor, nn, optim

from benchmarks.peers import run_legacy_code
from pointproof.ops import gather_points


def find_knn_points(queries: Tensor, points: Tensor, K: int) -> SimpleNamespace:  # noqa: N803
    """PyTorch3D's `knn_points`. A k-d tree is faster on a CPU than its exhaustive search."""
    pairs = zip(queries.numpy(force=True), points.numpy(force=True), strict=True)
    indices = torch.from_numpy(np.stack([KDTree(p).query(q, range(1, K + 1))[1] for q, p in pairs]))
    distances = (gather_points(points.contiguous(), indices) - queries[:, :, None]).square().sum(-1)
    return SimpleNamespace(dists=distances, idx=indices)


def estimate_normals(points: Tensor, neighbor_count: int, skipped_count: int = 0) -> Tensor:
    """Open3D's `estimate_normals`, by LAPACK. `skipped_count` 1 leaves the point itself out."""
    indices = find_knn_points(points, points, neighbor_count + skipped_count).idx[..., skipped_count:]
    neighbors = gather_points(points.detach().contiguous(), indices).double()
    centered = neighbors - neighbors.mean(2, keepdim=True)
    return torch.linalg.eigh(centered.mT @ centered)[1][..., 0].float()


def load_definitions(directory: Path, *names: str, **substitutes: object) -> SimpleNamespace:
    """The functions and classes of the files `names`, in one namespace. Their other statements do not run."""
    namespace = vars(typing) | {
        **{module.__name__: module for module in (copy, functools, math, random, time, torch)},
        **{"np": np, "nn": nn, "optim": optim, "F": F, "Tensor": Tensor, "Rotation": Rotation},
        **{"Variable": torch.autograd.Variable, "grad": torch.autograd.grad, "partial": functools.partial},
        "knn_points": find_knn_points,
        "knn_gather": lambda values, indices: gather_points(values.contiguous(), indices),
        **substitutes,
    }
    for name in names:
        tree = ast.parse((directory / name).read_text("utf-8"))
        tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        exec(compile(tree, name, "exec"), namespace)
    if "ChamferDistance" in namespace:  # the statement that creates this instance did not run
        namespace["chamfer"] = namespace["ChamferDistance"]()
    return SimpleNamespace(**namespace)


@contextmanager
def run_on_cpu() -> Iterator[None]:
    with run_legacy_code("cpu"), patch("torch.cuda.FloatTensor", torch.FloatTensor):
        yield
