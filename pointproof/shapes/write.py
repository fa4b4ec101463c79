"""Writes clouds and meshes as files that read back to exactly the same numbers."""

import io
from collections.abc import Iterable, Mapping
from typing import Any, Literal
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from pointproof.shapes.formats.ply import EXACT_PREFIX, UP_COMMENT
from pointproof.shapes.shape import COLOR_CHANNELS, Shape

CloudFormat = Literal["ply", "npy", "xyz"]
_Columns = Mapping[str, NDArray[Any]]

_PLY_TYPES = {1: "uchar", 4: "float", 8: "double"}


def write_cloud(
    points: NDArray[Any], channels: _Columns, format: CloudFormat, up: str | None = None
) -> bytes:
    """Write (N, 3) points and (N,) channels: float32 as float32, anything else as float64.

    PLY is binary, and keeps the channels' names and `up`. NPY and XYZ hold one plain (N, 3 + C) table.
    """
    columns = _build_columns(points, channels)
    if format == "ply":
        return _encode_ply(columns, up)
    table = np.stack(list(columns.values()), axis=1)
    if format == "xyz":
        return "".join(" ".join(map(repr, row)) + "\n" for row in table.tolist()).encode()
    file = io.BytesIO()
    np.save(file, table)
    return file.getvalue()


def write_mesh(shape: Shape) -> bytes:
    """Write a shape as binary PLY, with its channels, and its `up` unless that is the default."""
    columns = _build_columns(shape.vertices, shape.channels)
    up = shape.up if shape.up != "z" or shape.up_source == "recorded" else None
    if shape.faces is None:
        return _encode_ply(columns, up)
    faces = np.empty(len(shape.faces), dtype=[("size", "u1"), ("corners", "<i4", 3)])
    faces["size"], faces["corners"] = 3, shape.faces
    face_header = [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    return _encode_ply(columns, up, face_header) + faces.tobytes()


def _build_columns(points: NDArray[Any], channels: _Columns) -> _Columns:
    columns = {**dict(zip("xyz", points.T, strict=True)), **channels}
    return {
        "_".join(name.split()): values.astype("<f4" if values.dtype == np.float32 else "<f8")
        for name, values in columns.items()
    }


def _encode_ply(columns: _Columns, up: str | None, face_header: Iterable[str] = ()) -> bytes:
    columns = quantize_colors(columns)
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *([f"comment {UP_COMMENT} {''.join(up.split())}"] if up else []),
        f"element vertex {len(columns['x'])}",
        *(f"property {_PLY_TYPES[values.itemsize]} {quote(name)}" for name, values in columns.items()),
        *face_header,
        "end_header\n",
    ]
    return "\n".join(header).encode("ascii") + np.rec.fromarrays(list(columns.values())).tobytes()


def quantize_colors(columns: _Columns) -> _Columns:
    """Viewers show only uchar colors. Where that conversion is lossy, append the exact values too."""
    if not columns.keys() >= set(COLOR_CHANNELS):
        return columns
    result = dict(columns)
    for names in (COLOR_CHANNELS, columns.keys() & {"alpha"}):
        maximum = max((np.nan_to_num(columns[name], posinf=0).max(initial=0) for name in names), default=0)
        scale = 255 if maximum <= 1 else 1 if maximum < 256 else 255 / 65535
        for name in names:
            result[name] = np.rint(np.nan_to_num(columns[name] * scale).clip(0, 255)).astype(np.uint8)
            if not np.array_equal(result[name], columns[name]):
                result[EXACT_PREFIX + name] = columns[name]
    return result
