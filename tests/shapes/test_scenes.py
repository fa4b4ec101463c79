"""glTF, Draco, 3MF and VRML."""

import base64
import gzip
import json
import sys

import DracoPy
import meshopt
import numpy as np
import pytest
import trimesh

from pointproof.errors import InputError, LimitError
from pointproof.shapes.triangles import compute_area_vectors
from tests.shapes.files import make_zip, read_bytes

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], dtype=np.float32)
FACES = np.array([[0, 1, 2], [0, 2, 3]], dtype=np.uint32)
COLORS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [51, 102, 153]], dtype=np.uint8)
COMPONENT_TYPES = {"uint8": 5121, "int16": 5122, "uint32": 5125, "float32": 5126}


def make_gltf(*arrays, **primitive):
    """A scene with one buffer, view and accessor for each array. Integers of under 32 bits are normalized."""
    return {
        "buffers": [{"uri": make_data_uri(array.tobytes())} for array in arrays],
        "bufferViews": [{"buffer": index, "byteLength": array.nbytes} for index, array in enumerate(arrays)],
        "accessors": [
            {
                "bufferView": index,
                "componentType": COMPONENT_TYPES[array.dtype.name],
                "count": len(array),
                "type": "VEC3" if array.ndim == 2 else "SCALAR",
                "normalized": array.itemsize < 4,
            }
            for index, array in enumerate(arrays)
        ],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, **primitive}]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }


def make_data_uri(data):
    return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"


def read_gltf(header, **limits):
    return read_bytes(json.dumps(header), "a.gltf", **limits)


def get_colors(shape):
    return np.column_stack([shape.channels[name] for name in ("red", "green", "blue")])


def assert_is_square(shape):
    np.testing.assert_allclose(shape.vertices[shape.faces], SQUARE[FACES], atol=1e-6)


def test_normalized_positions_are_scaled():
    assert_is_square(read_gltf(make_gltf((SQUARE * 32767).astype(np.int16), FACES.ravel(), indices=1)))


@pytest.mark.parametrize(("node", "height"), [({}, 5), ({"weights": [0.2]}, 1)])
def test_default_morph_weights_apply(node, height):
    header = make_gltf(
        SQUARE, FACES.ravel(), np.float32([[0, 0, 5]] * 4), indices=1, targets=[{"POSITION": 2}]
    )
    header["meshes"][0]["weights"] = [1]
    header["nodes"][0] |= node
    np.testing.assert_allclose(read_gltf(header).vertices[:, 2], height)


def test_sparse_positions_and_primitives_without_positions():
    header = make_gltf(SQUARE, FACES.ravel(), np.uint32([1, 2, 3]), SQUARE[1:], indices=1)
    del header["accessors"][0]["bufferView"]
    indices = {"bufferView": 2, "componentType": 5125}
    header["accessors"][0]["sparse"] = {"count": 3, "indices": indices, "values": {"bufferView": 3}}
    header["meshes"][0]["primitives"].append({"attributes": {}})
    assert_is_square(read_gltf(header))


@pytest.mark.parametrize(("mode", "indices"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])], ids=["strip", "fan"])
def test_strips_and_fans_keep_their_winding(mode, indices):
    shape = read_gltf(make_gltf(SQUARE, np.uint32(indices), indices=1, mode=mode))
    assert compute_area_vectors(shape.vertices[shape.faces]).tolist() == [[0, 0, 0.5]] * 2


def test_nested_transforms_compose():
    header = make_gltf(SQUARE, FACES.ravel(), indices=1)
    header["nodes"] = [
        {"children": [1], "rotation": [0.5, 0.5, -0.5, 0.5], "translation": [1, 2, 3], "scale": [1, 2, 3]},
        {"mesh": 0, "matrix": [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 4, 5, 6, 1]},
    ]
    rotation = trimesh.transformations.quaternion_matrix([0.5, 0.5, 0.5, -0.5])[:3, :3]
    expected = ((SQUARE[:, [1, 0, 2]] * [-1, 1, 1] + [4, 5, 6]) * [1, 2, 3]) @ rotation.T + [1, 2, 3]
    np.testing.assert_allclose(read_gltf(header).vertices, expected, atol=1e-9)


