"""Converts a user's model to a card and a file that the service can load without running code."""

import copy
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pointproof import zoo
from pointproof.errors import InputError
from pointproof.networks.adapter import UserNetwork
from pointproof.networks.checkpoints import read_checkpoint
from pointproof.networks.layouts import convert_state_dict
from pointproof.networks.loading import prepare_network
from pointproof.networks.model import to_network_layout
from pointproof.networks.probing import (
    ProbeResult,
    list_probe_point_counts,
    make_probe_clouds,
    probe_network,
)
from pointproof.shapes.shape import NORMAL_CHANNELS
from pointproof.specs.base import expand_name, parse_spec
from pointproof.specs.cards import ANY_POINT_COUNT, Card

ONNX_FILENAME = "model.onnx"
"""In a model directory, in place of the weights."""
PLACEHOLDER_CLASSES = ("0", "1")
"""Makes a card without `classes` valid until probing has counted the scores."""


def package_model(source: UserNetwork | str | Path | None, fields: dict[str, Any]) -> tuple[Card, bytes]:
    """Return the card, with `fields` set, and the weights as safetensors or ONNX."""
    fields = expand_card_fields(fields)
    architecture = dict(expand_name(fields.get("architecture", {})))
    if architecture.get("name") == "plugin":
        return parse_spec(Card, fields), _serialize_plugin_weights(source)
    if not (source is None or isinstance(source, str | Path)):
        return _export_network(source, fields)
    if source is None or not Path(source).exists():
        raise InputError(
            f"there is no model at {source}: pass a checkpoint, an ONNX file or a trained model's directory"
        )
    path = Path(source)
    if path.is_dir():
        return _read_model_directory(path, fields)
    if path.suffix.lower() == ".onnx":
        from pointproof.networks.onnx.files import read_onnx_file

        return _parse_onnx_card(fields), read_onnx_file(path)
    return _convert_checkpoint(read_checkpoint(path), fields, architecture)


def expand_card_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the fields that are None, and expand the short forms of `classes` and `channels`."""
    fields = {key: value for key, value in fields.items() if value is not None}
    if isinstance(fields.get("classes"), str | Path):
        fields["classes"] = zoo.resolve_class_names(str(fields["classes"]))
    if isinstance(fields.get("channels"), str):
        fields["channels"] = [name.strip() for name in fields["channels"].split(",")]
    return fields


def _parse_onnx_card(fields: dict[str, Any]) -> Card:
    card = parse_spec(Card, {"architecture": "onnx"} | fields)
    if card.architecture.name != "onnx":
        raise InputError(
            f"`architecture` is {card.architecture.name!r}, but a module or an ONNX file defines its own: "
            "omit it, or pass a checkpoint"
        )
    return card


def _read_model_directory(directory: Path, fields: dict[str, Any]) -> tuple[Card, bytes]:
    if not (directory / zoo.CARD_FILENAME).exists():
        raise InputError(
            f"{directory} has no {zoo.CARD_FILENAME}: pass a directory that `pointproof train` "
            "finished, or a file"
        )
    card = parse_spec(Card, dict(zoo.read_card(directory)) | fields)
    if card.architecture.name == "onnx" and (directory / ONNX_FILENAME).exists():
        return card, (directory / ONNX_FILENAME).read_bytes()
    return card, (directory / zoo.WEIGHTS_FILENAME).read_bytes()


def _convert_checkpoint(
    state: dict[str, Tensor], fields: dict[str, Any], stated_architecture: dict[str, Any]
) -> tuple[Card, bytes]:
    (architecture, input_width, output_width), tensors = convert_state_dict(state)
    name = architecture["name"]
    if stated_architecture.get("name", name) != name:
        raise InputError(f"the checkpoint is of {name}, but `architecture` is {stated_architecture['name']}")
    implied: dict[str, Any] = {"channels": NORMAL_CHANNELS} if input_width == 6 else {}
    if name == "autoencoder":
        implied["points"] = output_width // 3
    # The original code starts farthest-point sampling at a random point, except in the later PointConv.
    implied["random"] = name.startswith("pointnet2") or architecture.get("density") == "absolute"
    card = parse_spec(Card, implied | fields | {"architecture": architecture | stated_architecture})
    if input_width != 3 + len(card.channels):
        raise InputError(
            f"the checkpoint takes {input_width} values per point: "
            f"name the {input_width - 3} after x, y, z in `channels`"
        )
    if card.kind == "classifier" and output_width != len(card.classes):
        raise InputError(
            f"the checkpoint has {output_width} outputs, and `classes` has {len(card.classes)} names"
        )
    return card, _serialize_tensors(tensors)


@torch.inference_mode(False)
def _export_network(network: UserNetwork, fields: dict[str, Any]) -> tuple[Card, bytes]:
    """Export the adapted network, so that the graph returns float32 logits whatever the module does."""
    card = _parse_onnx_card({"classes": PLACEHOLDER_CLASSES} | fields)
    network, device = prepare_network(network)
    if isinstance(network, nn.Module) and any(p.dtype != torch.float32 for p in network.parameters()):
        network = copy.deepcopy(network).float()
    result = probe_network(network, card, device, infer_classes="classes" not in fields)
    if result.random_sources - {"torch"}:
        raise InputError(
            "the module is random through NumPy, Python or a generator of its own, and an export would "
            "freeze one draw: use `pointproof.audit` in this process, or install the module as a plug-in"
        )
    for message in result.warnings:
        warnings.warn(message, stacklevel=5)
    graph, point_range = _export_point_range(result, device, card.point_range == ANY_POINT_COUNT)
    return result.card.model_copy(update={"output": "logits", "point_range": point_range}), graph


def _export_point_range(
    result: ProbeResult, device: torch.device, is_detected: bool
) -> tuple[bytes, tuple[int, int] | None]:
    """Return the verified graph and its point range, which may be narrower than one that was detected."""
    from pointproof.networks.onnx.export import export_onnx, verify_onnx

    card, adapter = result.card, result.adapter
    min_batch_size = 2 if adapter.signature.batch_sizes == "at-least-two" else 1

    def make_batch(point_count: int, batch_size: int = min_batch_size) -> Tensor:
        return (
            to_network_layout(make_probe_clouds(card, batch_size, point_count), card).contiguous().to(device)
        )

    def export_graph(point_counts: list[int]) -> bytes:
        example, points_axis = make_batch(card.points, 2), -1 if card.layout == "channels-first" else -2
        graph = export_onnx(adapter, example, points_axis, dynamic_points=len(point_counts) > 1)
        verify_onnx(adapter, graph, [example, *map(make_batch, point_counts)])
        return graph

    point_counts = list_probe_point_counts(card)
    if not is_detected or len(point_counts) == 1:
        return export_graph(point_counts), card.point_range
    try:
        return export_graph(point_counts), card.point_range
    except InputError as error:
        graph = export_graph([card.points])
        warnings.warn(
            f"{card.name} was exported for exactly {card.points:,} points, so other clouds are resampled. "
            f"State `points` or `point_range` to choose. For other counts: {error}",
            stacklevel=6,
        )
        return graph, None


def _serialize_plugin_weights(source: UserNetwork | str | Path | None) -> bytes:
    if isinstance(source, str | Path):
        return _serialize_tensors(read_checkpoint(Path(source)))
    state = source.state_dict() if isinstance(source, nn.Module) else {}
    return _serialize_tensors(state) if state else b""


def _serialize_tensors(state: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save(
        {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    )
