"""Bundles: NPZ, HDF5 or pairs of NPY files with (S, N, 3) or (S, T, N, 3) points and (S,) labels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pointproof.errors import InputError
from pointproof.shapes.assemble import check_recorded_axes, validate_shape
from pointproof.shapes.directory_layout import SPLITS, Split
from pointproof.shapes.entry import Entries, read_entry
from pointproof.shapes.formats.arrays import (
    Arrays,
    build_cloud_from_arrays,
    build_sequence_from_arrays,
    find_array_name,
    find_per_point_names,
    find_points_name,
    has_pointnet_layout,
    infer_pointnet_axes,
)
from pointproof.shapes.formats.stored_arrays import open_hdf5, open_npz
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import MODELNET_UP, Shape, UpSource

BUNDLE_EXTENSIONS = ("npz", "h5", "hdf5")

# The (points, labels) arrays of one split. The first pair is IF-Defense's.
_SPLIT_ARRAY_NAMES = (
    ("{}_pc", "{}_label"),
    ("{}_points", "{}_labels"),
    ("{}_data", "{}_labels"),
    ("x_{}", "y_{}"),
)


def has_labeled_clouds(file: IO[bytes], extension: str, limits: Limits, min_cloud_count: int) -> bool:
    """Whether the file is a bundle rather than one shape."""
    with _open_arrays(file, extension, limits) as arrays:
        cloud_counts = [
            arrays[points].shape[0]
            for points, labels, _ in _find_array_pairs(arrays)
            # A sequence may be saved with its one label.
            if arrays[labels].shape[0] > 1 or arrays[points].shape[0] == 1
        ]
        return bool(cloud_counts) and sum(cloud_counts) >= min_cloud_count


def read_bundle(file: IO[bytes], extension: str, limits: Limits, classes: Sequence[str] = ()) -> Entries:
    """Yield each cloud of an NPZ or HDF5 file. `classes` names the class indices, unless the file does."""
    with _open_arrays(file, extension, limits) as arrays:
        if not (pairs := _find_array_pairs(arrays)):
            contents = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no arrays"
            raise InputError(
                f"Found {contents}. Save `points` of shape (S, N, 3) and `labels` of shape (S,)."
            )
        for points_name, labels_name, split in pairs:
            axes: tuple[str, UpSource] = (MODELNET_UP if points_name.endswith("_pc") else "z", "format")
            if extension != "npz" and has_pointnet_layout(arrays):
                axes = infer_pointnet_axes(arrays, limits)
            # With several splits in one file, other arrays cannot be attributed to one of them.
            selected = (points_name, labels_name, "classes", "faces") if len(pairs) > 1 else arrays
            subset = {name: arrays[name] for name in selected if name in arrays}
            for entry in read_labeled_arrays(subset, points_name, labels_name, limits, classes, axes):
                yield replace(
                    entry, name=f"{split}/{entry.name}" if len(pairs) > 1 else entry.name, split=split
                )


def read_labeled_arrays(
    arrays: Arrays,
    points_name: str,
    labels_name: str,
    limits: Limits,
    classes: Sequence[str],
    axes: tuple[str, UpSource],
) -> Entries:
    """Yield each cloud. `lengths`, `channels`, `up` and `runs` are read as an audit's export writes them."""
    points = arrays[points_name]
    cloud_count = points.shape[0]
    limits.check(max_dataset_entries=cloud_count, max_unpacked_bytes=sum(a.nbytes for a in arrays.values()))

    def read_per_cloud(name: str, default: object = None) -> NDArray[Any]:
        if name not in arrays:
            return np.broadcast_to(np.asarray(default), cloud_count)
        if arrays[name].shape not in ((cloud_count,), (cloud_count, 1)):
            raise InputError(
                f"`{name}` has shape {arrays[name].shape}. Give one for each of {cloud_count} clouds."
            )
        return arrays[name].read(limits).ravel()

    if "classes" in arrays:
        limits.check(max_dataset_entries=arrays["classes"].shape[0])
        classes = _decode_strings(arrays["classes"].read(limits))
    labels = _decode_labels(read_per_cloud(labels_name), classes)
    names = _decode_strings(read_per_cloud("names", np.arange(cloud_count)))
    is_export = arrays.keys() >= {"clean", "runs", "attacks"}
    if is_export and len(set(runs := read_per_cloud("runs").tolist())) > 1:
        names = [f"run={run}/{name}" for run, name in zip(runs, names, strict=True)]
    lengths = read_per_cloud("lengths", max(points.shape[-2:]))
    frame_counts = read_per_cloud("frame_counts" if len(points.shape) == 4 else "", points.shape[1])
    recorded_axes = _decode_strings(read_per_cloud("up", "")) if is_export else [""] * cloud_count
    extra_names = [name for name in find_per_point_names(arrays, points.shape[:-1]) if name != labels_name]
    channel_names = []
    if "channel_names" in arrays and "channels" in arrays:
        limits.check(max_columns=arrays["channel_names"].shape[0])
        channel_names = _decode_strings(arrays["channel_names"].read(limits))
        extra_names = [
            *(name for name in extra_names if "channels" not in name),
            *["channels"] * bool(channel_names),
        ]

    def read_cloud(
        length: int, frame_count: int, up: str, cloud: NDArray[Any], *extra_values: NDArray[Any]
    ) -> Shape:
        unpadded = (slice(frame_count), slice(length)) if cloud.ndim == 3 else (slice(length),)
        extras = {name: values[unpadded] for name, values in zip(extra_names, extra_values, strict=True)}
        if channel_names:
            columns = zip(channel_names, np.moveaxis(extras.pop("channels"), -1, 0), strict=True)
            extras |= {name: column for name, column in columns if not np.isnan(column).all()}
        if cloud.ndim == 3:
            shape = build_sequence_from_arrays(cloud[unpadded], extras, arrays, limits)
        else:
            shape = validate_shape(build_cloud_from_arrays(cloud[unpadded], extras, limits), limits)
        up_source: UpSource = "recorded" if up else axes[1]
        return replace(shape, up=check_recorded_axes(up or axes[0]), up_source=up_source)

    rows = [arrays[name].iterate_rows(limits) for name in (points_name, *extra_names)]
    for name, label, *arguments in zip(
        names, labels, lengths, frame_counts, recorded_axes, *rows, strict=True
    ):
        yield read_entry(name, label, None, partial(read_cloud, *arguments))


