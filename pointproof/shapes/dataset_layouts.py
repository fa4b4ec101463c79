"""Recognizes the layout of an archive or directory: manifests, bundles or class directories."""

import posixpath
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from pathlib import PurePosixPath
from typing import IO

from pointproof.errors import InputError
from pointproof.shapes import companions
from pointproof.shapes.archives import ArchiveEntry
from pointproof.shapes.bundles import BUNDLE_EXTENSIONS, has_labeled_clouds, read_bundle, read_labeled_arrays
from pointproof.shapes.class_names import SHAPENET_CLASSES
from pointproof.shapes.directory_layout import (
    infer_labels_and_splits,
    infer_split_from_name,
    remove_common_directories,
)
from pointproof.shapes.entry import Entries, Entry, read_entry
from pointproof.shapes.formats.stored_arrays import open_npy
from pointproof.shapes.limits import Limits
from pointproof.shapes.manifests import MANIFEST_EXTENSIONS, ManifestRow, is_manifest, parse_manifest
from pointproof.shapes.read import ARCHIVE_EXTENSIONS, READERS, build_entry_reader
from pointproof.shapes.sequence_datasets import read_sequences
from pointproof.shapes.shape import MODELNET_UP, Shape, UpSource

_LABELS_STEM = re.compile(r"(.*[_-])?(labels?|y)([_-].*)?", re.IGNORECASE)
_MAX_MANIFESTS, _MANIFEST_HEAD_BYTES = 16, 4096


def read_archive(files: Sequence[ArchiveEntry], limits: Limits, sequences: bool) -> Entries:
    if manifests := _find_manifests(files):
        yield from read_listed_files(
            _resolve_manifests(manifests, files, limits, sequences), limits, sequences
        )
    elif bundles := _find_bundles(files, limits) or _find_npy_pairs(files, limits):
        yield from _read_bundles(bundles, companions.read_class_list(files, limits), limits)
    else:
        yield from _read_class_directories(files, limits, sequences)


def read_listed_files(
    files: Sequence[tuple[ArchiveEntry | None, ManifestRow]], limits: Limits, sequences: bool
) -> Entries:
    """Yield an entry for each manifest row. Its file is None if it does not exist."""
    read_shape = build_entry_reader([file for file, _ in files if file], limits)
    for file, row in files:
        if file is None:
            yield Entry(
                row.path, row.label, row.split, None, "There is no such file. Check its path in the CSV."
            )
        elif not sequences:
            yield read_entry(row.path, row.label, row.split, partial(read_shape, file))
    if sequences:
        yield from read_sequences([(file, row) for file, row in files if file], limits)


def _find_manifests(files: Sequence[ArchiveEntry]) -> list[ArchiveEntry]:
    """Only the shallowest CSV files are inspected, since thousands of others may be shapes."""
    tables = [file for file in files if file.extension in MANIFEST_EXTENSIONS]
    shallowest = sorted(tables, key=lambda file: len(file.path.parts))[:_MAX_MANIFESTS]
    manifests = []
    for table in shallowest:
        with suppress(InputError), table.open() as file:
            manifests += [table] * is_manifest(file.read(_MANIFEST_HEAD_BYTES))
    return manifests


def _resolve_manifests(
    manifests: Sequence[ArchiveEntry], files: Sequence[ArchiveEntry], limits: Limits, sequences: bool
) -> list[tuple[ArchiveEntry | None, ManifestRow]]:
    """Look each row up among `files`, relative to its manifest or to a directory above it."""
    files_by_path = {str(file.path): file for file in files}
    paths_by_directory = defaultdict(list)
    for file in files if sequences else ():
        paths_by_directory[str(file.path.parent)].append(str(file.path))
    rows: dict[str, ManifestRow] = {}
    for manifest in manifests:
        default_split = infer_split_from_name(PurePosixPath(manifest.path.name))
        for row in parse_manifest(manifest.read(limits), limits, sequences):
            candidates = [posixpath.normpath(parent / row.path) for parent in manifest.path.parents]
            existing = (path for path in candidates if path in files_by_path or path in paths_by_directory)
            match = next(existing, candidates[0])
            for path in paths_by_directory.get(match, [match]):
                previous = rows.get(path, row)
                if previous.label != row.label:
                    raise InputError(f"Two CSV files give {row.path} different labels. Keep one of them.")
                rows[path] = replace(row, split=row.split or default_split or previous.split)
    # In the archive's order, since a backward seek in a compressed tar decompresses it again.
    paths = [
        *(path for path in files_by_path if path in rows),
        *(path for path in rows if path not in files_by_path),
    ]
    names = remove_common_directories([PurePosixPath(path) for path in paths])
    return [
        (files_by_path.get(path), replace(rows[path], path=name))
        for path, name in zip(paths, names, strict=True)
    ]


