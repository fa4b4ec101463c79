"""VRML 2.0 face sets and point sets, flattened to one shape. Inlined files are never opened."""

import gzip
import io
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_colors, add_polygons, build_cloud_from_table
from pointproof.shapes.formats.text import open_text
from pointproof.shapes.limits import Limits
from pointproof.shapes.scene import SceneNode
from pointproof.shapes.shape import Floats, Shape

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|#.*')
# A whole run of numbers is one token, which NumPy then parses.
_TOKEN = re.compile(r"(?P<numbers>[-+.\d][-+.\deE\s]*(?<![\s][eE]))|[{}\[\]]|[^\s{}\[\]]+")
_GROUP_FIELDS = ("children", "geometry")
_UNSUPPORTED = ("Box", "Sphere", "Cone", "Cylinder", "Extrusion", "ElevationGrid", "Inline", "PROTO")
_CONVERSION = "Import it in MeshLab or Blender, and export PLY."


@dataclass(eq=False)
class _VrmlNode:
    """Each field holds a list of nodes, runs of numbers (as text) and booleans."""

    kind: str
    fields: dict[str, list[Any]] = field(default_factory=dict)

    def get_numbers(self, name: str, default: tuple[float, ...] = ()) -> Floats:
        text = " ".join(self.fields.get(name, []))
        return np.fromstring(text, sep=" ") if text else np.array(default, dtype=np.float64)

    def get_vectors(self, name: str, child_field: str) -> Floats:
        """(N, 3) values of `child_field` in the node that field `name` holds."""
        children = self.fields.get(name) or [_VrmlNode("")]
        return np.asarray(children[0].get_numbers(child_field).reshape(-1, 3))


def read_vrml(data: bytes, limits: Limits) -> Shape:
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.max_shape_bytes + 1)
        limits.check(max_shape_bytes=len(data))
    text = open_text(data).read().lstrip()
    if not re.match(r"#VRML\s+V2", text, re.IGNORECASE):
        raise InputError(f"The file does not start with `#VRML V2.0`. {_CONVERSION}")
    root = _parse_nodes(_STRING_OR_COMMENT.sub(" ", text).replace(",", " "), limits)
    decoded_count = 0

    @cache
    def build_node(node: _VrmlNode) -> SceneNode:
        nonlocal decoded_count
        if node.kind in ("IndexedFaceSet", "PointSet"):
            shape = _read_geometry(node, limits)
            decoded_count += len(shape.vertices)
            limits.check(max_points=decoded_count)
            return SceneNode([shape])
        children = [child for name in _GROUP_FIELDS for child in node.fields.get(name, [])]
        children += node.fields.get("level", [])[:1]
        if (choice := int(node.get_numbers("whichChoice", (-1,))[0])) >= 0:
            children += node.fields.get("choice", [])[choice : choice + 1]
        return SceneNode(
            map(build_node, children), _build_matrix(node) if node.kind == "Transform" else np.eye(4)
        )

    return build_node(root).flatten(limits)


def _parse_nodes(text: str, limits: Limits) -> _VrmlNode:
    """Parse text without comments, strings and commas into a group of its top-level nodes."""
    root, definitions = _VrmlNode("Group"), dict[str, _VrmlNode]()
    node, values = root, root.fields.setdefault("children", [])
    stack: list[tuple[_VrmlNode, list[Any]]] = []
    words, node_count = list[str](), 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in _UNSUPPORTED and words[-1:] not in (["DEF"], ["USE"]):
            raise InputError(f"The scene has a {token} node, which is not read. {_CONVERSION}")
        if words[-1:] == ["USE"]:
            words.pop()
            value: object = definitions[token]
        elif token == "{":
            value = child = _VrmlNode(words.pop())
            if words[-2:-1] == ["DEF"]:
                definitions[words[-1]] = child
                del words[-2:]
        elif match["numbers"] or token in ("TRUE", "FALSE", "[", "]", "}"):
            value = None if token in ("[", "]", "}") else token
        else:
            words.append(token)
            continue
        # The last word before a value is its field's name. Earlier ones are fields without a value.
        if words and stack:
            values = node.fields.setdefault(words[-1], [])
        words.clear()
        if value is not None:
            values.append(value)
        if token == "{":
            stack.append((node, values))
            node, values, node_count = child, [], node_count + 1
            limits.check(max_dataset_entries=node_count)
        elif token == "}":
            node, values = stack.pop()
    if stack:
        raise InputError(f"The file is truncated: a {node.kind} node is not closed. Copy or export it again.")
    return root


def _read_geometry(node: _VrmlNode, limits: Limits) -> Shape:
    cloud, colors = (
        build_cloud_from_table(node.get_vectors("coord", "point")),
        node.get_vectors("color", "color"),
    )
    indices = node.get_numbers("coordIndex").astype(np.int64)
    color_indices = node.get_numbers("colorIndex")
    is_per_vertex = node.fields.get("colorPerVertex") != ["FALSE"] and (
        not len(color_indices) or np.array_equal(color_indices, indices)
    )
    if is_per_vertex and len(colors) == len(cloud.vertices):
        cloud = add_colors(cloud, colors, 1)
    if node.fields.get("ccw") == ["FALSE"]:
        indices = indices[::-1]
    sizes = np.diff(np.flatnonzero(np.r_[-1, indices, -1] == -1)) - 1
    return add_polygons(cloud, indices[indices != -1], sizes[sizes > 0], limits)


def _build_matrix(node: _VrmlNode) -> Floats:
    def build_rotation(name: str) -> Floats:
        axis, angle = np.split(node.get_numbers(name, (0, 0, 1, 0)), [3])
        return np.asarray(Rotation.from_rotvec(angle * axis / (np.linalg.norm(axis) or 1)).as_matrix())

    center, orientation = node.get_numbers("center", (0, 0, 0)), build_rotation("scaleOrientation")
    scale = orientation @ np.diag(node.get_numbers("scale", (1, 1, 1))) @ orientation.T
    matrix = np.eye(4)
    matrix[:3, :3] = build_rotation("rotation") @ scale
    matrix[:3, 3] = node.get_numbers("translation", (0, 0, 0)) + center - matrix[:3, :3] @ center
    return matrix
