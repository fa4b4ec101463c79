"""A shape as bytes, for storage. Equal shapes give equal bytes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pointproof.shapes.shape import Shape


def pack_shape(shape: Shape) -> bytes:
    # The keys and their order determine `shapes_sha256`, so a later field is omitted at its default.
    metadata: dict[str, Any] = {"channels": list(shape.channels), "up": shape.up, "warnings": shape.warnings}
    if shape.up_source != "format":
        metadata["up_source"] = shape.up_source
    if shape.frames:
        metadata["frame_count"] = len(shape.frames)
    arrays: dict[str, NDArray[Any]] = {"about": np.frombuffer(json.dumps(metadata).encode(), np.uint8)}
    has_shared_topology = shape.has_shared_topology
    for suffix, frame in zip(_list_suffixes(len(shape.frames)), shape.frames or [shape], strict=True):
        columns = [frame.vertices, *(frame.channels[name] for name in shape.channels)]
        arrays[f"table{suffix}"] = np.ascontiguousarray(np.column_stack(columns))
        faces_key = "faces" if has_shared_topology else f"faces{suffix}"
        if frame.faces is not None and faces_key not in arrays:
            arrays[faces_key] = frame.faces.astype(np.int32, order="C")
    return safetensors.numpy.save(arrays)


def unpack_shape(data: bytes) -> Shape:
    arrays = safetensors.numpy.load(data)
    metadata = json.loads(arrays["about"].tobytes())
    faces = {key: values.astype(np.int64) for key, values in arrays.items() if key.startswith("faces")}
    frames = [
        Shape(
            np.ascontiguousarray(arrays[f"table{suffix}"][:, :3]),
            faces.get(f"faces{suffix}", faces.get("faces")),
            dict(zip(metadata["channels"], arrays[f"table{suffix}"][:, 3:].T, strict=True)),
            metadata["up"],
            up_source=metadata.get("up_source", "format"),
        )
        for suffix in _list_suffixes(metadata.get("frame_count", 0))
    ]
    return replace(frames[0], warnings=tuple(metadata["warnings"])).with_frames(frames)


def _list_suffixes(frame_count: int) -> Sequence[str]:
    """The suffix of each frame's array names, or the empty one of a single shape."""
    return [f".{index}" for index in range(frame_count)] or [""]
