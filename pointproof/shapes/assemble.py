"""The last stage of every reader: builds a Shape from columns and polygons, and validates it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pointproof.errors import InputError
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import COLOR_CHANNELS, Floats, Shape
from pointproof.shapes.triangles import compute_face_areas, triangulate

_ALIASES = {
    **{"easting": "x", "northing": "y", "elevation": "z"},
    **{"r": "red", "g": "green", "b": "blue", "i": "intensity"},
    **{f"normal{joint}{axis}": f"n{axis}" for axis in "xyz" for joint in ("", "_")},
}
_MIN_DEPTH_POINTS = 32
_MAX_COORDINATE = 1e60  # squared areas still fit a float64


def normalize_channel_name(raw_name: str) -> str:
    """One spelling for a column's name: `X (m)` is `x`, `Normal X` is `nx`."""
    name = re.sub(r"\W+", "_", re.sub(r"[(\[].*", "", raw_name).lower()).strip("_")
    name = name.removeprefix("scalar_")  # CloudCompare's prefix
    return _ALIASES.get(name, name)


def build_cloud_from_columns(columns: Iterable[tuple[str, NDArray[Any]]]) -> Shape:
    """A cloud from (name, (N,) values) pairs that include x, y and z."""
    values_by_name: dict[str, Floats] = {}
    for position, (raw_name, values) in enumerate(columns, start=1):
        name = normalize_channel_name(raw_name) or f"column{position}"
        if name in values_by_name and name in ("x", "y", "z"):
            raise InputError(f"Two columns give {name}. Remove or rename one of them.")
        values_by_name[f"column{position}" if name in values_by_name else name] = np.array(
            values, dtype=np.float64
        )
    if not values_by_name.keys() >= set("xyz"):
        raise InputError(
            f"The points have {', '.join(values_by_name) or 'no values'}, but need x, y and z. "
            "Give three columns, with those names if they have names."
        )
    return Shape(np.stack([values_by_name.pop(axis) for axis in "xyz"], axis=1), channels=values_by_name)


def build_cloud_from_table(table: NDArray[Any], extra_names: Iterable[str] = ()) -> Shape:
    """A cloud from (N, 3 + C) rows. Columns past `extra_names` are called `column4` and so on."""
    names = [*"xyz", *extra_names] + [""] * table.shape[1]
    return build_cloud_from_columns(zip(names, table.T, strict=False))


def add_polygons(cloud: Shape, corners: ArrayLike, sizes: ArrayLike, limits: Limits) -> Shape:
    """Add faces: `corners` lists vertex indices, `sizes` (P,) how many belong to each polygon."""
    corners, sizes = np.asarray(corners, dtype=np.int64).ravel(), np.asarray(sizes, dtype=np.int64)
    if not len(sizes):
        return cloud
    limits.check(max_triangles=int(np.maximum(sizes - 2, 0).sum()))
    invalid_indices = np.flatnonzero((corners < 0) | (corners >= len(cloud.vertices)))
    if len(invalid_indices):
        face = np.searchsorted(np.cumsum(sizes), invalid_indices[0], side="right") + 1
        raise InputError(
            f"Face {face:,} has a vertex index out of range: there are {len(cloud.vertices):,} vertices. "
            "Export the mesh again."
        )
    return replace(cloud, faces=triangulate(cloud.vertices, corners, sizes))


