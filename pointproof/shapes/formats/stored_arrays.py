"""Named arrays in NPY, NPZ and HDF5 files, whose size is known before they are read."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pointproof.errors import InputError
from pointproof.shapes.formats.text import check_count
from pointproof.shapes.limits import Limits

_BYTES_PER_BLOCK = 2**22


@dataclass(frozen=True)
class StoredArray:
    """An array still in its file.

    Attributes:
        read_blocks: Reads the array in order, about that many rows at a time.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_blocks: Callable[[int], Iterator[NDArray[Any]]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, limits: Limits) -> NDArray[Any]:
        limits.check(max_shape_bytes=self.nbytes)
        return next(self.read_blocks(self.shape[0])) if self.nbytes else np.empty(self.shape, self.dtype)

    def iterate_rows(self, limits: Limits) -> Iterator[NDArray[Any]]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        limits.check(max_shape_bytes=row_bytes, max_unpacked_bytes=self.nbytes)
        for block in self.read_blocks(max(_BYTES_PER_BLOCK // max(row_bytes, 1), 1)):
            yield from block


def open_npy(open_file: Callable[[], IO[bytes]], limits: Limits) -> StoredArray:
    with open_file() as file:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        shape, is_fortran_order, dtype = read_header(file)
        start = file.tell()
    shape = shape or (1,)
    if min(shape) < 0:
        raise ValueError("an array has a negative size")

    def read_blocks(row_count: int) -> Iterator[NDArray[Any]]:
        if dtype.hasobject:
            raise InputError("An array holds pickled objects, which are never loaded. Save plain arrays.")
        row_count = max(shape[0], 1) if is_fortran_order else row_count
        with open_file() as file:
            file.seek(start)
            for first in range(0, shape[0], row_count):
                block = (min(row_count, shape[0] - first), *shape[1:])
                size = math.prod(block) * dtype.itemsize
                limits.check(max_shape_bytes=size)
                data = file.read(size)
                check_count(len(data), size, "bytes of numbers")
                yield np.frombuffer(data, dtype).reshape(block, order="F" if is_fortran_order else "C")

    return StoredArray(shape, dtype, read_blocks)


def open_zip_entry(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """zipfile bounds the output of each read only for Deflate, so other methods are refused."""
    is_encrypted = member.flag_bits & 1
    if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("The zip has a password or an unusual compression. Make a plain zip (Deflate).")
    return archive.open(member)


@contextmanager
def open_npz(file: IO[bytes], limits: Limits) -> Iterator[dict[str, StoredArray]]:
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        limits.check(max_columns=len(names))
        yield {
            name[:-4].lower(): open_npy(partial(open_zip_entry, archive, archive.getinfo(name)), limits)
            for name in names
        }


@contextmanager
def open_hdf5(file: IO[bytes], limits: Limits) -> Iterator[dict[str, StoredArray]]:
    """The arrays at the top level. Links and storage that name other files are never followed."""
    import h5py

    def read_blocks(dataset: h5py.Dataset, row_count: int) -> Iterator[NDArray[Any]]:
        if dataset.external or dataset.is_virtual:
            raise InputError("An array is kept in another file, which is never opened. Save one whole file.")
        limits.check(max_shape_bytes=math.prod(dataset.chunks or ()) * dataset.dtype.itemsize)
        return (dataset[first : first + row_count] for first in range(0, len(dataset), row_count))

    with h5py.File(file, "r") as root:
        limits.check(max_columns=len(root))
        items = {name: root[name] for name in root if isinstance(root.get(name, getlink=True), h5py.HardLink)}
        yield {
            name.lower(): StoredArray(item.shape, item.dtype, partial(read_blocks, item))
            for name, item in items.items()
            if isinstance(item, h5py.Dataset) and item.shape
        }
