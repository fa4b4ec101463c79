"""LAS and LAZ scans, through laspy."""

import io
import re
import struct

import laspy
import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.assemble import build_cloud_from_columns, drop_points
from pointproof.shapes.formats.text import check_count
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import Shape

_POINTS_START_OFFSET, _RECORD_HEADER_BYTES = 96, 54
_MODEL_TYPE_KEY, _GEOGRAPHIC_MODEL = 1024, 2
# Flags and flight data would double the memory that a scan takes, and no classifier reads them.
_CHANNELS = (
    "intensity",
    "return_number",
    "number_of_returns",
    "classification",
    "red",
    "green",
    "blue",
    "nir",
)


def read_las(data: bytes, limits: Limits) -> Shape:
    if not data.startswith(b"LASF"):
        raise InputError("A LAS or LAZ file starts with `LASF`. Check the file's extension.")
    # laspy trusts the count of header records, and would read millions of empty ones.
    points_start, records = struct.unpack_from("<II", data, _POINTS_START_OFFSET)
    check_count(len(data), max(points_start, records * _RECORD_HEADER_BYTES), "bytes of header")
    with laspy.open(io.BytesIO(data), read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
        header, layout = reader.header, reader.header.point_format
        limits.check(max_points=header.point_count, max_shape_bytes=header.point_count * layout.size)
        if _is_geographic(header):
            raise InputError(
                "The coordinates are longitude and latitude in degrees, which distorts the shape. "
                "Project them to meters: `pdal translate in.las out.las reprojection "
                "--filters.reprojection.out_srs=EPSG:<code>`."
            )
        if header.are_points_compressed:
            _check_chunk_table(data, points_start)
        else:
            stored_count = max(len(data) - points_start, 0) // layout.size
            check_count(stored_count, header.point_count, "points")
        try:
            points = reader.read_points(header.point_count)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
                raise
            raise ValueError(error) from error
    extra = [dimension.name for dimension in layout.extra_dimensions if dimension.num_elements == 1]
    limits.check(max_columns=len(extra))
    names = [*"xyz", *(name for name in layout.standard_dimension_names if name in _CHANNELS), *extra]
    cloud = build_cloud_from_columns((name, np.asarray(points[name])) for name in names)
    return drop_points(cloud, np.asarray(points["withheld"]) != 0, "that the file marks as withheld")


def _is_geographic(header: laspy.LasHeader) -> bool:
    """By the WKT or GeoTIFF record or, without one, by a horizontal resolution that only degrees need."""
    for record in header.vlrs:
        if wkt := getattr(record, "string", "").strip():
            return bool(re.search(r"GEOG(CS|CRS)|CS\[ellipsoidal", wkt)) and "PROJ" not in wkt
        for key in getattr(record, "geo_keys", ()):
            if key.id == _MODEL_TYPE_KEY:
                return bool(key.value_offset == _GEOGRAPHIC_MODEL)
    bounds = np.abs([header.mins[:2], header.maxs[:2]]).max(axis=0)
    horizontal_extent, height = (header.maxs - header.mins)[:2].max(), header.maxs[2] - header.mins[2]
    has_degree_scale = header.scales[0] <= 1e-6 and header.scales[2] >= 100 * header.scales[0]
    return bool(has_degree_scale and (bounds <= (360, 90)).all() and height > 100 * horizontal_extent)


def _check_chunk_table(data: bytes, points_start: int) -> None:
    """lazrs allocates the declared count of chunks, and ends the process if it cannot."""
    (table_start,) = struct.unpack_from("<q", data, points_start)
    if table_start <= points_start:  # a writer that could not seek back puts it at the end
        (table_start,) = struct.unpack("<q", data[-8:])
    check_count(len(data), table_start + 8, "bytes")
    if table_start > points_start:
        check_count(len(data), struct.unpack_from("<I", data, table_start + 4)[0], "bytes or more")