def add_triangles(cloud: Shape, corners: ArrayLike, limits: Limits) -> Shape:
    """Add faces from three vertex indices each."""
    return add_polygons(cloud, corners, np.full(np.size(corners) // 3, 3), limits)


def add_colors(cloud: Shape, colors: NDArray[Any], maximum: float) -> Shape:
    """Add (V, 3 or 4) colors in [0, `maximum`] as `red`, `green` and `blue` in [0, 255], as PLY has them."""
    if len(colors) != len(cloud.vertices):
        raise ValueError(f"there are {len(colors):,} colors for {len(cloud.vertices):,} vertices")
    channels = dict(zip(COLOR_CHANNELS, colors[:, :3].T.astype(np.float64) * 255 / maximum, strict=True))
    return replace(cloud, channels={**cloud.channels, **channels})


def drop_points(cloud: Shape, drop_mask: NDArray[np.bool_], reason: str) -> Shape:
    """Remove the points in (V,) `drop_mask`, with a warning that counts them and ends in `reason`."""
    if not drop_mask.any():
        return cloud
    noun = "points" if cloud.faces is None else "vertices, and their faces,"
    warning = f"Dropped {drop_mask.sum():,} of {len(drop_mask):,} {noun} {reason}."
    return add_warning(_filter_vertices(cloud, ~drop_mask), warning)


def drop_invalid_depth_points(shape: Shape, *, keep_padding: bool) -> Shape:
    """Drop repeated points at the origin if it lies outside the other points' bounding box.

    Depth sensors write (0, 0, 0) for a pixel without a measurement. With `keep_padding`, zeros that
    only end the array are taken for padding that the model expects.
    """
    if shape.faces is not None or np.count_nonzero(shape.vertices[:, 2] == 0) < 2:
        return shape
    is_zero = np.asarray(~shape.vertices.any(axis=1))
    others = shape.vertices[~is_zero]
    if (
        is_zero.sum() < 2
        or len(others) < _MIN_DEPTH_POINTS
        or (keep_padding and is_zero[len(others) :].all())
    ):
        return shape
    if (others.min(axis=0) <= 0).all() and (others.max(axis=0) >= 0).all():
        return shape
    return drop_points(shape, is_zero, "at (0, 0, 0), which depth sensors write for invalid pixels")


def check_recorded_axes(up: str) -> str:
    if up not in ("y", "z") and sorted(axis.strip().removeprefix("-") for axis in up.split(",")) != [
        "x",
        "y",
        "z",
    ]:
        raise ValueError(f"the recorded axes {up[:20]!r} are not `z`, `y` or a signed order such as `x,z,-y`")
    return up


def add_warning(shape: Shape, warning: str) -> Shape:
    return replace(shape, warnings=(*shape.warnings, warning))


def validate_shape(shape: Shape, limits: Limits) -> Shape:
    """Drop non-finite and unused vertices. Raise InputError if no points, extent or area remain."""
    limits.check(max_points=len(shape.vertices))
    is_finite = np.asarray(np.isfinite(shape.vertices).all(axis=1))
    shape = remove_unused_vertices(drop_points(shape, ~is_finite, "with NaN or infinite coordinates"))
    if shape.faces is not None and not len(shape.faces):
        raise InputError("The mesh has no area: no face has three finite corners. Export it again.")
    if not len(shape.vertices):
        raise InputError("There are no points with finite coordinates. Export the shape again.")
    if np.abs(shape.vertices).max() > _MAX_COORDINATE:
        raise InputError("Some coordinates are too large to be real. Remove them, or write them as NaN.")
    if np.ptp(shape.vertices, axis=0).max() < 1 / _MAX_COORDINATE:
        raise InputError("The shape has no extent: its points all coincide. Export it with more digits.")
    if shape.faces is not None:
        compute_face_areas(shape.vertices, shape.faces)
    non_finite_channels = [name for name, values in shape.channels.items() if not np.isfinite(values).all()]
    return (
        add_warning(shape, f"Some values of {', '.join(non_finite_channels)} are missing.")
        if non_finite_channels
        else shape
    )


def remove_unused_vertices(shape: Shape) -> Shape:
    if shape.faces is None:
        return shape
    return _filter_vertices(shape, np.bincount(shape.faces.ravel(), minlength=len(shape.vertices)) > 0)


def _filter_vertices(shape: Shape, keep_mask: NDArray[np.bool_]) -> Shape:
    """The vertices marked in (V,) `keep_mask`, and the faces that use no others."""
    if keep_mask.all():
        return shape
    faces = shape.faces
    return replace(
        shape,
        vertices=shape.vertices[keep_mask],
        faces=None if faces is None else (np.cumsum(keep_mask) - 1)[faces[keep_mask[faces].all(axis=1)]],
        channels={name: values[keep_mask] for name, values in shape.channels.items()},
    )
