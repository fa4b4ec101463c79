"""Groups the labeled files of a data set into sequences."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from pointproof.shapes.archives import ArchiveEntry
from pointproof.shapes.bundles import BUNDLE_EXTENSIONS
from pointproof.shapes.directory_layout import SPLITS
from pointproof.shapes.entry import Entries, read_entry
from pointproof.shapes.frame_files import read_frame_archive, read_frame_files
from pointproof.shapes.limits import Limits
from pointproof.shapes.manifests import ManifestRow
from pointproof.shapes.read import ARCHIVE_EXTENSIONS, READERS
from pointproof.shapes.shape import Shape

_INSPECTED_FILE_COUNT = 3
_FINAL_NUMBER = re.compile(r"[\W_]*\d+(\.\d+)?\)?$")


def read_sequences(files: Sequence[tuple[ArchiveEntry, ManifestRow]], limits: Limits) -> Entries:
    """Yield an entry for each sequence. A row's `path` is its file's name within the data set."""
    array_files = [file for file, _ in files if file.extension in BUNDLE_EXTENSIONS]
    is_self_contained = all(_holds_sequence(file, limits) for file in array_files[:_INSPECTED_FILE_COUNT])
    groups = defaultdict(list)
    for file, row in files:
        if file.extension in READERS or file.extension in ARCHIVE_EXTENSIONS:
            groups[_get_sequence_name(file, row, is_self_contained), row.label, row.split].append(file)
    for (name, label, split), group in groups.items():
        yield read_entry(name, label, split, partial(_read_sequence, group, limits))


def _holds_sequence(file: ArchiveEntry, limits: Limits) -> bool:
    """Whether an NPZ or HDF5 file holds all frames of a sequence, as opposed to one."""
    entry = read_entry("", "", None, partial(read_frame_files, [file], limits))
    return entry.shape is None or bool(entry.shape.frames)


def _get_sequence_name(file: ArchiveEntry, row: ManifestRow, is_self_contained: bool) -> str:
    path = PurePosixPath(row.path)
    if file.extension in ARCHIVE_EXTENSIONS or (file.extension in BUNDLE_EXTENSIONS and is_self_contained):
        return row.path
    directory = path.parent.name
    if directory and directory != row.label and directory.lower() not in SPLITS:
        return str(path.parent)
    # A class directory may hold the frames of several sequences, as in `happy/take1_01.ply`.
    return str(path.parent / _FINAL_NUMBER.sub("", path.stem))


def _read_sequence(files: Sequence[ArchiveEntry], limits: Limits) -> Shape:
    if files[0].extension in ARCHIVE_EXTENSIONS:
        return read_frame_archive(io.BytesIO(files[0].read(limits)), files[0].extension, limits)
    return read_frame_files(files, limits)
