"""The binary side of glTF: containers, buffers, compressed views and accessors."""

import base64
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointproof.errors import InputError
from pointproof.shapes.formats.optional import import_optional
from pointproof.shapes.formats.text import check_count, open_text
from pointproof.shapes.limits import Limits

_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_JSON_OFFSET, _CHUNK_HEADER_BYTES = 20, 8
_MIN_CHARGED_BYTES = 1024  # so that `max_shape_bytes` also bounds the number of reads


class GltfFile:
    """A GLB or self-contained glTF file. The total that is decoded from it is held to `max_shape_bytes`."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self._limits, self._decoded_bytes, self._binary_chunk = limits, 0, memoryview(b"")
        self._buffers: dict[int, memoryview] = {}
        self._views: dict[int, memoryview] = {}
        if data.startswith(b"glTF"):
            check_count(len(data), int.from_bytes(data[8:12], "little"), "bytes")
            json_end = _JSON_OFFSET + int.from_bytes(data[12:16], "little")
            self._binary_chunk = memoryview(data)[json_end + _CHUNK_HEADER_BYTES :]
            data = data[_JSON_OFFSET:json_end]
        self.header: dict[str, Any] = json.load(open_text(data))
        if not str(self.header.get("asset", {}).get("version", "2")).startswith("2"):
            raise InputError(
                "The file is glTF 1.0. Convert it to 2.0: `gltf-pipeline -i in.gltf -o out.glb`."
            )

    def charge_bytes(self, byte_count: int) -> None:
        """Add `byte_count` to the decoded total, before that memory is allocated."""
        self._decoded_bytes += max(byte_count, _MIN_CHARGED_BYTES)
        self._limits.check(max_shape_bytes=self._decoded_bytes)

    def read_accessor(self, index: int) -> NDArray[Any]:
        """(count, components), with sparse values applied and normalized integers scaled to [-1, 1]."""
        accessor = self.header["accessors"][index]
        dtype = np.dtype(_COMPONENT_TYPES[accessor["componentType"]])
        shape = accessor["count"], _COMPONENT_COUNTS[accessor["type"]]
        self.charge_bytes(shape[0] * shape[1] * 4)
        values = (
            self._read_array(accessor, shape, dtype) if "bufferView" in accessor else np.zeros(shape, dtype)
        )
        if sparse := accessor.get("sparse"):
            self.charge_bytes(sparse["count"] * shape[1] * 4)
            index_type = np.dtype(_COMPONENT_TYPES[sparse["indices"]["componentType"]])
            indices = self._read_array(sparse["indices"], (sparse["count"], 1), index_type)[:, 0]
            values = values.copy()
            values[indices] = self._read_array(sparse["values"], (sparse["count"], shape[1]), dtype)
        return self.normalize(values, index)

    def normalize(self, values: NDArray[Any], accessor_index: int) -> NDArray[Any]:
        accessor = self.header["accessors"][accessor_index]
        if not accessor.get("normalized"):
            return values
        return np.asarray(np.maximum(values / np.iinfo(_COMPONENT_TYPES[accessor["componentType"]]).max, -1))

    def read_view(self, index: int) -> memoryview:
        if index not in self._views:
            view = self.header["bufferViews"][index]
            codec = next(filter(None, map(view.get("extensions", {}).get, _MESHOPT_EXTENSIONS)), None)
            self._views[index] = self._decode_meshopt(codec) if codec else self._slice_buffer(view)
        return self._views[index]

    def _read_array(
        self, source: dict[str, Any], shape: tuple[int, int], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        view = self.read_view(source["bufferView"])
        row_bytes, offset = shape[1] * dtype.itemsize, source.get("byteOffset", 0)
        stride = self.header["bufferViews"][source["bufferView"]].get("byteStride") or row_bytes
        if min(shape[0], offset) < 0 or stride < row_bytes:
            raise ValueError("an accessor has a negative count or offset, or overlapping elements")
        check_count(len(view), offset + (shape[0] - 1) * stride + row_bytes, "bytes of a buffer view")
        return np.ndarray(shape, dtype, view, offset, (stride, dtype.itemsize))

    def _decode_meshopt(self, codec: dict[str, Any]) -> memoryview:
        meshopt = import_optional("meshopt", "meshopt compression")
        count, stride = codec["count"], codec["byteStride"]
        self.charge_bytes(count * stride)
        data, filter_name = bytes(self._slice_buffer(codec)), codec.get("filter", "NONE")
        decoded = meshopt.decode_gltf_buffer(
            data, count, stride, codec["mode"], None if filter_name == "NONE" else filter_name
        )
        return memoryview(decoded.tobytes())

    def _slice_buffer(self, view: dict[str, Any]) -> memoryview:
        index, offset = view["buffer"], view.get("byteOffset", 0)
        if index not in self._buffers:
            uri = self.header["buffers"][index].get("uri")
            if uri is not None and not uri.startswith("data:"):
                raise InputError(
                    "The geometry is in another file, which is never opened. "
                    "Export one whole GLB, or convert it: `gltfpack -i in.gltf -o out.glb -noq`."
                )
            self._buffers[index] = (
                memoryview(base64.b64decode(uri.partition(",")[2])) if uri else self._binary_chunk
            )
        check_count(len(self._buffers[index]), offset + view["byteLength"], "bytes of a buffer")
        return self._buffers[index][offset : offset + view["byteLength"]]
