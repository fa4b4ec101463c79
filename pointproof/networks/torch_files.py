"""Reads the tensors in a file from `torch.save`, without importing or calling anything that the file names.

`torch.load(weights_only=True)` rejects the format from before torch 1.6, in which many public checkpoints are
saved, and any file that also holds an object such as an `argparse.Namespace`.
"""

import pickle
import shutil
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


@dataclass
class _Storage:
    dtype: torch.dtype
    data: bytearray
    file_offset: int = 0  # in the legacy format


@dataclass
class TensorRecord:
    """A tensor's description. The pickle never handles a real tensor, and `load` checks the bounds."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def load(self) -> Tensor:
        data, dtype = self.storage.data, self.storage.dtype
        values = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        return values.as_strided(self.shape, self.strides, self.offset)


class _Placeholder(dict[Any, Any]):
    """Replaces every other class and function. It keeps dict items, and ignores all else."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *args: Any) -> Any:
        return _Placeholder()

    def _ignore(self, value: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *args: TensorRecord(*args[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *args: tensor
            case "torch._tensor", "_rebuild_from_type_v2":
                return lambda rebuild, subclass, args, state: rebuild(*args)
        # A new class each time, since a pickle can set the attributes of what it is given.
        return type("Placeholder", (_Placeholder,), {})

    def persistent_load(self, identifier: Any) -> Any:
        if identifier[0] != "storage":
            return _Placeholder
        return self.storages.setdefault(identifier[2], _Storage(identifier[1], bytearray()))


def read_torch_file(path: Path) -> Any:
    """Return the saved object, with a TensorRecord for each tensor and an empty dict for other objects."""
    return _read_contents(path)[0]


def rewrite_torch_file(source: Path, destination: Path, update: Callable[[Any], None]) -> None:
    """Copy `source`, with the in-place changes that `update` makes to the tensors of `read_torch_file`."""
    contents, storages = _read_contents(source)
    update(contents)
    if not _is_zip_format(source):
        with Path(shutil.copyfile(source, destination)).open("r+b") as file:
            for storage in filter(lambda storage: storage.data, storages.values()):
                file.seek(storage.file_offset)
                file.write(storage.data)
        return
    records = {f"data/{key}": storage.data for key, storage in storages.items()}
    with (
        zipfile.ZipFile(source) as original,
        destination.open("wb") as out,
        zipfile.ZipFile(out, "w") as copy,
    ):
        for name in original.namelist():
            # Torch aligns each record to 64 bytes, by an extra field after the 30-byte header and the name.
            padding = -(out.tell() + 30 + len(name.encode()) + 4) % 64
            info = zipfile.ZipInfo(name)
            info.extra = b"FB" + padding.to_bytes(2, "little") + bytes(padding)
            copy.writestr(info, bytes(records.get(name.partition("/")[2]) or original.read(name)))


def _is_zip_format(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _read_contents(path: Path) -> tuple[Any, dict[str, _Storage]]:
    with path.open("rb") as file:
        return _read_zip_format(file) if _is_zip_format(path) else _read_legacy_format(file)


def _read_zip_format(file: IO[bytes]) -> tuple[Any, dict[str, _Storage]]:
    with zipfile.ZipFile(file) as archive:
        root = zipfile.Path(archive, archive.namelist()[0].partition("/")[0] + "/")
        if (root / "byteorder").exists() and (root / "byteorder").read_bytes() != b"little":
            raise ValueError("it was saved on a big-endian machine")
        with (root / "data.pkl").open("rb") as pickled:
            unpickler = _RestrictedUnpickler(pickled)
            contents = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.data = bytearray((root / "data" / key).read_bytes())
    return contents, unpickler.storages


def _read_legacy_format(file: IO[bytes]) -> tuple[Any, dict[str, _Storage]]:
    """Five pickles (magic number, version, system, object, keys), then each storage's size and data."""
    if _RestrictedUnpickler(file).load() != _LEGACY_MAGIC_NUMBER:
        raise ValueError("it was not written by `torch.save`")
    for _ in range(2):
        _RestrictedUnpickler(file).load()
    unpickler = _RestrictedUnpickler(file)
    contents = unpickler.load()
    for key in _RestrictedUnpickler(file).load():
        storage = unpickler.storages[key]
        byte_count = int.from_bytes(file.read(8), "little") * storage.dtype.itemsize
        storage.file_offset = file.tell()
        storage.data = bytearray(file.read(byte_count))
        if len(storage.data) < byte_count:
            raise ValueError("it is truncated")
    return contents, unpickler.storages
