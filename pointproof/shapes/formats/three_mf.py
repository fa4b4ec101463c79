"""3MF packages, flattened to one mesh.

trimesh is not used, because it expands nested components before any limit can be checked.
"""

import io
import zipfile
from array import array
from dataclasses import dataclass, field
from functools import cache
from xml.parsers import expat

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_triangles, build_cloud_from_table
from pointproof.shapes.formats.stored_arrays import open_zip_entry
from pointproof.shapes.limits import Limits
from pointproof.shapes.scene import SceneNode
from pointproof.shapes.shape import Floats, Shape

_ObjectKey = tuple[str, str]
"""The path of a model part in the package, and an object's id in that part."""
_CHUNK_BYTES = 2**20


@dataclass
class _Object:
    coordinates: "array[float]" = field(default_factory=lambda: array("d"))
    corners: "array[int]" = field(default_factory=lambda: array("q"))
    components: list[tuple[_ObjectKey, Floats]] = field(default_factory=list)


class _ModelParser:
    """Collects the objects of all model parts. `build` has the items that the package prints."""

    def __init__(self, limits: Limits) -> None:
        self.objects: dict[_ObjectKey, _Object] = {}
        self.build = self._current = _Object()
        self._limits, self._part_name, self._point_count, self._triangle_count = limits, "", 0, 0

    def parse_part(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._part_name = info.filename.lower()
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.StartDoctypeDeclHandler = self._start_element, _refuse_doctype
        with open_zip_entry(archive, info) as file:
            while chunk := file.read(_CHUNK_BYTES):
                parser.Parse(chunk)
                self._limits.check(
                    max_points=self._point_count,
                    max_triangles=self._triangle_count,
                    max_dataset_entries=len(self.objects) + len(self._current.components),
                )
        parser.Parse(b"", True)

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        if "/core/" not in name and " " in name:  # the slice extension also has `vertex` elements
            return
        match name.rpartition(" ")[2]:
            case "vertex":
                self._current.coordinates.extend([float(attributes[axis]) for axis in "xyz"])
                self._point_count += 1
            case "triangle":
                self._current.corners.extend([int(attributes[key]) for key in ("v1", "v2", "v3")])
                self._triangle_count += 1
            case "object":
                self._current = self.objects[self._part_name, attributes["id"]] = _Object()
            case "build":
                self._current = self.build
            case "component" | "item":
                paths = (
                    value.lstrip("/").lower() for key, value in attributes.items() if key.endswith(" path")
                )
                matrix = np.eye(4)
                if transform := attributes.get("transform"):
                    matrix[:3] = np.array(transform.split(), dtype=np.float64).reshape(4, 3).T
                self._current.components.append(
                    ((next(paths, self._part_name), attributes["objectid"]), matrix)
                )


def read_3mf(data: bytes, limits: Limits) -> Shape:
    parser = _ModelParser(limits)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [info for info in archive.infolist() if info.filename.lower().endswith(".model")]
        limits.check(max_shape_bytes=sum(info.file_size for info in parts))
        for info in parts:
            parser.parse_part(archive, info)

    @cache
    def build_node(key: _ObjectKey | None) -> SceneNode:
        source = parser.objects[key] if key else parser.build
        children = [SceneNode([build_node(child)], matrix) for child, matrix in source.components]
        if not source.coordinates:
            return SceneNode(children)
        cloud = build_cloud_from_table(np.frombuffer(source.coordinates).reshape(-1, 3))
        return SceneNode([add_triangles(cloud, source.corners, limits), *children])

    return build_node(None).flatten(limits)


def _refuse_doctype(*_: object) -> None:
    raise InputError("The model has a DOCTYPE, which 3MF forbids. Export it again.")
