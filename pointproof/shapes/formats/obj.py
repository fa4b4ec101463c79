"""Wavefront OBJ geometry. Materials and textures are never looked up."""

from array import array
from collections.abc import Iterator

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_colors, add_polygons, build_cloud_from_table
from pointproof.shapes.formats.text import LineReader, make_width_error
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape

_LINES_BETWEEN_CHECKS = 2**16


def read_obj(data: bytes, limits: Limits) -> Shape:
    positions, normals, corners, sizes = array("d"), array("d"), array("q"), array("q")
    colors = array("d")
    with LineReader(data) as lines:
        for keyword, *words in _iterate_statements(lines):
            keyword = keyword.lower()
            if keyword in ("v", "vn", "f") and len(words) < 3 and (keyword, len(words)) != ("f", 2):
                raise make_width_error(len(words), 3)
            if keyword == "v":
                positions.extend(map(float, words[:3]))
                if len(words) in (6, 7):
                    colors.extend(map(float, words[3:6]))
            elif keyword == "vn" and not sizes:
                normals.extend(map(float, words[:3]))
            elif keyword == "f":
                vertex_count = len(positions) // 3
                for word in words:
                    index = int(word.partition("/")[0])
                    corners.append(index - 1 if index >= 0 else vertex_count + index)
                sizes.append(len(words))
            elif keyword == "surf":
                raise InputError("The file holds free-form surfaces (NURBS). Export them as polygons.")
            if lines.line_number % _LINES_BETWEEN_CHECKS == 0:
                limits.check(max_points=len(positions) // 3, max_triangles=len(sizes))
    if not positions:
        raise InputError("There are no points: no line starts with `v`. Check that this is an OBJ file.")
    table = np.frombuffer(positions).reshape(-1, 3)
    # Only in a cloud do normals correspond to vertices by index.
    if not sizes and len(normals) == len(positions):
        table = np.hstack([table, np.frombuffer(normals).reshape(-1, 3)])
    cloud = build_cloud_from_table(table, NORMAL_CHANNELS)
    if len(colors) == len(positions):
        rgb = np.frombuffer(colors).reshape(-1, 3)
        cloud = add_colors(cloud, rgb, 255 if rgb.max() > 1 else 1)
    return add_polygons(cloud, corners, sizes, limits)


def _iterate_statements(lines: LineReader) -> Iterator[list[str]]:
    rows = lines.split_lines()
    for words in rows:
        while words and words[-1].endswith("\\") and words[0] in ("v", "vn", "f"):
            words[-1:] = words[-1][:-1].split() + next(rows, [])
        yield words
