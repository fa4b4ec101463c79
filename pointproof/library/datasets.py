"""The data sets that `pointproof.audit` accepts: a path, `(points, labels)` or a torch Dataset."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from pointproof.errors import InputError
from pointproof.shapes.assemble import build_cloud_from_table
from pointproof.shapes.datasets import read_dataset_path
from pointproof.shapes.entry import Entry, read_entry
from pointproof.shapes.frames import validate_frames
from pointproof.shapes.limits import DEFAULT_LIMITS
from pointproof.shapes.shape import Shape

DatasetLike = str | os.PathLike[str] | tuple[Any, Any] | Dataset[Any]

# The keys of a dict item, or the attributes of an item such as PyTorch Geometric's Data.
_POINT_KEYS = ("points", "pos", "pointcloud", "xyz")
_LABEL_KEYS = ("label", "y", "category", "target")


def get_dataset_name(dataset: DatasetLike) -> str:
    if isinstance(dataset, str | os.PathLike):
        return Path(dataset).resolve().name
    return "arrays" if isinstance(dataset, tuple | list) else type(dataset).__name__


def iterate_entries(dataset: DatasetLike, sequences: bool = False) -> Iterator[Entry]:
    """Yield one entry at a time. An in-memory cloud is named by its index, as in an NPZ file."""
    if isinstance(dataset, str | os.PathLike):
        yield from read_dataset_path(Path(dataset), sequences=sequences)
        return
    index = -1
    for index, item in enumerate(_iterate_items(dataset)):
        DEFAULT_LIMITS.check(max_dataset_entries=index + 1)
        if isinstance(item, Entry):
            yield item
            continue
        points, label = _split_item(item, index)
        validate = partial(validate_frames, _parse_points(points, index, sequences), DEFAULT_LIMITS)
        yield read_entry(str(index), _parse_label(label, index), None, validate)
    if index < 0:
        raise InputError("the data set is empty")


def _iterate_items(dataset: Any) -> Iterable[Any]:
    if isinstance(dataset, DataLoader):
        raise InputError("a DataLoader yields batches: pass its `dataset` instead")
    if isinstance(dataset, IterableDataset):
        return dataset
    if isinstance(dataset, tuple | list):
        if len(dataset) != 2 or not all(map(_has_length, dataset)):
            raise InputError("arrays must be given as `(points, labels)`, with shapes (S, N, 3) and (S,)")
        points, labels = dataset
        if len(points) != len(labels):
            raise InputError(f"`(points, labels)` has {len(points)} clouds but {len(labels)} labels")
        return zip(points, labels, strict=True)
    if isinstance(dataset, Sized) and not isinstance(dataset, Tensor | np.ndarray | Mapping):
        return (cast(Dataset[Any], dataset)[index] for index in range(len(dataset)))
    raise InputError(
        f"a data set must be a path, `(points, labels)` or a torch Dataset with a length, "
        f"but is {type(dataset).__name__}"
    )


def _has_length(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def _split_item(item: Any, index: int) -> tuple[Any, Any]:
    """Return an item's points and label. Further values, such as part labels, are ignored."""
    if isinstance(item, tuple | list) and len(item) >= 2:
        return item[0], item[1]
    get_value = item.get if isinstance(item, Mapping) else partial(_get_attribute, item)
    points, label = (
        next((value for value in map(get_value, keys) if value is not None), None)
        for keys in (_POINT_KEYS, _LABEL_KEYS)
    )
    if points is None or label is None:
        raise InputError(
            f"item {index} of the data set must be `(points, label)`, or have one of {_POINT_KEYS} "
            f"and one of {_LABEL_KEYS}, but is {type(item).__name__}"
        )
    if (faces := get_value("face")) is not None:  # PyTorch Geometric's meshes, as (3, F)
        return Shape(_to_array(points).astype(np.float64), _to_array(faces).T.astype(np.int64)), label
    return points, label


def _get_attribute(item: Any, name: str) -> Any:
    return getattr(item, name, None)


def _parse_points(points: Any, index: int, is_sequence: bool = False) -> Shape:
    if isinstance(points, Shape):
        return points
    if is_sequence and _has_length(points) and len(points):
        frames = [_parse_points(frame, index) for frame in points]
        return frames[0].with_frames(frames)
    table = _to_array(points)
    is_table = (
        table.dtype.kind in "iuf" and table.ndim == 2 and 3 <= table.shape[1] <= DEFAULT_LIMITS.max_columns
    )
    if not is_table or len(table) == 3 < table.shape[1]:
        raise InputError(
            f"cloud {index} must be numeric (N, 3 + channels), but is {table.dtype} {list(table.shape)}. "
            "This holds for a model that takes (B, 3, N) too. For (T, N, 3), set `sequences`"
        )
    return build_cloud_from_table(table)


def _parse_label(label: Any, index: int) -> str:
    """Return a class name, or a class index as text."""
    values = _to_array(label).ravel().tolist()
    match values:
        case [str(name)]:
            return name
        case [bytes(name)]:
            return name.decode()
        case [int(class_index) | float(class_index)] if class_index >= 0 and float(class_index).is_integer():
            return str(int(class_index))
    raise InputError(f"label {index} must be one class name or class index, but is {values!r:.80}")


def _to_array(value: Any) -> NDArray[Any]:
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        value = (value.double() if value.is_floating_point() else value).numpy()  # NumPy lacks bfloat16
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"the data set holds a value that is not an array: {error}") from None
