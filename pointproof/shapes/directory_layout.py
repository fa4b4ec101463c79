"""Infers classes and splits from the paths of a data set's files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal

from pointproof.shapes.class_names import SHAPENET_CLASSES

Split = Literal["train", "val", "test"]

SPLITS: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "eval", "dev"], "val"),
}

# The object crops of OpenPCDet and MMDetection3D: `<frame>_<class>_<index>.bin`.
_CROP_NAME = re.compile(r"(?:.*[_-])?(?=[a-f]*\d)[\da-f]+_([A-Za-z][A-Za-z_.]*)_\d+\.bin")


@dataclass(frozen=True)
class FileLocation:
    """`name` is the path without wrapper directories. `label` is None for a file in no class directory."""

    name: str
    label: str | None
    split: Split | None


def infer_labels_and_splits(paths: Sequence[PurePosixPath]) -> list[FileLocation]:
    """A file's class is its first directory that is neither a split nor a wrapper around all the others."""
    # For each path, its directories that are not splits, as (depth, name).
    directories = [list(enumerate(path.parts[:-1])) for path in paths]

    def get_names(level: int) -> set[str]:
        return {parts[level][1] for parts in directories if len(parts) > level}

    splits: list[Split | None] = [None] * len(paths)
    for level in reversed(range(max(map(len, directories), default=0))):
        names = {name.lower() for name in get_names(level)}
        # Among other classes, a lone `train` is a vehicle.
        if names <= SPLITS.keys() or len(names & SPLITS.keys()) > 1:
            for index, parts in enumerate(directories):
                if len(parts) > level and parts[level][1].lower() in SPLITS:
                    split = SPLITS[parts.pop(level)[1].lower()]
                    splits[index] = splits[index] or split
    level = 0
    while (
        len(names := get_names(level)) == 1 and get_names(level + 1) and not names <= SHAPENET_CLASSES.keys()
    ):
        level += 1
    crops = [_CROP_NAME.fullmatch(path.name) for path in paths]
    is_crop_database = any(crops) and len(get_names(level)) <= 1
    class_level = level + is_crop_database

    locations = []
    for path, parts, path_split, crop in zip(paths, directories, splits, crops, strict=True):
        wrapper_depths = {depth for depth, _ in parts[:class_level]}
        name = "/".join(part for depth, part in enumerate(path.parts) if depth not in wrapper_depths)
        label = parts[class_level][1] if len(parts) > class_level else None
        locations.append(FileLocation(name, crop[1] if crop and is_crop_database else label, path_split))
    return locations


def infer_split_from_name(path: PurePosixPath) -> Split | None:
    """The split in a file name such as `ply_data_test0.h5`, or else in its directory's name."""
    words = re.findall(r"[a-z]+", f"{path.stem} {path.parent.name}".lower())
    return next((SPLITS[word] for word in words if word in SPLITS), None)


def remove_common_directories(paths: Sequence[PurePosixPath]) -> list[str]:
    """Each path without the leading directories that all of them share."""
    levels = zip(*(path.parts[:-1] for path in paths), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(path.parts[depth:]) for path in paths]
