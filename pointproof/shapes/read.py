"""The entry point for reading a shape file of any format."""

import errno
import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

import numpy as np

from pointproof.errors import InputError, LimitError
from pointproof.shapes.archives import ArchiveEntry, list_directory_entries
from pointproof.shapes.assemble import drop_invalid_depth_points, validate_shape
from pointproof.shapes.formats.lidar import COLUMN_COUNTS
from pointproof.shapes.formats.unsupported import UNSUPPORTED_FORMATS
from pointproof.shapes.limits import DEFAULT_LIMITS, Limits
from pointproof.shapes.shape import Shape

# Extension -> `module.function` in `formats`, imported on first use.
READERS = {
    "off": "off.read_off",
    "ply": "ply.read_ply",
    "obj": "obj.read_obj",
    "stl": "stl.read_stl",
    "glb": "gltf.read_gltf",
    "gltf": "gltf.read_gltf",
    "drc": "draco.read_draco",
    "3mf": "three_mf.read_3mf",
    "wrl": "vrml.read_vrml",
    "wrz": "vrml.read_vrml",
    "vrml": "vrml.read_vrml",
    "e57": "e57.read_e57",
    "bin": "lidar.read_lidar",
    "pcd": "pcd.read_pcd",
    "las": "las.read_las",
    "laz": "las.read_las",
    "xyz": "table.read_table",
    "csv": "table.read_table",
    "tsv": "table.read_table",
    "asc": "table.read_table",
    "txt": "table.read_txt",
    "pts": "table.read_pts",
    "npy": "arrays.read_npy",
    "npz": "arrays.read_npz",
    "h5": "arrays.read_hdf5",
    "hdf5": "arrays.read_hdf5",
}
ARCHIVE_EXTENSIONS = frozenset({"zip", "tar", "gz", "tgz", "bz2", "tbz2", "xz", "txz"})
COMPRESSED_EXTENSIONS = ARCHIVE_EXTENSIONS | frozenset(
    {"h5", "hdf5", "las", "laz", "pcd", "glb", "gltf", "drc", "e57", "3mf", "wrl", "wrz", "vrml"}
)
"""Even a small file of these formats may take long to decode, or crash a native decoder."""


def read_shape(file: BinaryIO, filename: str, limits: Limits = DEFAULT_LIMITS) -> Shape:
    """Read a mesh, a cloud or a sequence from the start of a seekable file. `filename` only gives the format.

    Raises:
        InputError: Whatever is wrong with the bytes; LimitError if they are past `limits`.
    """
    extension = get_extension(filename)
    with translate_parse_errors(filename):
        # `scan.ply.gz` is one compressed file, not an archive.
        if extension in ARCHIVE_EXTENSIONS and not _is_compressed_shape(filename):
            from pointproof.shapes.frame_files import read_frame_archive

            return read_frame_archive(file, extension, limits)
        return parse_shape(file, extension, limits)


def read_shape_path(path: str | Path, limits: Limits = DEFAULT_LIMITS) -> Shape:
    """As `read_shape`, for a local file or a directory of frames."""
    from pointproof.shapes.frame_files import read_frame_files

    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: There is no such file or directory. Check the path.")
    if path.is_dir():
        with translate_parse_errors(str(path)):
            return read_frame_files(list_directory_entries(path, limits), limits)
    with path.open("rb") as file:
        return read_shape(file, path.name, limits)


def _is_compressed_shape(filename: str) -> bool:
    return get_extension(filename) != "zip" and get_extension(PurePosixPath(filename).stem) in READERS


def parse_shape(file: BinaryIO, extension: str, limits: Limits, **reader_options: object) -> Shape:
    """`read_shape` for a caller that is already inside `translate_parse_errors`."""
    if extension in UNSUPPORTED_FORMATS:
        raise InputError(UNSUPPORTED_FORMATS[extension])
    if extension not in READERS:
        raise InputError(f"The name must end in the file's format, one of .{', .'.join(READERS)}.")
    limits.check(max_shape_bytes=get_file_size(file))
    module, function = READERS[extension].split(".")
    reader = getattr(import_module(f"pointproof.shapes.formats.{module}"), function)
    shape: Shape = reader(file.read(), limits, **reader_options)
    if shape.frames:  # its reader has validated each frame
        return shape
    return drop_invalid_depth_points(validate_shape(shape, limits), keep_padding=module == "arrays")


def build_entry_reader(files: Sequence[ArchiveEntry], limits: Limits) -> Callable[[ArchiveEntry], Shape]:
    """The `.bin` files among `files` share one row width, which settles it for crops of a few points."""
    common_size = math.gcd(*(file.size for file in files if file.extension == "bin"))
    column_counts = [count for count in COLUMN_COUNTS if common_size % (4 * count) == 0] or COLUMN_COUNTS

    def read_entry_shape(file: ArchiveEntry) -> Shape:
        options = {"column_counts": column_counts} if file.extension == "bin" else {}
        return parse_shape(io.BytesIO(file.read(limits)), file.extension, limits, **options)

    return read_entry_shape


def get_extension(filename: str) -> str:
    return PurePosixPath(filename).suffix[1:].lower()


def get_file_size(file: IO[bytes]) -> int:
    """The length of a file that is not empty, which is left at its start."""
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    if not size:
        raise InputError("The file is empty. Export it again.")
    return size


@contextmanager
def translate_parse_errors(filename: str) -> Iterator[None]:
    """Turn whatever a parser raises on bad bytes into an InputError that names the file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError as error:
        raise type(error)(f"{filename}: {error}") from error
    except MemoryError as error:
        raise LimitError(f"{filename}: There is not enough memory to read it. Use a smaller file.") from error
    except ImportError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) == errno.ENOSPC:  # a full disk, not a bad file
            raise
        raise InputError(
            f"{filename}: The file is damaged, truncated or not what its extension says "
            f"({str(error)[:200] or type(error).__name__}). Export it again."
        ) from error
