import json
import struct

import numpy as np
import pytest
import trimesh

from pointproof.errors import InputError, LimitError
from pointproof.shapes.triangles import compute_area_vectors, triangulate
from tests.shapes.files import read_bytes

CORNERS = "0 0 0\n1.5 0 0\n1.5 2 0\n0 2 0\n"
PLY_HEADER = (
    "ply\nformat {} 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
    "element face {}\nproperty list uchar int vertex_indices\nend_header\n"
)
FACET = "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex {}\nvertex {}\nendloop\nendfacet\n"
RECTANGLES = {
    "off": f"OFF\n4 1 0\n{CORNERS}4 0 1 2 3\n",
    "obj": "".join(f"v {line}\n" for line in CORNERS.splitlines()) + "f 1 2 3 4\n",
    "ply": PLY_HEADER.format("ascii", 1) + CORNERS + "4 0 1 2 3\n",
    "stl": f"solid a\n{FACET.format('1.5 0 0', '1.5 2 0')}{FACET.format('1.5 2 0', '0 2 0')}endsolid a\n",
}
TRIANGLES = [[[0, 0, 0], [1.5, 0, 0], [1.5, 2, 0]], [[0, 0, 0], [1.5, 2, 0], [0, 2, 0]]]
SAVED_AS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank-lines": lambda text: text.replace("\n", " \n\n"),
    "decimal-commas": lambda text: text.replace("1.5", "1,5"),
    "upper-case": str.upper,
}


def export_box(file_type):
    return trimesh.creation.box((1, 2, 3)).export(file_type=file_type)


def edit_glb(edit):
    data = export_box("glb")
    end = 20 + int.from_bytes(data[12:16], "little")
    header = json.loads(data[20:end])
    edit(header)
    text = json.dumps(header).encode()
    body = struct.pack("<I4s", len(text), b"JSON") + text + data[end:]
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("extension", RECTANGLES)
def test_text_meshes_tolerate_formatting(extension, saved_as):
    shape = read_bytes(SAVED_AS[saved_as](RECTANGLES[extension]), f"a.{extension.upper()}")
    assert shape.vertices[shape.faces].tolist() == TRIANGLES


@pytest.mark.parametrize("extension", ["off", "obj", "ply", "stl", "glb"])
def test_reads_what_trimesh_writes(extension):
    box, shape = trimesh.creation.box((1, 2, 3)), read_bytes(export_box(extension), f"box.{extension}")
    np.testing.assert_array_equal(shape.vertices[shape.faces], box.triangles)
    assert shape.up == ("y" if extension == "glb" else "z")


@pytest.mark.parametrize(("order", "encoding"), [("<", "binary_little_endian"), (">", "binary_big_endian")])
def test_binary_ply_mixes_triangles_and_quads(order, encoding):
    body = struct.pack(f"{order}12fB3iB4i", *map(float, CORNERS.split()), 3, 3, 2, 1, 4, 0, 1, 2, 3)
    shape = read_bytes(PLY_HEADER.format(encoding, 2).encode() + body, "a.ply")
    assert shape.faces.tolist() == [[3, 2, 1], [0, 1, 2], [0, 2, 3]]


def test_relative_obj_indices_count_from_their_own_line():
    text = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf -3 -2 -1\nv 0 0 1\nf -1/1 -2//1 \\\n 1/1/1\n"
    assert read_bytes(text, "a.obj").faces.tolist() == [[0, 1, 2], [3, 2, 0]]


@pytest.mark.parametrize("start", range(6))
@pytest.mark.parametrize("winding", [1, -1])
def test_concave_polygons_keep_their_area_and_winding(start, winding):
    ell = np.array([[0, 0, 0], [2, 0, 0], [2, 1, 0], [1, 1, 0], [1, 2, 0], [0, 2, 0]], dtype=float)
    faces = triangulate(ell, np.roll(np.arange(6), start)[::winding], np.array([6]))
    areas = compute_area_vectors(ell[faces])[:, 2] * winding
    assert (areas.sum(), np.abs(areas).sum()) == (3, 3)


