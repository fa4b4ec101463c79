"""Prepares an ONNX model for upload. It opens referenced files, so only the client may use it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from onnx import ModelProto

from pointproof.errors import InputError
from pointproof.networks.onnx.errors import wrap_error
from pointproof.networks.onnx.limits import OPSETS
from pointproof.networks.onnx.parsing import STANDARD_DOMAINS

# Exporters put stack traces, source lines and file paths in these free-text fields.
_METADATA_FIELDS = frozenset(
    {"denotation", "doc_string", "metadata_props", "producer_name", "producer_version", "training_info"}
)


def read_onnx_file(path: Path) -> bytes:
    """Return the model in a supported opset, with external data and functions inlined and no metadata."""
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:
        raise wrap_error(f"Cannot read the ONNX model {path.name!r} or its external data", error) from error
    return serialize_model(model)


def serialize_model(model: ModelProto) -> bytes:
    """Serialize `model` for upload. It may be modified in place."""
    if not model.graph.output:
        raise InputError("The file is not a valid ONNX model: it contains no graph with an output.")
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        model = _convert_opset(model)
        model.DiscardUnknownFields()
        model.graph.name = "model"
        _strip_metadata(model)
        data: bytes = model.SerializeToString()
    except InputError:
        raise
    except Exception as error:
        raise wrap_error("The ONNX model cannot be packed into one file", error) from error
    return data


def _convert_opset(model: ModelProto) -> ModelProto:
    version = next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), None)
    if version is None or version in OPSETS:
        return model
    target_version = min(max(version, OPSETS[0]), OPSETS[-1])
    try:
        return onnx.version_converter.convert_version(model, target_version)
    except Exception as error:
        raise wrap_error(
            f"ONNX opset {version} cannot be converted to {target_version}. Export with an opset_version "
            f"from {OPSETS[0]} to {OPSETS[-1]}. The converter reported",
            error,
        ) from error


def _strip_metadata(message: Any) -> None:
    """Clear the metadata of the protobuf `message` and of every message nested in it."""
    for field in message.DESCRIPTOR.fields:
        if field.name in _METADATA_FIELDS:
            message.ClearField(field.name)
        elif field.message_type is not None:
            value = getattr(message, field.name)
            if isinstance(value, Iterable):
                for element in value:
                    _strip_metadata(element)
            elif message.HasField(field.name):
                _strip_metadata(value)
