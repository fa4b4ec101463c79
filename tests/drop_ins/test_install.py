import importlib
import sys

import pytest
import torch

from pointproof.errors import InputError
from pointproof.networks.drop_ins import knn_cuda, pointnet2_utils, pyg
from pointproof.networks.drop_ins.install import install_drop_ins

REPLACED_PACKAGES = ("chamfer", "knn_cuda", "openpoints", "pointnet2_ops", "torch_geometric")


@pytest.fixture(autouse=True)
def restore_process_state(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    namespaces = [(vars(module), dict(vars(module))) for module in (torch.jit, torch.ops.pyg)]
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in REPLACED_PACKAGES]:
        del sys.modules[name]
    for namespace, original in namespaces:
        for name in namespace.keys() - original.keys():
            del namespace[name]


@pytest.fixture
def write_sources(tmp_path, monkeypatch):
    def write(sources):
        for name, source in sources.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return write


def test_extensions_import_as_the_replacements():
    install_drop_ins()
    install_drop_ins()
    import pointnet2_ops.pointnet2_utils
    from knn_cuda import KNN
    from pointnet2_ops.pointnet2_modules import PointnetSAModule

    assert pointnet2_ops.pointnet2_utils is pointnet2_utils
    assert KNN is knn_cuda.KNN
    assert issubclass(PointnetSAModule, torch.nn.Module)


def test_openpoints_wrappers_are_replaced_before_they_are_reexported(write_sources):
    install_drop_ins()
    write_sources(
        {
            "openpoints/models/layers/__init__.py": "from .subsample import furthest_point_sample, unrelated",
            "openpoints/models/layers/subsample.py": "furthest_point_sample, unrelated = None, 1",
        }
    )
    layers = importlib.import_module("openpoints.models.layers")
    points = torch.tensor([[[1.0, 0, 0], [0.9, 0, 0], [0, 0, 0]]])
    assert layers.furthest_point_sample(points, 2).tolist() == [[0, 2]]
    assert layers.unrelated == 1


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_pyg_operators_are_enabled(write_sources, is_imported_first):
    write_sources({"torch_geometric/__init__.py": "", "torch_geometric/typing.py": "WITH_KNN = False"})
    if is_imported_first:
        importlib.import_module("torch_geometric.typing")
    install_drop_ins()
    assert importlib.import_module("torch_geometric.typing").WITH_KNN
    assert torch.ops.pyg.knn is pyg.knn


def test_unrelated_chamfer_module_is_not_shadowed(write_sources):
    write_sources({"chamfer.py": "OWNER = 'user'"})
    install_drop_ins()
    assert importlib.import_module("chamfer").OWNER == "user"


def test_installing_after_the_import_is_an_error(write_sources):
    write_sources({"knn_cuda.py": ""})
    importlib.import_module("knn_cuda")
    with pytest.raises(InputError, match="before importing knn_cuda"):
        install_drop_ins()