def test_nan_and_unused_vertices_are_dropped():
    shape = read_bytes("OFF\n5 2 0\n9 9 9\nnan 0 0\n0 0 0\n1 0 0\n0 1 0\n3 1 2 3\n3 2 3 4\n", "a.off")
    assert shape.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert shape.faces.tolist() == [[0, 1, 2]]
    assert "Dropped 1 of 5" in shape.warnings[0]


@pytest.mark.parametrize("extension", ["off", "ply", "stl", "glb"])
def test_every_truncation_is_refused(extension):
    data = export_box(extension)
    for end in range(0, len(data) - 3, 3):
        with pytest.raises(InputError):
            read_bytes(data[:end], f"a.{extension}")
    with pytest.raises(InputError, match="truncated"):
        read_bytes(data[:-20], f"a.{extension}")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.off", RECTANGLES["off"].replace("2 3\n", "2 4\n"), "Face 1 has a vertex index out of range"),
        ("a.ply", RECTANGLES["ply"].replace("2 3\n", "2 -1\n"), "out of range"),
        ("a.obj", RECTANGLES["obj"] + "f 0 1 2\n", "Face 2 has a vertex index out of range"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 1 1\n2 2 2\n3 0 1 2\n", "no area"),
        ("a.off", "OFF\n3 1 0\n1 1 1\n1 1 1\n1 1 1\n3 0 1 2\n", "no extent"),
        ("a.off", "OFF\n0 0 0\n", "no points"),
        ("a.off", RECTANGLES["off"] + "3 0 1 2\n", "more rows than the header declares"),
        ("a.obj", "v 0 0 0\nv 1 oops 0\n", "Line 2"),
        ("a.obj", "hello", "no points"),
        ("a.stl", RECTANGLES["stl"][:-30], "truncated"),
        ("a.ply", RECTANGLES["off"], "starts with the line `ply`"),
        ("a.step", "ISO-10303", "STEP format is not read. Open it in FreeCAD"),
        ("a.unknown", "?", r"one of \.off"),
        ("a.ply", "", "empty"),
    ],
)
def test_bad_meshes_raise_with_cause(name, text, cause):
    with pytest.raises(InputError, match=f"^{name}: .*{cause}"):
        read_bytes(text, name)


def test_a_file_that_a_scene_names_is_not_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "box.bin").write_bytes(bytes(1000))
    with pytest.raises(InputError, match="another file"):
        read_bytes(edit_glb(lambda header: header["buffers"][0].update(uri="box.bin")), "a.glb")


def test_a_mirrored_node_keeps_outward_winding():
    shape = read_bytes(edit_glb(lambda header: header["nodes"][-1].update(scale=[-2, 1, 1])), "a.glb")
    assert trimesh.Trimesh(shape.vertices, shape.faces).volume == pytest.approx(12)


@pytest.mark.parametrize(
    ("name", "data", "limit"),
    [
        ("a.off", "OFF\n9000000000 1 0\n", "max_points"),
        ("a.ply", PLY_HEADER.format("binary_little_endian", 10**10), "max_triangles"),
        ("a.glb", edit_glb(lambda header: header["accessors"][0].update(count=10**10)), "bytes"),
    ],
    ids=["off", "ply", "glb"],
)
def test_declared_counts_are_refused_before_they_are_allocated(name, data, limit):
    with pytest.raises(LimitError, match=limit):
        read_bytes(data, name)


@pytest.mark.parametrize("limit", ["max_points", "max_triangles", "max_shape_bytes"])
@pytest.mark.parametrize("extension", ["off", "obj", "ply", "stl", "glb"])
def test_limits_apply_in_every_format(extension, limit):
    with pytest.raises(LimitError, match=limit):
        read_bytes(export_box(extension), f"a.{extension}", **{limit: 7})