def _find_bundles(
    files: Sequence[ArchiveEntry], limits: Limits
) -> list[tuple[ArchiveEntry, ArchiveEntry | None]]:
    """All NPZ and HDF5 files, if the first holds labeled clouds."""
    candidates = [file for file in files if file.extension in BUNDLE_EXTENSIONS]
    if not candidates:
        return []
    directory_count = len(
        {location.label for location in infer_labels_and_splits([file.path for file in candidates])}
    )
    # In class directories, a file may hold one cloud with its label, and a damaged one is only unreadable.
    tolerated_errors = (Exception,) if directory_count > 1 else ()
    with suppress(*tolerated_errors), _copy_to_temporary_file(candidates[0], limits) as file:
        if has_labeled_clouds(file, candidates[0].extension, limits, min(directory_count, 2)):
            return [(candidate, None) for candidate in candidates]
    return []


def _find_npy_pairs(
    files: Sequence[ArchiveEntry], limits: Limits
) -> list[tuple[ArchiveEntry, ArchiveEntry | None]]:
    """Each NPY file with the label file beside it, if the first holds (S, N, C) clouds."""
    label_files, point_files = defaultdict(list), []
    for file in files:
        if file.extension == "npy" and _LABELS_STEM.fullmatch(file.path.stem):
            label_files[file.path.parent].append(file)
        elif file.extension == "npy":
            point_files.append(file)
    point_files = [file for file in point_files if file.path.parent in label_files]
    if not point_files or len(open_npy(point_files[0].open, limits).shape) != 3:
        return []

    def find_labels(points: ArchiveEntry) -> ArchiveEntry:
        def rate_match(labels: ArchiveEntry) -> tuple[bool, float]:
            similarity = SequenceMatcher(None, points.path.stem[:100], labels.path.stem[:100]).ratio()
            return infer_split_from_name(labels.path) == infer_split_from_name(points.path), similarity

        return max(label_files[points.path.parent], key=rate_match)

    limits.check(max_columns=max(map(len, label_files.values())))
    return [(file, find_labels(file)) for file in point_files]


def _read_bundles(
    bundles: Sequence[tuple[ArchiveEntry, ArchiveEntry | None]], classes: Sequence[str], limits: Limits
) -> Entries:
    """Each bundle is a file, with its label file if it is NPY. With several, their paths prefix the names."""
    prefixes = remove_common_directories([file.path for file, _ in bundles])
    for (file, label_file), prefix in zip(bundles, prefixes, strict=True):
        split = infer_split_from_name(file.path)
        for entry in _read_bundle_file(file, label_file, classes, limits):
            name = f"{prefix}/{entry.name}" if len(bundles) > 1 else entry.name
            yield replace(entry, name=name, split=entry.split or split)


def _read_bundle_file(
    file: ArchiveEntry, label_file: ArchiveEntry | None, classes: Sequence[str], limits: Limits
) -> Entries:
    if label_file is None:
        with _copy_to_temporary_file(file, limits) as copy:
            yield from read_bundle(copy, file.extension, limits, classes)
        return
    arrays = {"points": open_npy(file.open, limits), "labels": open_npy(label_file.open, limits)}
    is_modelnet_c = file.path.name.startswith("data_") and label_file.path.name == "label.npy"
    axes: tuple[str, UpSource] = (MODELNET_UP, "guess") if is_modelnet_c else ("z", "format")
    yield from read_labeled_arrays(arrays, "points", "labels", limits, classes, axes)


def _read_class_directories(all_files: Sequence[ArchiveEntry], limits: Limits, sequences: bool) -> Entries:
    files = companions.remove_companions(all_files)
    located = list(zip(files, infer_labels_and_splits([file.path for file in files]), strict=True))
    extensions = {*READERS, *(ARCHIVE_EXTENSIONS if sequences else ())}
    if not any(location.label and file.extension in extensions for file, location in located):
        return
    unlabeled = [file for file, location in located if location.label is None]
    listed_splits = companions.read_split_lists(all_files, unlabeled, limits)
    synset_names = SHAPENET_CLASSES | companions.read_synset_names(all_files, limits)
    read_shape = build_entry_reader([file for file, location in located if location.label], limits)

    def read_shapenet_shape(file: ArchiveEntry) -> Shape:
        shape = read_shape(file)
        return (
            replace(shape, up="y", up_source="guess")
            if (shape.up, shape.up_source) == ("z", "format")
            else shape
        )

    frame_files = []
    for file, location in located:
        if (label := location.label) is not None:
            split = location.split or companions.find_listed_split(listed_splits, file.path, label)
            if sequences:
                frame_files.append((file, ManifestRow(location.name, label, split)))
                continue
            read = read_shapenet_shape if label in synset_names else read_shape
            yield read_entry(location.name, synset_names.get(label, label), split, partial(read, file))
        elif file.extension in extensions and file.extension not in (*companions.TABLE_EXTENSIONS, "bin"):
            cause = "It is in no class directory. Move it into the directory of its class."
            yield Entry(location.name, "", location.split, None, cause)
    yield from read_sequences(frame_files, limits)


def _copy_to_temporary_file(entry: ArchiveEntry, limits: Limits) -> IO[bytes]:
    """Bundles need random access, and each backward seek in a compressed entry decompresses it again."""
    limits.check(max_dataset_bytes=entry.size)
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with entry.open() as file:
        shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy
