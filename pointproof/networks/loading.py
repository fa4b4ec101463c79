"""Builds a model that is ready to run, from a card and its weights or from a user's callable."""

import copy
import hashlib
from collections.abc import Sequence
from importlib.metadata import entry_points
from itertools import chain

import torch
from torch import Tensor, nn

from pointproof.errors import InputError
from pointproof.networks.adapter import UserNetwork
from pointproof.networks.build import build_network
from pointproof.networks.fusion import Fusion, fuse_and_verify
from pointproof.networks.model import Model, to_network_layout
from pointproof.networks.probing import (
    ProbeResult,
    list_probe_point_counts,
    make_probe_clouds,
    probe_built_in,
    probe_network,
    wrap_network_errors,
)
from pointproof.networks.tracking import TrackedFusion
from pointproof.networks.weights import load_weights
from pointproof.runtime import fork_seeded_rng, get_default_device
from pointproof.specs.architectures import PluginSpec
from pointproof.specs.cards import Card


@torch.inference_mode(False)
def make_model(
    card: Card, weights: bytes, *, fused: bool = True, device: str | torch.device | None = None
) -> Model:
    """Load `weights`, a safetensors file or an ONNX graph. The model's card holds what probing detected."""
    device = torch.device(device or get_default_device())
    with fork_seeded_rng(0, device):
        reference = _load_network(card, weights).to(device).eval().requires_grad_(False)
    warnings: tuple[str, ...] = ()
    if card.is_built_in:
        card = probe_built_in(reference, card, device)
    else:
        input_shape = getattr(reference, "input_shape", ())
        result = probe_network(reference, card, device, point_counts=[*filter(None, input_shape)])
        card, warnings, fused = result.card, result.warnings, fused and _is_fusable(result)
        reference = result.adapter
    fusion = (
        fuse_and_verify(card, reference, _make_fusion_probe(card, device)) if fused else Fusion(reference)
    )
    digest = hashlib.sha256(weights).hexdigest()
    return Model(card, fusion.network, device, digest, fusion.patterns, warnings).eval()


@torch.inference_mode(False)
def wrap_network(
    card: Card,
    network: UserNetwork,
    *,
    fused: bool = True,
    device: str | torch.device | None = None,
    infer_classes: bool = False,
    point_counts: Sequence[int] = (),
) -> Model:
    """Probe a user's callable, and return a model that follows later changes of its weights."""
    network, device = prepare_network(network, device)
    result = probe_network(network, card, device, infer_classes=infer_classes, point_counts=point_counts)
    if fused and _is_fusable(result) and isinstance(network, nn.Module):
        tracked = TrackedFusion(result.card, result.adapter, _make_fusion_probe(result.card, device))
        if tracked.patterns:
            return Model(result.card, tracked, device, "", tracked.patterns, result.warnings)
    return Model(result.card, result.adapter, device, warnings=result.warnings)


def prepare_network(
    network: UserNetwork, device: str | torch.device | None = None
) -> tuple[UserNetwork, torch.device]:
    """Return `network` or an equivalent that can be probed and differentiated, and its device."""
    if not callable(network) or isinstance(network, type):
        raise InputError(f"a model must be a name, a path, a module or a function, but is {network!r:.80}")
    if not isinstance(network, nn.Module):
        return network, torch.device(device or "cpu")
    # `torch.compile` would recompile for each shape that is probed.
    module: nn.Module = getattr(network, "_orig_mod", network)
    tensors = list(chain(module.parameters(), module.buffers()))
    device = torch.empty(0, device=device or (tensors[0].device if tensors else "cpu")).device
    if tensors and tensors[0].device != device:
        raise InputError(f"`device` is {device}, but the module is on {tensors[0].device}: move it first")
    # Autograd cannot save tensors that were created in inference mode, and their copies are ordinary ones.
    return copy.deepcopy(module) if any(map(torch.is_inference, tensors)) else module, device


@torch.inference_mode(False)
def validate_model(model: Model) -> list[str]:
    """Differentiate a new model at several point counts. Raises InputError if it fails; returns warnings."""
    card, has_gradient = model.card, True
    for point_count in list_probe_point_counts(card):
        clouds = make_probe_clouds(card, 2, point_count).to(model.device).requires_grad_()
        with wrap_network_errors(card, point_count):
            logits = model(clouds)
            gradient = torch.autograd.grad(logits[:, -1].sum(), clouds)[0] if logits.requires_grad else None
        if logits.isnan().any():
            raise InputError(f"{card.name} returns NaN for clouds of {point_count} points: check its weights")
        has_gradient &= gradient is not None and bool(gradient.any() and gradient.isfinite().all())
    warning = f"{card.name} gave no usable gradient on a trial cloud, so gradient attacks may find nothing"
    return [*model.warnings] if has_gradient else [*model.warnings, warning]


def _is_fusable(result: ProbeResult) -> bool:
    """A fused network is verified under a torch seed, which does not control a private generator."""
    return "private" not in result.random_sources and not result.card.frames


def _make_fusion_probe(card: Card, device: torch.device) -> Tensor:
    point_count = min(card.points, 1024) if card.is_built_in else card.points
    return to_network_layout(make_probe_clouds(card, 1, point_count), card).to(device)


def _load_network(card: Card, weights: bytes) -> nn.Module:
    if isinstance(card.architecture, PluginSpec):
        return _load_plugin(card.architecture.entry_point, card, weights)
    if card.architecture.name == "onnx":
        from pointproof.networks.onnx.graph import load_onnx

        return load_onnx(weights)
    network = build_network(card)
    load_weights(network, weights)
    return network


def _load_plugin(name: str, card: Card, weights: bytes) -> nn.Module:
    installed = entry_points(group="pointproof.networks")
    if name not in installed.names:
        raise InputError(
            f"no network plug-in {name!r} is installed; found: {', '.join(installed.names) or 'none'}"
        )
    network: nn.Module = installed[name].load()(card)
    if weights:
        load_weights(network, weights)
    return network
