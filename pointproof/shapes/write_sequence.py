"""Writes sequences as files that read back to exactly the same numbers."""

import io
import zipfile
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pointproof.errors import InputError
from pointproof.shapes.shape import Shape
from pointproof.shapes.write import write_mesh

SequenceFormat = Literal["npz", "zip"]


def write_sequence(sequence: Shape, format: SequenceFormat, up: str | None = None) -> bytes:
    """Write a zip with a PLY file for each frame, or an NPZ of `frames` (T, V, 3). Both record `up`.

    The NPZ also has `faces` (F, 3) for meshes, and `channels` (T, V, C), named by `channel_names`.
    """
    frames, file = sequence.frames or (sequence,), io.BytesIO()
    if format == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            for index, frame in enumerate(frames):
                recorded = replace(frame, up=up, up_source="recorded") if up else frame
                archive.writestr(zipfile.ZipInfo(f"frame_{index:04}.ply"), write_mesh(recorded))
        return file.getvalue()
    is_mesh = sequence.faces is not None
    if len({len(frame.vertices) for frame in frames}) > 1 or (
        is_mesh and sequence.frames and not sequence.has_shared_topology
    ):
        raise InputError("Frames that differ in their vertex count or faces do not fit in an NPZ. Use zip.")
    arrays: dict[str, Any] = {"frames": np.stack([frame.vertices for frame in frames])}
    if sequence.channels:
        arrays["channels"] = np.stack([_stack_channels(frame, sequence) for frame in frames])
        arrays["channel_names"] = np.array(list(sequence.channels))
    arrays |= {"faces": sequence.faces} if is_mesh else {}
    arrays |= {"pointproof_up": np.array([up])} if up else {}
    np.savez(file, **arrays)
    return file.getvalue()


def _stack_channels(frame: Shape, sequence: Shape) -> NDArray[np.float64]:
    return np.column_stack([frame.channels[name] for name in sequence.channels])