def _open_arrays(file: IO[bytes], extension: str, limits: Limits) -> AbstractContextManager[Arrays]:
    return (open_npz if extension == "npz" else open_hdf5)(file, limits)


def _find_array_pairs(arrays: Arrays) -> list[tuple[str, str, Split | None]]:
    """The names of the (points, labels) arrays, for the whole file or for each of its splits."""
    pairs: list[tuple[str, str, Split | None]] = [
        (points.format(word), labels.format(word), split)
        for word, split in SPLITS.items()
        for points, labels in _SPLIT_ARRAY_NAMES
        if points.format(word) in arrays and labels.format(word) in arrays
    ]
    if not pairs and (labels_name := find_array_name(arrays, ("labels", "label"))):
        is_columnar = arrays.keys() >= set("xyz")
        pairs = [] if is_columnar else [(find_points_name(arrays), labels_name, None)]
    return [pair for pair in pairs if len(arrays[pair[0]].shape) in (3, 4)]


def _decode_strings(values: NDArray[Any]) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.ravel().tolist()]


def _decode_labels(labels: NDArray[Any], classes: Sequence[str]) -> list[str]:
    if labels.dtype.kind not in "biuf":
        return _decode_strings(labels)
    indices = labels.astype(np.int64)
    invalid = labels[(indices != labels) | (indices < 0) | (indices >= (len(classes) or np.inf))]
    if len(invalid):
        subject = f"the {len(classes)} classes" if classes else "the classes"
        raise InputError(f"The label {invalid[0]} is not a class. Number {subject} from 0.")
    return [classes[index] for index in indices] if classes else _decode_strings(indices)
