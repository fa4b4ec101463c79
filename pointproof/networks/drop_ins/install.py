"""Makes research code import the replacements instead of the compiled extensions."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pointproof.errors import InputError
from pointproof.networks.drop_ins import chamfer, knn_cuda, pointnet2_modules, pointnet2_utils, pyg
from pointproof.networks.drop_ins.search import sample_farthest_indices


def _sample_openpoints(xyz: Tensor, npoint: int) -> Tensor:
    """Unlike `pointnet2_ops`, OpenPoints does not skip points near the origin."""
    return sample_farthest_indices(xyz, npoint).int()


def _select_functions(*names: str) -> dict[str, Any]:
    return {name: getattr(pointnet2_utils, name) for name in names}


_PYG_OPERATORS = ("fps", "knn", "nearest", "radius")
_PYG_FLAGS_MODULE = "torch_geometric.typing"
# OpenPoints' Python wrappers allocate CUDA tensors, so they are replaced along with the extension.
_ATTRIBUTE_OVERRIDES: dict[str, dict[str, Any]] = {
    "openpoints.models.layers.group": _select_functions(
        "ball_query", "gather_operation", "grouping_operation"
    ),
    "openpoints.models.layers.subsample": {
        "furthest_point_sample": _sample_openpoints,
        **_select_functions("gather_operation"),
    },
    "openpoints.models.layers.upsampling": _select_functions("three_interpolate", "three_nn"),
    _PYG_FLAGS_MODULE: {f"WITH_{name.upper()}": True for name in _PYG_OPERATORS},
}


class _OverrideLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module).update(_ATTRIBUTE_OVERRIDES[module.__name__])


class _OverrideFinder:
    """Overrides a module's attributes as it is imported, before other modules can bind them by name."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _ATTRIBUTE_OVERRIDES else None
        if spec is not None and spec.origin is not None:
            spec.loader = _OverrideLoader(name, spec.origin)
        return spec


def install_drop_ins() -> None:
    """Replace `pointnet2_ops`, `knn_cuda`, and the operators of OpenPoints and PyTorch Geometric.

    Call it before importing the network's code. It lasts for the process, and further calls do nothing.
    """
    if _OverrideFinder in sys.meta_path:
        return
    if imported := sorted(sys.modules.keys() & {"knn_cuda", "openpoints.models", "pointnet2_ops"}):
        raise InputError(f"Call install_drop_ins() before importing {', '.join(imported)}.")
    sys.meta_path.insert(0, _OverrideFinder)

    package = ModuleType("pointnet2_ops")
    vars(package).update(__path__=[], pointnet2_modules=pointnet2_modules, pointnet2_utils=pointnet2_utils)
    sys.modules.update(
        {
            "knn_cuda": knn_cuda,
            "pointnet2_ops": package,
            "pointnet2_ops.pointnet2_modules": pointnet2_modules,
            "pointnet2_ops.pointnet2_utils": pointnet2_utils,
        }
    )
    if "chamfer" not in sys.modules and find_spec("chamfer") is None:  # Unrelated modules have this name.
        sys.modules["chamfer"] = chamfer

    vars(torch.ops.pyg).update({name: getattr(pyg, name) for name in _PYG_OPERATORS})
    if _PYG_FLAGS_MODULE in sys.modules:
        vars(sys.modules[_PYG_FLAGS_MODULE]).update(_ATTRIBUTE_OVERRIDES[_PYG_FLAGS_MODULE])
    # Recent torch has no `torch.jit.script`, which PyTorch Geometric calls at import.
    vars(torch.jit).setdefault("script", lambda definition: definition)
