"""glTF 2.0 scenes, flattened to one shape.

trimesh is not used, because it silently ignores normalized integers, morph weights and sparse accessors.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_colors, add_triangles, build_cloud_from_table
from pointproof.shapes.formats.draco import decode_draco
from pointproof.shapes.formats.gltf_buffers import GltfFile
from pointproof.shapes.limits import Limits
from pointproof.shapes.scene import SceneNode
from pointproof.shapes.shape import Floats, Shape

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6


def read_gltf(data: bytes, limits: Limits) -> Shape:
    file = GltfFile(data, limits)
    nodes, meshes = file.header.get("nodes", []), file.header.get("meshes", [])
    if "EXT_mesh_gpu_instancing" in file.header.get("extensionsUsed", []):
        raise InputError("The scene uses EXT_mesh_gpu_instancing. Export it without GPU instances.")

    @cache
    def build_mesh(index: int, weights: tuple[float, ...]) -> SceneNode:
        shapes = (
            _read_primitive(file, primitive, weights, limits) for primitive in meshes[index]["primitives"]
        )
        return SceneNode(filter(None, shapes))

    @cache
    def build_node(index: int) -> SceneNode:
        node = nodes[index]
        children = [build_node(child) for child in node.get("children", [])]
        if "mesh" in node:
            weights = node.get("weights", meshes[node["mesh"]].get("weights", ()))
            children.insert(0, build_mesh(node["mesh"], tuple(weights)))
        return SceneNode(children, _build_node_matrix(node))

    if scenes := file.header.get("scenes"):
        root_indices = scenes[file.header.get("scene", 0)].get("nodes", [])
    else:
        root_indices = sorted(
            set(range(len(nodes))).difference(*(node.get("children", []) for node in nodes))
        )
    return replace(SceneNode(map(build_node, root_indices)).flatten(limits), up="y")


def _build_node_matrix(node: dict[str, Any]) -> Floats:
    if "matrix" in node:
        return np.array(node["matrix"], dtype=np.float64).reshape(4, 4).T
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _read_primitive(
    file: GltfFile, primitive: dict[str, Any], weights: tuple[float, ...], limits: Limits
) -> Shape | None:
    """Return None for lines, and for a primitive without positions, which the specification says to skip."""
    mode, accessors = primitive.get("mode", _TRIANGLES), primitive.get("attributes", {})
    file.charge_bytes(0)
    if "POSITION" not in accessors or mode not in (_POINTS, _TRIANGLES, _STRIP, _FAN):
        return None
    limits.check(max_points=file.header["accessors"][accessors["POSITION"]]["count"])
    attributes, indices = _read_draco_primitive(file, primitive, limits)
    for name in accessors.keys() & {"POSITION", "COLOR_0"} - attributes.keys():
        attributes[name] = file.read_accessor(accessors[name])
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        for name in target.keys() & attributes.keys() if weight else ():
            attributes[name] = attributes[name] + weight * file.read_accessor(target[name]).astype(np.float64)

    cloud = build_cloud_from_table(attributes["POSITION"])
    if "COLOR_0" in attributes:
        cloud = add_colors(cloud, attributes["COLOR_0"], 1)
    if mode == _POINTS:
        return cloud
    if indices is None:
        has_indices = "indices" in primitive
        indices = file.read_accessor(primitive["indices"]) if has_indices else np.arange(len(cloud.vertices))
        indices = _assemble_triangles(indices.ravel(), mode)
    return add_triangles(cloud, indices, limits)


def _read_draco_primitive(
    file: GltfFile, primitive: dict[str, Any], limits: Limits
) -> tuple[dict[str, NDArray[Any]], NDArray[Any] | None]:
    """The attributes and (F, 3) triangles that `primitive` holds in Draco form, if any."""
    if not (extension := primitive.get("extensions", {}).get("KHR_draco_mesh_compression")):
        return {}, None
    decoded = decode_draco(bytes(file.read_view(extension["bufferView"])), limits)
    faces = getattr(decoded, "faces", None)
    file.charge_bytes(decoded.points.nbytes + (0 if faces is None else faces.nbytes))
    attributes = {
        name: file.normalize(
            decoded.get_attribute_by_unique_id(unique_id)["data"], primitive["attributes"][name]
        )
        for name, unique_id in extension["attributes"].items()
        if name in ("POSITION", "COLOR_0")
    }
    return attributes, faces


def _assemble_triangles(indices: NDArray[Any], mode: int) -> NDArray[Any]:
    """(F, 3) triangles from the indices of a triangle list, strip or fan."""
    if mode == _TRIANGLES:
        return indices.reshape(-1, 3)
    start = np.arange(len(indices) - 2)
    if mode == _FAN:
        return indices[np.stack([start + 1, start + 2, 0 * start], axis=1)]
    return indices[np.stack([start, start + 1 + start % 2, start + 2 - start % 2], axis=1)]
