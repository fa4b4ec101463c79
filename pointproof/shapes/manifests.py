"""Data sets that a CSV file lists, as rows of `path,label` and optionally `split`."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from pointproof.errors import InputError
from pointproof.shapes.directory_layout import SPLITS, Split, remove_common_directories
from pointproof.shapes.formats.text import LineReader
from pointproof.shapes.limits import DEFAULT_LIMITS, Limits
from pointproof.shapes.read import ARCHIVE_EXTENSIONS, READERS, get_extension, translate_parse_errors

MANIFEST_EXTENSIONS = ("csv", "tsv")

_PATH_COLUMNS = ("path", "filepath", "file", "filename")
_LABEL_COLUMNS = ("label", "class", "category", "classname")
_MAX_TITLE_LINES = 20


@dataclass(frozen=True)
class ManifestRow:
    path: str
    label: str
    split: Split | None


@dataclass(frozen=True)
class _Columns:
    """Where the rows start among the non-blank lines, and the index of each field."""

    first_line: int
    delimiter: str
    path: int
    label: int
    split: int | None = None


def is_manifest(head: bytes) -> bool:
    """Whether the first bytes of a CSV file have a header with path and label columns."""
    columns = _find_columns(head)
    return columns is not None and columns.first_line > 0


def parse_manifest(data: bytes, limits: Limits, sequences: bool = False) -> list[ManifestRow]:
    """The distinct rows, with forward slashes in their paths. With `sequences`, one may be a directory."""
    if (columns := _find_columns(data)) is None:
        raise InputError("A CSV data set lists one file in each row, below the header `path,label`.")
    rows: dict[str, ManifestRow] = {}
    with LineReader(data, comment="") as lines:
        for cells in _split_cells(islice(lines, columns.first_line, None), columns.delimiter):
            if (
                not any(cells)
                or cells[0].startswith("#")
                or _normalize_column_name(cells[columns.path]) in _PATH_COLUMNS
            ):
                continue
            path, label = cells[columns.path].replace("\\", "/"), cells[columns.label]
            split = "" if columns.split is None else "".join(cells[columns.split :][:1]).lower()
            if (
                not (path if sequences else get_extension(path))
                or not label
                or (split and split not in SPLITS)
            ):
                raise ValueError(
                    "it needs a file's path, a label and, if it has a split, `train`, `val` or `test`"
                )
            row = ManifestRow(path, _format_class_index(label), SPLITS.get(split))
            if rows.setdefault(path, row) != row:
                raise ValueError("an earlier row gives this path another label or split")
            limits.check(max_dataset_entries=len(rows))
    return list(rows.values())


def list_manifest_files(
    manifest: Path, limits: Limits, sequences: bool = False
) -> list[tuple[Path, ManifestRow]]:
    """Each file that a local manifest lists, and its row with the entry's name as `path`."""
    limits.check(max_shape_bytes=manifest.stat().st_size)
    rows = parse_manifest(manifest.read_bytes(), limits, sequences)
    if sequences:
        rows = [frame_row for row in rows for frame_row in _expand_directory(manifest.parent, row)]
        limits.check(max_dataset_entries=len(rows))
    paths = [Path(os.path.abspath(manifest.parent / row.path)) for row in rows]  # noqa: PTH100
    names = remove_common_directories([PurePosixPath(path.as_posix().lstrip("/")) for path in paths])
    return [
        (path, ManifestRow(name, row.label, row.split))
        for path, name, row in zip(paths, names, rows, strict=True)
    ]


def _expand_directory(root: Path, row: ManifestRow) -> list[ManifestRow]:
    """A row for each shape file in the directory that `row` names, or else `row` itself."""
    files = (root / row.path).glob("[!.]*")
    names = sorted(file.name for file in files if get_extension(file.name) in READERS)
    return [replace(row, path=f"{row.path}/{name}") for name in names] or [row]


def write_manifest_archive(manifest: Path, file: IO[bytes], sequences: bool = False) -> None:
    """Write a zip of a local manifest and its files, which reads as the same data set."""
    with translate_parse_errors(str(manifest)):
        files = list_manifest_files(manifest, DEFAULT_LIMITS, sequences)
    extensions = {*READERS, *(ARCHIVE_EXTENSIONS if sequences else ())}
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["path", "label", "split"])
    with zipfile.ZipFile(
        file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for path, row in files:
            writer.writerow([f"files/{row.path}", row.label, row.split])
            # A manifest from someone else must not cause arbitrary local files to be uploaded.
            if path.is_file() and get_extension(path.name) in extensions:
                archive.write(path, f"files/{row.path}")
        archive.writestr(zipfile.ZipInfo("manifest.csv"), text.getvalue())


def _find_columns(data: bytes) -> _Columns | None:
    for index, line in enumerate(islice(LineReader(data, comment=""), _MAX_TITLE_LINES)):
        for delimiter in ",;\t|":
            [cells] = _split_cells(iter([line[:4096]]), delimiter)
            names = [_normalize_column_name(cell) for cell in cells]
            path, label, split = (
                next((names.index(name) for name in aliases if name in names), None)
                for aliases in (_PATH_COLUMNS, _LABEL_COLUMNS, ("split",))
            )
            if path is not None and label is not None:
                return _Columns(index + 1, delimiter, path, label, split)
            if index == 0 and len(cells) == 2 and cells[1] and get_extension(cells[0]) in READERS:
                return _Columns(0, delimiter, 0, 1)
    return None


def _split_cells(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ([cell.strip() for cell in cells] for cells in rows)


def _format_class_index(label: str) -> str:
    """pandas, NumPy and spreadsheets write the index 3 as `3.0` or `3.0e+00`."""
    is_float = re.fullmatch(r"\d+\.0+|\d(\.\d+)?[eE]\+0\d", label)
    return str(int(float(label))) if is_float and float(label).is_integer() else label


def _normalize_column_name(column_name: str) -> str:
    return "".join(filter(str.isalnum, column_name.lower()))
