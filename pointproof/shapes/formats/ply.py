"""PLY meshes and clouds: text or binary, with faces of any size and properties of any name."""

import re
import struct
from array import array
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_polygons, build_cloud_from_columns, check_recorded_axes
from pointproof.shapes.formats.splats import decode_splat_centers
from pointproof.shapes.formats.text import LineReader, check_count, make_width_error, parse_count
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import Shape

UP_COMMENT = "pointproof_up"
EXACT_PREFIX = "pointproof_exact_"
"""A property with this prefix holds the values that the uchar color of that name approximates."""

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_STRUCT_CODES = {
    **dict(char="b", uchar="B", short="h", ushort="H", int="i", uint="I", float="f", double="d"),  # noqa: C408
    **{np.dtype(code).name: code for code in "bBhHiIqQefd"},
}
_CORNER_LISTS = ("vertex_indices", "vertex_index")

# Each property's values end to end, and for a list property the length of each list.
_Values = tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]]]


@dataclass
class _Element:
    name: str
    count: int
    codes: dict[str, str] = field(default_factory=dict)
    length_codes: dict[str, str] = field(default_factory=dict)


def read_ply(data: bytes, limits: Limits) -> Shape:
    with LineReader(data, comment="") as lines:
        order, elements, up = _read_header(lines, limits)
        if not order:
            body = {element.name: _read_text(lines, element) for element in elements}
            lines.check_end()
    if order:
        body = _read_binary(data, elements, order)
    shape = _build_shape(body, limits)
    return replace(shape, up=up, up_source="recorded") if up else shape


def _build_shape(body: dict[str, _Values], limits: Limits) -> Shape:
    if "vertex" not in body:
        raise InputError("There are no points: the header declares no vertices. Export the shape again.")
    values, lengths = body["vertex"]
    if "packed_position" in values and "chunk" in body:
        return decode_splat_centers(values["packed_position"], body["chunk"][0])
    cloud = build_cloud_from_columns(
        (unquote(name), values.get(EXACT_PREFIX + name, column))
        for name, column in values.items()
        if name not in lengths and not name.startswith(EXACT_PREFIX)
    )
    if "face" not in body:
        return cloud
    values, lengths = body["face"]
    for name in _CORNER_LISTS:
        if name in lengths:
            return add_polygons(cloud, values[name], lengths[name], limits)
    raise InputError("The faces have no list called `vertex_indices`. Export the mesh again.")


def _read_header(lines: LineReader, limits: Limits) -> tuple[str, list[_Element], str | None]:
    """The byte order (empty for text), the elements that have rows, and any recorded axes."""
    if next(iter(lines), "").strip().lower() != "ply":
        raise InputError("A PLY file starts with the line `ply`. Check the file's extension.")
    order, elements, up = "", list[_Element](), None
    for line in lines:
        match line.lower().split():
            case ["format", encoding, *_]:
                order = _BYTE_ORDERS[encoding]
            case ["comment", keyword, axes] if keyword == UP_COMMENT:
                up = check_recorded_axes(axes)
            case ["element", "tristrips", _]:
                raise InputError("The mesh is made of triangle strips. Export it with plain faces.")
            case ["element", name, count]:
                elements.append(_Element(name, parse_count(count)))
                limits.check(**{"max_triangles" if name == "face" else "max_points": int(count)})
            case ["property", *types, name] if name not in elements[-1].codes:
                elements[-1].codes[name] = _STRUCT_CODES[types[-1]]
                if types[0] == "list":
                    elements[-1].length_codes[name] = _STRUCT_CODES[types[1]]
                limits.check(max_columns=len(elements[-1].codes))
            case ["element" | "property", *_]:
                raise ValueError("it is incomplete or repeats a name")
            case ["end_header"]:
                return order, [element for element in elements if element.count and element.codes], up
    raise InputError("The file is truncated: the header has no `end_header`. Copy or export it again.")


def _read_text(lines: LineReader, element: _Element) -> _Values:
    unit = f"{element.name} rows"
    if not element.length_codes:
        # librealsense writes a vertex's color on a line of its own.
        table = lines.read_table(
            element.count, len(element.codes), unit, allow_wrapping="red" in element.codes
        )
        return dict(zip(element.codes, table.T, strict=True)), {}
    values = {name: array("d") for name in element.codes}
    lengths = {name: array("q") for name in element.length_codes}
    for words in lines.split_lines(element.count):
        start = 0
        for name, column in values.items():
            length = 1
            if name in lengths:
                length = parse_count(words[start])
                lengths[name].append(length)
                start += 1
            column.extend(map(float, words[start : start + length]))
            start += length
        if start != len(words):
            raise make_width_error(len(words), start)
    check_count(min(map(len, lengths.values())), element.count, unit)
    return _convert_to_arrays(values), _convert_to_arrays(lengths)


def _read_binary(data: bytes, elements: list[_Element], order: str) -> dict[str, _Values]:
    header_end = re.search(rb"(?im)^end_header[ \t]*\r?\n", data)
    offset = header_end.end() if header_end else len(data)
    body = {}
    for element in elements:
        uniform = _read_uniform(data, offset, element, order)
        body[element.name], offset = uniform or _read_rows(data, offset, element, order, element.count)
    if data[offset:].strip(b"\0\r\n "):
        raise InputError("The file holds more data than its header declares. Export it again.")
    return body


def _read_uniform(data: bytes, offset: int, element: _Element, order: str) -> tuple[_Values, int] | None:
    """All rows at once, unless some list differs in length from the first row's."""
    (_, first), first_end = _read_rows(data, offset, element, order, 1)
    available_rows = (len(data) - offset) // (first_end - offset)
    if not element.length_codes:
        check_count(available_rows, element.count, f"{element.name} rows")
    if available_rows < element.count:
        return None
    layout: list[tuple[str, str, tuple[int, ...]]] = []
    for name, code in element.codes.items():
        if name in first:
            layout.append((f"{name} length", order + element.length_codes[name], ()))
        layout.append((name, order + code, tuple(first.get(name, ()))))
    rows = np.frombuffer(data, np.dtype(layout), element.count, offset)
    lengths = {name: rows[f"{name} length"] for name in first}
    if any((lengths[name] != first[name]).any() for name in first):
        return None
    return ({name: rows[name].reshape(-1) for name in element.codes}, lengths), offset + rows.nbytes


def _read_rows(data: bytes, offset: int, element: _Element, order: str, count: int) -> tuple[_Values, int]:
    values = {name: bytearray() for name in element.codes}
    lengths = {name: array("q") for name in element.length_codes}
    prefixes = {name: struct.Struct(order + code) for name, code in element.length_codes.items()}
    widths = {name: struct.calcsize(order + code) for name, code in element.codes.items()}
    for row in range(count):
        for name, width in widths.items():
            if prefix := prefixes.get(name):
                start, offset = offset, offset + prefix.size
                length = max(prefix.unpack_from(data, start)[0], 0) if offset <= len(data) else 0
                lengths[name].append(length)
                width *= length
            values[name] += data[offset : offset + width]
            offset += width
        if offset > len(data):
            check_count(row, element.count, f"{element.name} rows")
    columns = {name: np.frombuffer(values[name], order + code) for name, code in element.codes.items()}
    return (columns, _convert_to_arrays(lengths)), offset


def _convert_to_arrays(columns: "dict[str, array[Any]]") -> dict[str, NDArray[Any]]:
    return {name: np.asarray(column) for name, column in columns.items()}
