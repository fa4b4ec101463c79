"""Small files made in memory."""

import io
import tarfile
import zipfile

import numpy as np

from pointproof.shapes.datasets import read_dataset
from pointproof.shapes.limits import Limits
from pointproof.shapes.read import read_shape


def read_bytes(data, name, **limits):
    return read_shape(io.BytesIO(data.encode() if isinstance(data, str) else data), name, Limits(**limits))


def save_to_bytes(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


def make_npz(**arrays):
    return save_to_bytes(np.savez_compressed, **arrays)


def make_hdf5(**arrays):
    import h5py

    file = io.BytesIO()
    with h5py.File(file, "w") as root:
        root.update(arrays)
    return file.getvalue()


def make_zip(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def make_tar(files, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def read_entries(data, name, **limits):
    return list(read_dataset(io.BytesIO(data), name, Limits(**limits)))