def make_meshopt_gltf():
    header = make_gltf(SQUARE, FACES.ravel(), indices=1)
    for index, (array, mode, stride) in enumerate(
        [(SQUARE, "ATTRIBUTES", 12), (FACES.ravel(), "TRIANGLES", 4)]
    ):
        data = meshopt.encode_gltf_buffer(array, mode)
        header["buffers"][index] = {"uri": make_data_uri(data)}
        codec = {
            "buffer": index,
            "byteLength": len(data),
            "byteStride": stride,
            "count": len(array),
            "mode": mode,
        }
        header["bufferViews"][index]["extensions"] = {"EXT_meshopt_compression": codec}
    return header


def test_meshopt_is_decoded_within_the_limits():
    header = make_meshopt_gltf()
    assert_is_square(read_gltf(header))
    header["bufferViews"][0]["extensions"]["EXT_meshopt_compression"]["count"] = 10**10
    with pytest.raises(LimitError, match="max_shape_bytes"):
        read_gltf(header)


def test_a_missing_extra_is_named(monkeypatch):
    header = make_meshopt_gltf()
    monkeypatch.setitem(sys.modules, "meshopt", None)
    with pytest.raises(InputError, match=r"pointproof\[formats\]"):
        read_gltf(header)


def test_draco_alone_and_in_gltf():
    data = DracoPy.encode(SQUARE, FACES, colors=COLORS, preserve_order=True)
    ids = {
        attribute["attribute_type"]: attribute["unique_id"] for attribute in DracoPy.decode(data).attributes
    }
    extension = {"bufferView": 2, "attributes": {"POSITION": ids[0], "COLOR_0": ids[2]}}
    header = make_gltf(
        0 * SQUARE,
        0 * COLORS,
        np.frombuffer(data, np.uint8),
        attributes={"POSITION": 0, "COLOR_0": 1},
        extensions={"KHR_draco_mesh_compression": extension},
    )
    for shape in read_gltf(header), read_bytes(data, "a.drc"):
        assert_is_square(shape)
        np.testing.assert_allclose(get_colors(shape)[shape.faces], COLORS[FACES])


@pytest.mark.parametrize("create_metadata", [False, True])
@pytest.mark.parametrize("preserve_order", [False, True])
@pytest.mark.parametrize("has_faces", [False, True])
def test_draco_counts_are_checked_before_decoding(has_faces, preserve_order, create_metadata, monkeypatch):
    sphere = trimesh.creation.icosphere(2)
    faces = np.array(sphere.faces) if has_faces else None
    data = DracoPy.encode(
        np.array(sphere.vertices), faces, preserve_order=preserve_order, create_metadata=create_metadata
    )
    assert len(read_bytes(data, "a.drc", max_points=162, max_triangles=320).vertices) == 162
    monkeypatch.delattr(DracoPy, "decode")
    for limit in [{"max_points": 161}, {"max_triangles": 319}][: 1 + has_faces]:
        with pytest.raises(LimitError):
            read_bytes(data, "a.drc", **limit)


def format_rows(*arrays, prefix=""):
    return "".join(f"{prefix}{' '.join(map(str, row))}\n" for row in np.hstack(arrays).tolist())


