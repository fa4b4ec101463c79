"""The Point Cloud Library's PCD, through pypcd4."""

import io
import re
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from pypcd4.pypcd4 import Encoding, MetaData, PointCloud

from pointproof.errors import InputError
from pointproof.shapes.assemble import build_cloud_from_columns
from pointproof.shapes.formats.text import LineReader, check_count
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import Shape

_MAX_HEADER_LINES = 100


def read_pcd(data: bytes, limits: Limits) -> Shape:
    with LineReader(data) as lines:
        header = _read_header(lines)
        limits.check(max_points=header.points, max_columns=sum(header.count))
        layout = header.build_dtype()
        names = layout.names or ()
        if header.data == Encoding.ASCII:
            # Not through pypcd4, which would round georeferenced text to its declared float32.
            table = lines.read_table(header.points, len(names), "points")
            lines.check_end()
            return build_cloud_from_columns(_unpack_columns(dict(zip(names, table.T, strict=True)), layout))
    limits.check(max_shape_bytes=header.points * layout.itemsize)
    body = re.split(rb"(?m)^DATA[^\n]*\n?", data, maxsplit=1)[1]
    if header.data == Encoding.BINARY:
        check_count(len(body) // layout.itemsize, header.points, "points")
    else:
        check_count(len(body), 8 + int.from_bytes(body[:4], "little"), "packed bytes")
        if int.from_bytes(body[4:8], "little") != header.points * layout.itemsize:
            raise InputError("The packed data does not match the header's POINTS. Export the cloud again.")
    file = cast("io.BufferedReader", io.BytesIO(header.compose_header().encode() + body))
    rows = PointCloud.from_fileobj(file).pc_data
    columns = dict(zip(names, (rows[name] for name in rows.dtype.names or ()), strict=True))
    return build_cloud_from_columns(_unpack_columns(columns, layout))


def _read_header(lines: LineReader) -> MetaData:
    entries = {}
    for key, *values in lines.split_lines(_MAX_HEADER_LINES):
        entries[key.upper()] = values
        if key.upper() == "DATA":
            break
    if not entries.keys() >= {"FIELDS", "SIZE", "TYPE", "POINTS", "DATA"}:
        raise InputError(
            "The header is truncated or not a PCD's: it needs FIELDS, SIZE, TYPE, POINTS and DATA. "
            "Export the cloud again."
        )
    entries.pop("VERSION", None)  # older versions differ only in leaving out the defaults below
    defaults = {"COUNT": ["1"] * len(entries["FIELDS"]), "WIDTH": entries["POINTS"]}
    return MetaData.parse_header([" ".join([key, *values]) for key, values in (defaults | entries).items()])


def _unpack_columns(
    columns: dict[str, NDArray[Any]], layout: np.dtype[Any]
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Colors unpacked; padding (`#…`) and descriptors (`fpfh__0001`) left out."""
    for name, values in columns.items():
        if name.lower() in ("rgb", "rgba") and layout[name].itemsize == 4:
            # In text, PCL writes the packed color as an integer even where it declares a float.
            is_integer = values.dtype != np.float32 and values.max(initial=0) >= 1 and not (values % 1).any()
            packed = values.astype(np.uint32) if is_integer else values.astype(np.float32).view(np.uint32)
            yield from (("red", packed >> 16 & 255), ("green", packed >> 8 & 255), ("blue", packed & 255))
        elif not name.startswith("#") and "__" not in name:
            yield name, values
