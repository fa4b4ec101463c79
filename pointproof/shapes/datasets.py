"""Labeled data sets, read one shape at a time."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from pointproof.errors import InputError
from pointproof.shapes.archives import ArchiveEntry, list_directory_entries, open_archive
from pointproof.shapes.bundles import BUNDLE_EXTENSIONS, read_bundle
from pointproof.shapes.dataset_layouts import read_archive, read_listed_files
from pointproof.shapes.entry import Entries, Entry
from pointproof.shapes.limits import DEFAULT_LIMITS, Limits
from pointproof.shapes.manifests import MANIFEST_EXTENSIONS, list_manifest_files
from pointproof.shapes.read import ARCHIVE_EXTENSIONS, get_extension, get_file_size, translate_parse_errors

__all__ = ["Entry", "read_dataset", "read_dataset_path"]

_SINGLE_FRAME_ERROR = (
    "It has one frame, but `sequences` is set. Put the frames of each sequence in a directory of its own."
)


def read_dataset(
    file: BinaryIO, filename: str, limits: Limits = DEFAULT_LIMITS, *, sequences: bool = False
) -> Iterator[Entry]:
    """Yield the entries of a seekable zip, tar, NPZ or HDF5 file, which must stay open meanwhile.

    With `sequences`, the files in a directory are the frames of one entry, instead of an entry each.

    Raises:
        InputError: While iterating, if the set as a whole is unusable; LimitError if past `limits`.
    """
    return _validate_entries(_read_file(file, filename, limits, sequences), filename, limits, sequences)


def read_dataset_path(
    path: str | Path, limits: Limits = DEFAULT_LIMITS, *, sequences: bool = False
) -> Iterator[Entry]:
    """As `read_dataset`, for a local file, a directory, or a CSV file that lists local files."""
    return _validate_entries(_read_path(Path(path), limits, sequences), str(path), limits, sequences)


def _validate_entries(entries: Entries, filename: str, limits: Limits, sequences: bool) -> Iterator[Entry]:
    entry_count = 0
    with closing(entries):
        while True:
            with translate_parse_errors(filename):
                entry = next(entries, None)
                if entry is None:
                    break
                entry_count += 1
                limits.check(max_dataset_entries=entry_count)
            is_single_frame = sequences and entry.shape and not entry.shape.frames
            yield replace(entry, shape=None, error=_SINGLE_FRAME_ERROR) if is_single_frame else entry
    if not entry_count:
        raise InputError(
            f"{filename}: There are no shapes with a class. Put the files of each class in a directory, "
            "or list them in a CSV file with the header `path,label`."
        )


def _read_path(path: Path, limits: Limits, sequences: bool) -> Entries:
    if not path.exists():
        raise InputError("There is no such file or directory. Check the path.")
    if path.is_dir():
        yield from read_archive(list_directory_entries(path, limits), limits, sequences)
    elif get_extension(path.name) in MANIFEST_EXTENSIONS:
        rows = list_manifest_files(path, limits, sequences)
        files = [
            (ArchiveEntry.from_file(file, row.path) if file.is_file() else None, row) for file, row in rows
        ]
        yield from read_listed_files(files, limits, sequences)
    else:
        with path.open("rb") as file:
            yield from _read_file(file, path.name, limits, sequences)


def _read_file(file: BinaryIO, filename: str, limits: Limits, sequences: bool) -> Entries:
    limits.check(max_dataset_bytes=get_file_size(file))
    extension = get_extension(filename)
    if extension in BUNDLE_EXTENSIONS:
        yield from read_bundle(file, extension, limits)
    elif extension in ARCHIVE_EXTENSIONS:
        with open_archive(file, extension, limits) as files:
            yield from read_archive(files, limits, sequences)
    elif extension in MANIFEST_EXTENSIONS:
        raise InputError(
            "Files that an upload names are never opened. Upload a zip of the CSV and its files."
        )
    elif extension == "npy":
        raise InputError(
            "An NPY file has no labels. Give the directory or zip that also has its `labels.npy`."
        )
    else:
        raise InputError(
            "A data set's name must end in .zip, .tar (or .tar.gz), .npz, .h5 or .hdf5. "
            "Extract another kind of archive, and give its directory."
        )
