"""OFF meshes, with ModelNet's headers that lack a line break (`OFF490 518 0`)."""

import re
from array import array

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.assemble import add_colors, add_polygons, build_cloud_from_table
from pointproof.shapes.formats.text import LineReader, check_count, make_width_error, parse_count
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape

_KEYWORD = re.compile(r"\s*(?P<texture>ST)?(?P<flags>C?N?C?)OFF(?P<counts>[\d\s]*)", re.IGNORECASE)


def read_off(data: bytes, limits: Limits) -> Shape:
    with LineReader(data) as lines:
        keyword = _KEYWORD.fullmatch(next(iter(lines), ""))
        if not keyword:
            raise InputError(
                "An OFF file starts with the line `OFF`. Check the extension, or export as text."
            )
        counts = keyword["counts"].split() or next(lines.split_lines(), [])
        vertex_count, face_count = parse_count(counts[0]), parse_count(counts[1])
        limits.check(max_points=vertex_count, max_triangles=face_count)

        flags = keyword["flags"].upper()
        extra_names = NORMAL_CHANNELS if "N" in flags else ()
        width, values, colors = 3 + len(extra_names), array("d"), array("d")
        min_colored_width = width + (5 if keyword["texture"] else 3)
        for words in lines.split_lines(vertex_count):
            if len(words) < width:
                raise make_width_error(len(words), width)
            values.extend(map(float, words[:width]))
            if "C" in flags and len(words) >= min_colored_width:
                colors.extend(map(float, words[width : width + 3]))
        check_count(len(values) // width, vertex_count, "vertices")
        corners, sizes = array("q"), array("q")
        for words in lines.split_lines(face_count):
            size = parse_count(words[0])
            if len(words) <= size:
                raise make_width_error(len(words), size + 1)
            sizes.append(size)
            corners.extend(map(int, words[1 : size + 1]))
        check_count(len(sizes), face_count, "faces")
        lines.check_end()
    cloud = build_cloud_from_table(np.frombuffer(values).reshape(-1, width), extra_names)
    if colors and len(colors) == 3 * vertex_count:
        rgb = np.frombuffer(colors).reshape(-1, 3)
        cloud = add_colors(cloud, rgb, 255 if rgb.max() > 1 else 1)
    return add_polygons(cloud, corners, sizes, limits)
