"""The files in a zip, a tar or a directory, behind one interface. Nothing is unpacked to disk by name."""

import copy
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Self

from pointproof.errors import InputError
from pointproof.shapes.formats.stored_arrays import open_zip_entry
from pointproof.shapes.limits import Limits

_DEFLATE64 = 9
_DEFLATE64_CHUNK_BYTES = 512  # inflate64 has no output limit, and this many bytes expand to at most 16 MB


@dataclass(frozen=True)
class ArchiveEntry:
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self:
        def open_file() -> IO[bytes]:
            return path.open("rb")

        return cls(PurePosixPath(name), path.stat().st_size if path.exists() else 0, open_file)

    @property
    def extension(self) -> str:
        return self.path.suffix[1:].lower()

    def read(self, limits: Limits) -> bytes:
        limits.check(max_shape_bytes=self.size)
        with self.open() as file:
            return file.read(self.size)


@contextmanager
def open_archive(
    file: IO[bytes], extension: str, limits: Limits, size_limit: str = "max_unpacked_bytes"
) -> Iterator[list[ArchiveEntry]]:
    """List a zip or a tar. Listing a tar decompresses it, so that stops at the limit named `size_limit`."""
    if extension == "zip":
        with zipfile.ZipFile(file) as archive:
            yield list_zip_entries(archive, limits)
    else:
        with tarfile.open(fileobj=file) as tar:
            yield list_tar_entries(tar, limits, size_limit)


def list_zip_entries(archive: zipfile.ZipFile, limits: Limits) -> list[ArchiveEntry]:
    entries = (
        ArchiveEntry(_normalize_path(info.filename), info.file_size, partial(_open_zip_entry, archive, info))
        for info in archive.infolist()
        if not info.filename.endswith(("/", "\\"))
    )
    return sorted(_collect_entries(entries, limits), key=lambda entry: entry.path)


def _open_zip_entry(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    """Also opens Deflate64, which Windows uses for large archives and zipfile lacks."""
    if info.compress_type != _DEFLATE64:
        return open_zip_entry(archive, info)
    from inflate64 import Inflater

    raw_info = copy.copy(info)
    raw_info.compress_type, raw_info.file_size = zipfile.ZIP_STORED, info.compress_size
    del raw_info.CRC  # it is the checksum of the decompressed bytes
    inflater, checksum = Inflater(), 0
    with open_zip_entry(archive, raw_info) as compressed, ExitStack() as cleanup:
        output = cleanup.enter_context(tempfile.SpooledTemporaryFile(2**24))
        while output.tell() <= info.file_size and (chunk := compressed.read(_DEFLATE64_CHUNK_BYTES)):
            data = inflater.inflate(chunk)
            checksum = zlib.crc32(data, checksum)
            output.write(data)
        if (output.tell(), checksum) != (info.file_size, info.CRC):
            raise zipfile.BadZipFile("wrong size or CRC-32")
        cleanup.pop_all()
    output.seek(0)
    return output


def list_tar_entries(archive: tarfile.TarFile, limits: Limits, size_limit: str) -> list[ArchiveEntry]:
    """In the archive's own order: a backward seek in a compressed tar restarts its decompression."""

    def open_entry(info: tarfile.TarInfo) -> IO[bytes]:
        file = archive.extractfile(info) if info.isfile() else None
        if file is None:
            raise InputError("It is a link, which is never followed. Pack the file itself (`tar -h`).")
        return file

    def iterate_entries() -> Iterator[ArchiveEntry]:
        for count, info in enumerate(archive, start=1):
            limits.check(max_dataset_entries=count, **{size_limit: info.offset_data + info.size})
            if not info.isdir():
                yield ArchiveEntry(_normalize_path(info.name), info.size, partial(open_entry, info))
        # tarfile takes a file that is cut between two entries for a whole one.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise InputError("The archive is truncated. Copy or pack it again.")

    return _collect_entries(iterate_entries(), limits)


def list_directory_entries(directory: Path, limits: Limits) -> list[ArchiveEntry]:
    """The directory is the user's own, so its links are followed."""

    def walk(parent: Path, ancestors: frozenset[Path]) -> Iterator[ArchiveEntry]:
        for path in sorted(parent.iterdir()):
            name = PurePosixPath(path.relative_to(directory).as_posix())
            if not path.is_dir():
                yield ArchiveEntry.from_file(path, str(name))
            elif not _is_hidden_path(name) and path.resolve() not in ancestors:
                yield from walk(path, ancestors | {path.resolve()})

    return _collect_entries(walk(directory, frozenset([directory.resolve()])), limits)


def _normalize_path(name: str) -> PurePosixPath:
    """An entry's name with forward slashes and no `..`, whichever system wrote it."""
    parts = name.encode(errors="replace").decode().replace("\\", "/").split("/")
    return PurePosixPath(*(part for part in parts if part != ".."))


def _is_hidden_path(path: PurePosixPath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _collect_entries(entries: Iterable[ArchiveEntry], limits: Limits) -> list[ArchiveEntry]:
    collected, size = list[ArchiveEntry](), 0
    for entry in entries:
        if not _is_hidden_path(entry.path):
            collected.append(entry)
            size += entry.size
            limits.check(max_dataset_entries=len(collected), max_unpacked_bytes=size)
    return collected
