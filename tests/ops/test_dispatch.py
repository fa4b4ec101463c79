import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pointproof
from pointproof import ops
from pointproof.errors import InputError
from pointproof.networks.build import build_network
from pointproof.ops import dispatch
from pointproof.zoo import get_zoo_card


def run_python(script, directory=None, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=directory, env=os.environ | environment, text=True).split()


def test_torch_backend_imports_neither_numba_nor_triton():
    script = (
        "import sys, torch; from pointproof import ops; x = torch.randn(1, 20, 3);"
        "ops.Linear(x[0]).max(ops.gather_max(x, ops.find_knn(x, x, 2)));"
        "print('numba' in sys.modules, 'triton' in sys.modules)"
    )
    assert run_python(script, POINTPROOF_BACKEND="torch") == ["False", "False"]


def test_unknown_backend_raises(monkeypatch):
    monkeypatch.setenv("POINTPROOF_BACKEND", "cuda")
    with pytest.raises(InputError, match=r"POINTPROOF_BACKEND must be one of .* but is 'cuda'"):
        dispatch._read_default_backend.__wrapped__()


def test_contexts_restore_the_backend_and_the_precision(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    x, initial_precision = torch.ones(1), torch.backends.cuda.matmul.fp32_precision
    with ops.use_backend("torch"), ops.use_reduced_precision():
        assert dispatch.find_implementation("find_knn", x) is None
        with ops.use_reduced_precision(False):
            assert (dispatch.is_reduced_precision(), torch.backends.cuda.matmul.fp32_precision) == (
                False,
                "ieee",
            )
        assert (dispatch.is_reduced_precision(), torch.backends.cuda.matmul.fp32_precision) == (True, "tf32")
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
    assert "numba" in dispatch.find_implementation("find_knn", x).__module__
    assert torch.backends.cuda.matmul.fp32_precision == initial_precision


@pytest.mark.parametrize(
    "name", ["pointnet2-modelnet40", "dgcnn-faces", "pointconv-modelnet40", "pu-net-modelnet10"]
)
def test_reference_network_uses_only_the_torch_backend(name, monkeypatch):
    monkeypatch.setattr(dispatch, "_import_implementation", lambda _, operator: pytest.fail(operator))
    with torch.no_grad():
        assert (
            build_network(get_zoo_card(name)).eval()(torch.rand(1, 1024 if "pu" in name else 64, 3)).numel()
        )


def test_kernels_are_cached_if_the_installation_is_read_only(tmp_path):
    package = shutil.copytree(
        Path(pointproof.__file__).parent, tmp_path / "pointproof", ignore=lambda *_: ["__pycache__"]
    )
    # Unlike a permission bit, a file in place of the directory also stops root.
    (package / "ops" / "backends" / "numba" / "kernels" / "__pycache__").touch()
    script = (
        "import numpy as np; from pointproof.ops.backends.numba.launch import is_cached;"
        "from pointproof.ops.backends.numba.kernels.graphs import compute_density as kernel;"
        "print(is_cached(kernel)); kernel(np.ones((1, 3, 4), 'f'), np.ones((1, 4), 'f'));"
        "print(len(kernel.stats.cache_hits))"
    )
    environment = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    assert [run_python(script, tmp_path, **environment) for _ in range(2)] == [["False", "0"], ["True", "1"]]
