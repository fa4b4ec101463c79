"""Parse an uploaded shape without blocking other requests."""

import shutil
import tempfile
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from anyio import BrokenWorkerProcess, to_process
from fastapi import UploadFile
from starlette.concurrency import run_in_threadpool

from pointproof.errors import InputError
from pointproof.shapes.limits import Limits
from pointproof.shapes.read import COMPRESSED_EXTENSIONS, get_extension, read_shape
from pointproof.shapes.shape import Shape

_MAX_IN_PROCESS_BYTES = 2**20


def sanitize_filename(file: UploadFile) -> str:
    """Return the upload's base name as valid Unicode. Both `/` and `\\` separate directories."""
    filename = (file.filename or "").replace("\x00", "").encode(errors="replace").decode()
    # Browsers, curl and httpx escape a double quote in this way.
    return PureWindowsPath(filename.replace("%22", '"')).name[-255:]


async def parse_uploaded_shape(file: UploadFile, limits: Limits) -> Shape:
    """A large file is parsed in a child process, since a thread would hold the GIL."""
    filename, byte_count = sanitize_filename(file), file.size or 0
    limits.check(max_shape_bytes=byte_count)
    # Native code decodes the compressed formats, so even a small file can be slow or crash the process.
    if byte_count <= _MAX_IN_PROCESS_BYTES and get_extension(filename) not in COMPRESSED_EXTENSIONS:
        return await run_in_threadpool(read_shape, file.file, filename, limits)
    with tempfile.TemporaryDirectory(prefix="pointproof-") as directory:
        path = Path(directory) / "upload"
        await run_in_threadpool(_copy_to_path, file.file, path)
        try:
            return await to_process.run_sync(_read_shape_path, path, filename, limits, cancellable=True)
        except BrokenWorkerProcess:
            raise InputError(
                f"{filename}: The parser crashed: the file is corrupt, or too large for the service's memory."
            ) from None


def _copy_to_path(file: BinaryIO, path: Path) -> None:
    file.seek(0)
    with path.open("wb") as destination:
        shutil.copyfileobj(file, destination)


def _read_shape_path(path: Path, filename: str, limits: Limits) -> Shape:
    with path.open("rb") as file:
        return read_shape(file, filename, limits)
