"""Draco-compressed meshes and clouds, through DracoPy."""

import io
import struct
from typing import Any

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_colors, add_triangles, build_cloud_from_table
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import Shape

_HEADER = struct.Struct("<5sBBBBH")
_POINT_CLOUD, _SEQUENTIAL_METHOD, _METADATA_FLAG = 0, 0, 0x8000


def read_draco(data: bytes, limits: Limits) -> Shape:
    decoded = decode_draco(data, limits)
    cloud = build_cloud_from_table(np.asarray(decoded.points))
    if (colors := decoded.colors) is not None:
        maximum = np.iinfo(colors.dtype).max if colors.dtype.kind in "iu" else 1
        cloud = add_colors(cloud, colors, maximum)
    return add_triangles(cloud, getattr(decoded, "faces", []), limits)


def decode_draco(data: bytes, limits: Limits) -> Any:
    """Return DracoPy's mesh or cloud. The decoder allocates the declared counts, so check them first."""
    import DracoPy

    stream = io.BytesIO(data)
    magic, major, minor, geometry_type, method, flags = _HEADER.unpack(stream.read(_HEADER.size))
    if magic != b"DRACO" or (major, minor) < (2, 2):
        raise InputError(
            "The data is not Draco 2.2 or later. Convert it: `draco_decoder -i in.drc -o out.ply`."
        )
    if flags & _METADATA_FLAG:
        for _ in range(_read_varint(stream)):
            _read_varint(stream)  # the attribute's id
            _skip_metadata(stream)
        _skip_metadata(stream)
    if geometry_type == _POINT_CLOUD:
        limits.check(max_points=int.from_bytes(stream.read(4), "little"))
    elif method == _SEQUENTIAL_METHOD:
        limits.check(max_triangles=_read_varint(stream), max_points=_read_varint(stream))
    else:
        stream.read(1)  # Edgebreaker's traversal type
        limits.check(max_points=_read_varint(stream), max_triangles=_read_varint(stream))
    return DracoPy.decode(data)


def _skip_metadata(stream: io.BytesIO) -> None:
    """Skip a list of named values, then a list of named submetadata."""
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])
        stream.read(_read_varint(stream))
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])
        _skip_metadata(stream)


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
