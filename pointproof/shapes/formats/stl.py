"""STL meshes through trimesh, which by itself takes a truncated file for an empty one."""

import io

import numpy as np
from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_triangles, build_cloud_from_table
from pointproof.shapes.formats.text import check_count, open_text
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import Floats, Shape

_HEADER_BYTES, _FACE_BYTES = 84, 50


def read_stl(data: bytes, limits: Limits) -> Shape:
    # A binary header may start with `solid` too; only text goes on without a NUL.
    start = open_text(data).read(1024).lstrip().lower()
    is_text = start.startswith("solid") and "\0" not in start
    vertices = _read_text(data, limits) if is_text else _read_binary(data, limits)
    return add_triangles(build_cloud_from_table(vertices), np.arange(len(vertices)), limits)


def _read_binary(data: bytes, limits: Limits) -> Floats:
    count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    end = _HEADER_BYTES + count * _FACE_BYTES
    if len(data) < end or data[end:].strip(b"\0\r\n "):
        raise InputError(
            f"The file is truncated or not an STL: its header declares {count:,} triangles, "
            f"which take {end:,} bytes, and it has {len(data):,}. Copy or export it again."
        )
    limits.check(max_triangles=count, max_points=3 * count)
    return np.asarray(load_stl_binary(io.BytesIO(data[:end])).get("vertices", np.empty((0, 3))))


def _read_text(data: bytes, limits: Limits) -> Floats:
    text = open_text(data).read().lower().replace(",", ".")
    count = text.count("endfacet")
    limits.check(max_triangles=count, max_points=3 * count)
    if "endsolid" not in text[max(text.rfind("endfacet"), 0) :]:
        raise InputError("The file is truncated: it does not end with `endsolid`. Copy or export it again.")
    loaded = load_stl_ascii(io.StringIO(text))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    vertices = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
    check_count(len(vertices) // 3, count, "triangles")
    return vertices
