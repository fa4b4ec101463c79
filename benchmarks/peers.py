"""Runs public research code, from checkouts outside this repository, with the zoo's weights.

The directory given as `--peers` holds checkouts of code-roamer/AOF, batuceng/e-mesh-attack and
fra31/auto-attack, each under its repository's name.
"""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import torch
from torch import Tensor, nn

from pointproof.networks.layouts import convert_state_dict
from pointproof.networks.model import Model


def import_file(path: Path, device: str) -> ModuleType:
    """Import one file without its package, whose other modules need more than is installed."""
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    source = path.read_text("utf-8").replace("torch.device('cuda')", f"torch.device({device!r})")
    source = source.replace("from sklearn.metrics import accuracy_score", "")  # used only to save results
    exec(compile(source, path, "exec"), module.__dict__)
    return module


@contextmanager
def run_legacy_code(device: str) -> Iterator[None]:
    """Supply `torch.symeig`, send `.cuda()` to `device`, and discard what is printed."""
    with ExitStack() as stack:
        stack.enter_context(patch("torch.symeig", lambda matrix, eigenvectors: torch.linalg.eigh(matrix)))
        for owner in Tensor, nn.Module:
            stack.enter_context(patch.object(owner, "cuda", lambda self: self.to(device)))
        stack.enter_context(redirect_stdout(io.StringIO()))
        yield


def build_aof_network(peers: Path, reference: Model) -> nn.Module:
    """The AOF authors' network of `reference`'s architecture, with its weights."""
    name = reference.card.architecture.name
    module = import_file(peers / "AOF" / "baselines" / "model" / f"{name}.py", str(reference.device))
    constructors = {
        "pointnet": lambda: module.PointNetCls(40, feature_transform=True),
        "pointnet2": lambda: module.PointNet2ClsSsg(),
        "dgcnn": lambda: module.DGCNN(),
        "pointconv": lambda: module.PointConvDensityClsSsg(),
    }
    return _copy_weights(reference, constructors[name]())


def build_eps_mesh_network(peers: Path, reference: Model) -> nn.Module:
    """The ε-Mesh authors' network of `reference`'s architecture, with those weights that it has."""
    name = reference.card.architecture.name
    module = import_file(peers / "e-mesh-attack" / "classifiers" / f"{name}.py", str(reference.device))
    network_type = module.PointNet_cls if name == "pointnet" else module.DGCNN_cls
    return _copy_weights(
        reference, network_type(output_channels=len(reference.card.classes), pretrained=False)
    )


def import_apgd(peers: Path) -> ModuleType:
    sys.path.append(str(peers / "auto-attack"))
    from autoattack import autopgd_base

    return autopgd_base


@torch.no_grad()
def _copy_weights(reference: Model, network: nn.Module) -> nn.Module:
    """Invert the checkpoint importer: number the peer's weights, and see where each number arrives."""
    state, ours = network.double().state_dict(), reference.network.state_dict()
    tensors = list(
        {tensor.data_ptr(): tensor for tensor in state.values() if tensor.is_floating_point()}.values()
    )
    sizes = [tensor.numel() for tensor in tensors]

    def write(values: Tensor) -> None:
        for tensor, part in zip(tensors, values[1:].split(sizes), strict=True):
            tensor.copy_(part.view_as(tensor))

    values = torch.arange(1 + sum(sizes), dtype=torch.float64)
    write(values)
    positions = {key: tensor.long() for key, tensor in convert_state_dict(state)[1].items()}
    for key, position in positions.items():
        value, bias_key = ours[key].cpu().double(), key.replace("norm.running_mean", "linear.bias")
        if key.endswith("running_mean") and not positions[bias_key].any():
            value = value - ours[bias_key].cpu()  # the peer's layer has no bias
        values[position] = value
    write(values)
    return network.float().to(reference.device).eval()
