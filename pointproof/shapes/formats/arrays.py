"""One shape or one sequence from NPY, NPZ or HDF5 arrays."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointproof.errors import InputError
from pointproof.shapes.assemble import (
    add_polygons,
    add_warning,
    build_cloud_from_columns,
    build_cloud_from_table,
    check_recorded_axes,
    drop_invalid_depth_points,
    validate_shape,
)
from pointproof.shapes.formats.stored_arrays import StoredArray, open_hdf5, open_npy, open_npz
from pointproof.shapes.frames import build_sequence
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import COLOR_CHANNELS, MODELNET_UP, NORMAL_CHANNELS, Shape, UpSource

Arrays = Mapping[str, StoredArray]

_POINT_NAMES = ("points", "vertices", "xyz", "pos", "data", "pcloud_points", "frames", "sequence")
_SEQUENCE_NAMES = ("frames", "sequence")
_FACE_NAMES = ("faces", "triangles")
_VECTOR_CHANNELS = {
    "normals": NORMAL_CHANNELS,
    "normal": NORMAL_CHANNELS,
    "colors": COLOR_CHANNELS,
    "rgb": COLOR_CHANNELS,
}
_MAX_PLAUSIBLE_COLUMNS = 16
_INSPECTED_CLOUD_COUNT = 8


def read_npy(data: bytes, limits: Limits) -> Shape:
    return _read_arrays({"points": open_npy(lambda: io.BytesIO(data), limits)}, limits)


def read_npz(data: bytes, limits: Limits) -> Shape:
    with open_npz(io.BytesIO(data), limits) as arrays:
        return _read_arrays(arrays, limits)


def read_hdf5(data: bytes, limits: Limits) -> Shape:
    with open_hdf5(io.BytesIO(data), limits) as arrays:
        if not has_pointnet_layout(arrays):
            return _read_arrays(arrays, limits)
        cloud_count = arrays["data"].shape[0]
        shape = _read_arrays(arrays, limits, merge=True)
        up, up_source = infer_pointnet_axes(arrays, limits)
        shape = replace(shape, up=up, up_source=up_source)
    warning = f"The file holds {cloud_count:,} clouds, read here as one. Upload it as a data set."
    return add_warning(shape, warning) if cloud_count > 1 else shape


def has_pointnet_layout(arrays: Arrays) -> bool:
    """Whether the arrays of an HDF5 file are laid out as in `modelnet40_ply_hdf5_2048`."""
    return "label" in arrays and "data" in arrays and len(arrays["data"].shape) == 3


def infer_pointnet_axes(arrays: Arrays, limits: Limits) -> tuple[str, UpSource]:
    """ModelNet's axes if the first clouds of `data` are on the unit sphere, as its clouds are.

    Other files in this layout, such as ScanObjectNN's, are usually y up, but may be anyone's.
    """
    clouds = islice(arrays["data"].iterate_rows(limits), _INSPECTED_CLOUD_COUNT)
    radii = np.array([np.linalg.norm(cloud[:, :3], axis=1).max(initial=0) for cloud in clouds])
    is_modelnet = "mask" not in arrays and np.allclose(radii, 1, atol=0.01)
    return (MODELNET_UP, "format") if is_modelnet else ("y", "guess")


def find_array_name(arrays: Arrays, names: Iterable[str]) -> str | None:
    return next((name for name in names if name in arrays), None)


def find_points_name(arrays: Arrays) -> str:
    name = next(iter(arrays)) if len(arrays) == 1 else find_array_name(arrays, _POINT_NAMES)
    if name is None:
        raise InputError(f"No array is called `points`; found {list(arrays)}. Save the points by that name.")
    return name


def find_per_point_names(arrays: Arrays, per_point: tuple[int, ...]) -> list[str]:
    """The arrays that give a number, a normal or a color for each of `per_point` points."""
    return [
        name
        for name, array in arrays.items()
        if array.dtype.kind in "biuf"
        and array.shape in ([(*per_point, 3)] if name in _VECTOR_CHANNELS else [per_point, (*per_point, 1)])
    ]


def build_cloud_from_arrays(
    points: NDArray[Any], extras: Mapping[str, NDArray[Any]], limits: Limits
) -> Shape:
    """A cloud from (N, 3 + C) or (3, N) numbers, or (N,) records, and (N,) or (N, 3) extras."""
    if points.dtype.names:
        limits.check(max_points=points.size, max_columns=len(points.dtype.names))
        numeric_names = [name for name in points.dtype.names if points.dtype[name].kind in "biuf"]
        cloud = build_cloud_from_columns((name, points[name].ravel()) for name in numeric_names)
    elif points.ndim != 2 or points.dtype.kind not in "iuf":
        raise InputError(
            f"The points are {points.dtype} of shape {points.shape}, and must be numbers of shape (N, 3). "
            "Reshape them, or upload several clouds as a data set."
        )
    else:
        is_transposed = len(points) in (3, 4, 6) and points.shape[1] > _MAX_PLAUSIBLE_COLUMNS
        table = points.T if is_transposed else points
        limits.check(max_points=len(table), max_columns=table.shape[1])
        cloud = build_cloud_from_table(table)
        if is_transposed:
            cloud = add_warning(cloud, f"The array of shape {points.shape} was read as one point a column.")
    columns = [*zip("xyz", cloud.vertices.T, strict=True), *cloud.channels.items()]
    for name, values in extras.items():
        names = _VECTOR_CHANNELS.get(name, (name,))
        if values.size == len(cloud.vertices) * len(names):
            columns += zip(names, values.reshape(-1, len(names)).T, strict=True)
    return replace(build_cloud_from_columns(columns), warnings=cloud.warnings) if extras else cloud


def _read_arrays(arrays: Arrays, limits: Limits, *, merge: bool = False) -> Shape:
    limits.check(max_shape_bytes=sum(array.nbytes for array in arrays.values()))
    if arrays.keys() >= set("xyz"):
        names = find_per_point_names(arrays, arrays["x"].shape)
        return build_cloud_from_columns(
            (name, arrays[name].read(limits).ravel()) for name in names if name not in _VECTOR_CHANNELS
        )
    points_name = find_points_name(arrays)
    if not merge and _is_sequence(arrays, points_name):
        return _read_sequence(arrays, points_name, limits)
    points = arrays[points_name].read(limits)
    per_point = points.shape if points.dtype.names else points.shape[:-1]
    extras = {name: arrays[name].read(limits) for name in find_per_point_names(arrays, per_point)}
    if points.ndim == 3 and (merge or len(points) == 1):
        points = points.reshape(-1, points.shape[2])
    cloud = build_cloud_from_arrays(points, extras, limits)
    return add_stored_faces(cloud, arrays, limits)


def add_stored_faces(cloud: Shape, arrays: Arrays, limits: Limits) -> Shape:
    """Add the polygons of the array `faces`, if there is one."""
    if (name := find_array_name(arrays, _FACE_NAMES)) is None:
        return cloud
    faces = arrays[name].read(limits)
    if faces.ndim != 2 or faces.dtype.kind not in "iu":
        raise InputError(f"`{name}` is {faces.dtype} of shape {faces.shape}. Save integers of shape (F, 3).")
    return add_polygons(cloud, faces, np.full(len(faces), faces.shape[1]), limits)


def _is_sequence(arrays: Arrays, points_name: str) -> bool:
    """Whether the points are the frames of a sequence. Raises InputError if they may be a batch of shapes."""
    shape = arrays[points_name].shape
    if len(shape) != 3 or points_name in _SEQUENCE_NAMES:
        return len(shape) == 3
    if shape[0] <= 1:
        return False
    labels_name = find_array_name(arrays, ("labels", "label"))
    if find_array_name(arrays, _FACE_NAMES) and not (
        labels_name and arrays[labels_name].shape[0] == shape[0]
    ):
        return True
    raise InputError(
        f"The points have shape {shape}, which may be {shape[0]:,} clouds or the frames of one sequence. "
        "Upload several clouds as a data set, or save a sequence with `np.savez(path, frames=points)`."
    )


def _read_sequence(arrays: Arrays, points_name: str, limits: Limits) -> Shape:
    frame_count, point_count, _ = arrays[points_name].shape
    limits.check(max_frames=frame_count, max_points=frame_count * point_count)
    # An array without the frame axis, such as the vertex colors of a mesh, applies to every frame.
    extras = {
        name: np.broadcast_to(values, (frame_count, *values.shape))
        for name in find_per_point_names(arrays, (point_count,))
        for values in [arrays[name].read(limits)]
    }
    extras |= {
        name: arrays[name].read(limits)
        for name in find_per_point_names(arrays, (frame_count, point_count))
        if name not in ("channels", *_FACE_NAMES)
    }
    if "channels" in arrays and "channel_names" in arrays:
        limits.check(max_columns=arrays["channel_names"].shape[0])
        names, channels = arrays["channel_names"].read(limits), arrays["channels"].read(limits)
        extras |= dict(zip(names.astype(str).tolist(), np.moveaxis(channels, -1, 0), strict=True))
    sequence = build_sequence_from_arrays(arrays[points_name].read(limits), extras, arrays, limits)
    if "pointproof_up" not in arrays:
        return sequence
    up = check_recorded_axes(str(arrays["pointproof_up"].read(limits).astype(str)[0]))
    return replace(sequence, up=up, up_source="recorded")


def build_sequence_from_arrays(
    points: NDArray[Any], extras: Mapping[str, NDArray[Any]], arrays: Arrays, limits: Limits
) -> Shape:
    """A validated sequence from (T, N, 3 + C) `points`, (T, N, ...) `extras`, and any faces in `arrays`."""
    limits.check(max_frames=len(points))
    if not len(points):
        raise InputError("The sequence has no frames. Export it again.")
    frames, faces = {}, None
    for index, table in enumerate(points):
        try:
            frame = build_cloud_from_arrays(
                table, {name: values[index] for name, values in extras.items()}, limits
            )
            faces = faces if index else add_stored_faces(frame, arrays, limits).faces
            frame = validate_shape(replace(frame, faces=faces), limits)
        except InputError as error:
            raise type(error)(f"frame {index}: {error}") from error
        frames[f"frame {index}"] = drop_invalid_depth_points(frame, keep_padding=True)
    return build_sequence(frames, limits)
