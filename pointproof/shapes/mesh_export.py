"""Writes meshes in their own frame and units. PLY and OBJ are exact; STL and GLB round to float32."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pointproof.shapes.shape import COLOR_CHANNELS, Floats, Indices, Shape
from pointproof.shapes.triangles import compute_area_vectors, normalize_rows
from pointproof.shapes.write import quantize_colors, write_mesh

MeshFormat = Literal["ply", "stl", "obj", "glb"]

_MAX_ROUNDING = 1e-6  # of the mesh's extent
_STL_FACE = np.dtype([("vectors", "<f4", (4, 3)), ("attributes", "<u2")])
_STL_FACET = "facet normal %r %r %r\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet\n"


def export_mesh(mesh: Shape, format: MeshFormat, up: str | None = None) -> bytes:
    """PLY keeps every channel and `up`, OBJ and GLB the vertex colors, and STL the geometry alone."""
    assert mesh.faces is not None
    if format == "ply":
        return write_mesh(replace(mesh, up=up, up_source="recorded") if up else mesh)
    if format == "stl":
        return _encode_stl(mesh.vertices, mesh.faces)
    colors = None
    if set(COLOR_CHANNELS) <= set(mesh.channels):
        columns = quantize_colors(mesh.channels)
        colors = np.column_stack([columns[name] for name in COLOR_CHANNELS])
    return (_encode_obj if format == "obj" else _encode_glb)(mesh.vertices, mesh.faces, colors)


def _encode_stl(vertices: Floats, faces: Indices) -> bytes:
    """Binary, unless the mesh is so far from the origin that only text can hold its detail."""
    is_binary = _fits_float32(vertices)
    triangles = (vertices.astype(np.float32).astype(np.float64) if is_binary else vertices)[faces]
    # STL identifies vertices by position, so a face whose edge rounds to a point would open the surface.
    triangles = triangles[(triangles != np.roll(triangles, 1, 1)).any(2).all(1)]
    vectors = np.concatenate([normalize_rows(compute_area_vectors(triangles))[:, None], triangles], 1)
    if not is_binary:
        return b"solid mesh\n" + _format_rows(_STL_FACET, vectors.reshape(-1, 12)) + b"endsolid mesh\n"
    records = np.zeros(len(vectors), _STL_FACE)
    records["vectors"] = vectors
    return bytes(80) + len(records).to_bytes(4, "little") + records.tobytes()


def _encode_obj(vertices: Floats, faces: Indices, colors: NDArray[Any] | None) -> bytes:
    table = vertices if colors is None else np.column_stack([vertices, colors / 255])
    template = "v %r %r %r\n" if colors is None else "v %r %r %r %.6g %.6g %.6g\n"
    return _format_rows(template, table) + _format_rows("f %d %d %d\n", faces + 1)


def _encode_glb(vertices: Floats, faces: Indices, colors: NDArray[Any] | None) -> bytes:
    """A mesh far from the origin is stored about its center, which its node's matrix holds in float64."""
    import trimesh

    matrix = np.eye(4)
    matrix[:3, 3] = 0 if _fits_float32(vertices) else vertices.mean(0)
    scene = trimesh.Scene()
    geometry = trimesh.Trimesh(vertices - matrix[:3, 3], faces, vertex_colors=colors, process=False)
    scene.add_geometry(geometry, transform=matrix)
    data: bytes = trimesh.exchange.gltf.export_glb(scene, include_normals=False)  # type: ignore[no-untyped-call]
    return data


def _fits_float32(vertices: Floats) -> bool:
    return bool(np.abs(vertices).max() * 2**-24 <= _MAX_ROUNDING * np.ptp(vertices, axis=0).max())


def _format_rows(template: str, table: NDArray[Any]) -> bytes:
    chunks = np.split(table, range(2**14, len(table), 2**14))
    return b"".join((template * len(chunk) % tuple(chunk.ravel().tolist())).encode() for chunk in chunks)