VRML_SQUARE = (
    f"Shape {{ geometry IndexedFaceSet {{ coord Coordinate {{ point [{format_rows(SQUARE)}] }} solid FALSE\n"
    f"color Color {{ color [{format_rows(COLORS / 255)}] }} coordIndex [0, 1, 2, 3, -1] }} }}"
)
COLORED_FILES = {
    "floats.obj": format_rows(SQUARE, COLORS / 255, prefix="v ") + "f 1 2 3 4\n",
    "bytes.obj": format_rows(SQUARE, COLORS, prefix="v ") + "f 1 2 3 4\n",
    "a.off": f"COFF\n4 1 0\n{format_rows(SQUARE, COLORS, np.full((4, 1), 255))}4 0 1 2 3\n",
    "a.gltf": json.dumps(
        make_gltf(SQUARE, FACES.ravel(), COLORS, indices=1, attributes={"POSITION": 0, "COLOR_0": 2})
    ),
    "a.wrl": f'#VRML V2.0 utf8\nWorldInfo {{ title "a }} # b" }} # Box {{\n{VRML_SQUARE}',
    "a.wrz": gzip.compress(f"#VRML V2.0 utf8\n{VRML_SQUARE}".encode()),
}


@pytest.mark.parametrize("name", COLORED_FILES)
def test_vertex_colors_become_channels(name):
    shape = read_bytes(COLORED_FILES[name], name)
    assert_is_square(shape)
    np.testing.assert_allclose(get_colors(shape), COLORS)


def test_vrml_transforms_and_instances():
    transform = "Transform { children [USE A] translation 0 0 5e0 rotation 0 0 1 1.5707963 scale 2 2 2 }"
    shape = read_bytes(f"#VRML V2.0 utf8\nDEF A {VRML_SQUARE} {transform}", "a.wrl")
    np.testing.assert_allclose(shape.vertices[4:], SQUARE[:, [1, 0, 2]] * [-2, 2, 2] + [0, 0, 5], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#VRML V1.0 ascii\nSeparator {}", "MeshLab"),
        ('#VRML V2.0 utf8\nInline { url "other.wrl" }', "Inline node"),
        (f"#VRML V2.0 utf8\n{VRML_SQUARE[:-12]}", "truncated"),
    ],
)
def test_unreadable_vrml_raises_with_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(text, "a.wrl")


def make_3mf(objects, item, prolog=""):
    namespaces = (
        'xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02" '
        'xmlns:p="http://schemas.microsoft.com/3dmanufacturing/production/2015/06"'
    )
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in SQUARE)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in FACES)
    mesh = f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh>"
    root = (
        '<object id="1"><components><component p:path="/3D/Part.model" objectid="1"/></components></object>'
    )
    template = f"<model {namespaces}><resources>{{}}</resources><build>{{}}</build></model>"
    return make_zip(
        {
            "3D/3dmodel.model": prolog + template.format(root + objects, item),
            "3D/Part.model": template.format(f'<object id="1">{mesh}</object>', ""),
        }
    )


def test_3mf_components_in_other_parts_are_transformed():
    shape = read_bytes(make_3mf("", '<item objectid="1" transform="0 1 0 -1 0 0 0 0 1 4 5 6"/>'), "a.3mf")
    np.testing.assert_allclose(shape.vertices, SQUARE[:, [1, 0, 2]] * [-1, 1, 1] + [4, 5, 6])
    assert shape.faces.tolist() == FACES.tolist()
    with pytest.raises(InputError, match="DOCTYPE"):
        read_bytes(make_3mf("", '<item objectid="1"/>', "<!DOCTYPE model []>"), "a.3mf")


def test_exponential_instancing_is_refused_without_expansion():
    levels = range(2, 50)
    groups = "".join(
        f"DEF N{level} Group {{ children [USE N{level - 1} USE N{level - 1}] }}" for level in levels
    )
    objects = "".join(
        f'<object id="{level}">{f"<component objectid={str(level - 1)!r}/>" * 2}</object>' for level in levels
    )
    header = make_gltf(SQUARE, FACES.ravel(), indices=1)
    header["nodes"] = [*({"children": [level - 1] * 2} for level in levels), {"mesh": 0}]
    files = {
        "a.wrl": f"#VRML V2.0 utf8\nDEF N1 {VRML_SQUARE} {groups}",
        "a.3mf": make_3mf(objects, '<item objectid="49"/>'),
        "a.gltf": json.dumps(header),
    }
    for name, data in files.items():
        with pytest.raises(LimitError, match="max_points"):
            read_bytes(data, name)
