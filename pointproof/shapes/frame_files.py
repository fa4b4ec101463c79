"""Reads a directory or an archive that has a file for each frame of a sequence."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes import companions
from pointproof.shapes.archives import ArchiveEntry, open_archive
from pointproof.shapes.directory_layout import remove_common_directories
from pointproof.shapes.formats.unsupported import UNSUPPORTED_FORMATS
from pointproof.shapes.frames import build_sequence
from pointproof.shapes.limits import Limits
from pointproof.shapes.read import READERS, build_entry_reader, get_file_size, translate_parse_errors
from pointproof.shapes.shape import Shape

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_DATA_EXTENSIONS = (*companions.TABLE_EXTENSIONS, "npy", "npz", "h5", "hdf5", "bin")
_MAX_LISTED_NAMES = 3
_DATASET_HINT = "Give one sequence, or upload several as a data set."

_Numbers = tuple[Decimal, ...]


def read_frame_archive(file: IO[bytes], extension: str, limits: Limits) -> Shape:
    limits.check(max_shape_bytes=get_file_size(file))
    with open_archive(file, extension, limits, size_limit="max_shape_bytes") as files:
        return read_frame_files(files, limits)


def read_frame_files(all_files: Sequence[ArchiveEntry], limits: Limits) -> Shape:
    """The sequence of `all_files`, ordered by the numbers in their names. A single file is a single shape."""
    files, warnings = _select_frame_files(all_files)
    limits.check(max_frames=len(files), max_shape_bytes=sum(file.size for file in files))
    names = remove_common_directories([file.path for file in files])
    numbers = _parse_frame_numbers(names)
    read_file, frames = build_entry_reader(files, limits), dict[str, Shape]()
    point_count = triangle_count = 0
    previous_faces = None
    # In the archive's order, since a backward seek in a compressed tar decompresses it again.
    for name, file in zip(names, files, strict=True):
        with translate_parse_errors(name):
            frame = read_file(file)
        if frame.frames and len(files) > 1:
            raise InputError(f"{name} is itself a sequence. {_DATASET_HINT}")
        if (
            frame.faces is not None
            and previous_faces is not None
            and np.array_equal(frame.faces, previous_faces)
        ):
            frame = replace(frame, faces=previous_faces)
        elif frame.faces is not None:
            triangle_count += len(frame.faces)
        point_count += len(frame.vertices)
        limits.check(max_points=point_count, max_triangles=triangle_count)
        frames[name], previous_faces = frame, frame.faces
    names.sort(key=numbers.__getitem__)
    shape = build_sequence({name: frames[name] for name in names}, limits) if len(names) > 1 else frame
    return replace(shape, warnings=(*warnings, *_describe_gaps(names, numbers), *shape.warnings))


def _select_frame_files(all_files: Sequence[ArchiveEntry]) -> tuple[list[ArchiveEntry], list[str]]:
    """Return the frames' files, and a warning if tables or arrays beside them are skipped."""
    candidates = companions.remove_companions(all_files)
    files = [file for file in candidates if file.extension in READERS]
    if not files:
        causes = filter(None, (UNSUPPORTED_FORMATS.get(file.extension) for file in candidates))
        raise InputError(next(causes, f"There is no file of a known format: .{', .'.join(READERS)}."))
    # Timestamps, landmarks and poses are saved in formats that can also hold a frame.
    selected = [file for file in files if file.extension not in _DATA_EXTENSIONS]
    numbered = [
        file for file in files if file.extension in _DATA_EXTENSIONS and _NUMBER.search(file.path.stem)
    ]
    # Numbered tables beside a single mesh may be its frames or its annotations, so their order is refused.
    if len(selected) <= 1 < len(numbered):
        selected += numbered
    selected = selected or files
    selected_paths = {file.path for file in selected}
    skipped = [file.path.name for file in files if file.path not in selected_paths]
    return selected, [f"Skipped files that are not frames: {_format_names(skipped)}."] * bool(skipped)


def _parse_frame_numbers(names: Sequence[str]) -> dict[str, _Numbers]:
    """The numbers in each name that vary between the frames. Raises InputError if they give no order."""
    paths = [PurePosixPath(name) for name in names]
    directory_count = len({path.parent for path in paths})
    if 1 < directory_count < len(paths):
        directories = sorted({f"{path.parent}/" for path in paths})
        raise InputError(
            f"The files are in several directories: {_format_names(directories)}. {_DATASET_HINT}"
        )
    stems = [str(path.with_suffix("")).casefold() for path in paths]
    patterns = [_NUMBER.sub("#", stem) for stem in stems]
    [(common_pattern, _)] = Counter(patterns).most_common(1)
    if others := [name for name, pattern in zip(names, patterns, strict=True) if pattern != common_pattern]:
        raise InputError(
            f"The order of the frames is unknown: {_format_names(others)} and "
            f"{names[patterns.index(common_pattern)]} differ in more than a number. Remove the files that "
            "are not frames, and number the rest, as in frame_1.ply and frame_2.ply."
        )
    columns = zip(*(map(Decimal, _NUMBER.findall(stem)) for stem in stems), strict=True)
    varying = [column for column in columns if len(set(column)) > 1]
    numbers = [tuple(column[index] for column in varying) for index in range(len(names))]
    names_by_number: dict[_Numbers, str] = {}
    for name, number in zip(names, numbers, strict=True):
        if number in names_by_number:
            raise InputError(f"{names_by_number[number]} and {name} have the same frame number. Remove one.")
        names_by_number[number] = name
    if len(varying) == 2:
        _check_single_series(names_by_number)
    return dict(zip(names, numbers, strict=True))


def _check_single_series(names_by_number: dict[_Numbers, str]) -> None:
    """Refuse `take1_0, take1_1, take2_0, take2_1`, whose second number restarts with each first one."""
    series = defaultdict(list)
    for number in sorted(names_by_number):
        series[number[0]].append(number)
    first_numbers = [numbers[0] for numbers in series.values()]
    if len({number[1] for number in first_numbers}) == 1:
        first_names = [names_by_number[number] for number in first_numbers]
        raise InputError(
            f"The frame numbers start again at each of {_format_names(first_names)}. {_DATASET_HINT}"
        )


def _describe_gaps(names: Sequence[str], numbers: dict[str, _Numbers]) -> list[str]:
    """A warning for frames that are missing from a consecutive numbering. `names` are in order."""
    steps = {name: numbers[following][0] - numbers[name][0] for name, following in pairwise(names)}
    if not steps or len(numbers[names[0]]) > 1 or min(steps.values()) != 1:
        return []
    gaps = [name for name, step in steps.items() if step > 1]
    return [f"Frame numbers are missing after {_format_names(gaps)}."] * bool(gaps)


def _format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )
