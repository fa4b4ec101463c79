"""A mesh, a cloud or a sequence of either, as read from its file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pointproof.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

NORMAL_CHANNELS = ("nx", "ny", "nz")
COLOR_CHANNELS = ("red", "green", "blue")
MODELNET_UP = "x,z,y"
"""The axes of ModelNet's published clouds, which have y and z of its meshes swapped."""

UpSource = Literal["format", "guess", "recorded"]


@dataclass(frozen=True, eq=False)
class Shape:
    """Geometry in the file's own frame and units.

    Attributes:
        vertices: (V, 3).
        faces: (F, 3) indices into `vertices`, or None for a cloud.
        channels: Extra values by name (`intensity`, `nx`, `ny`, `nz`, ...), each (V,).
        up: The axes that this kind of file has unless the user says otherwise.
        warnings: What was changed while reading.
        up_source: Whether `up` is the format's convention, a guess from a data set's layout, or
            recorded in the file.
        frames: For a sequence, its two or more frames in order; see `with_frames`. `vertices`, `faces` and
            `channels` are then those of the middle frame, and `up` and `warnings` apply to all frames.
    """

    vertices: Floats
    faces: Indices | None = None
    channels: Mapping[str, Floats] = field(default_factory=dict)
    up: str = "z"
    warnings: tuple[str, ...] = ()
    up_source: UpSource = "format"
    frames: tuple["Shape", ...] = ()

    def __post_init__(self) -> None:
        # `replace(sequence, vertices=...)` would otherwise leave the frames unchanged without notice.
        if self.frames and self.vertices is not get_middle(self.frames).vertices:
            raise InputError("This operation does not support sequences. Give a single frame.")

    @property
    def kind(self) -> Literal["mesh", "cloud"]:
        return "cloud" if self.faces is None else "mesh"

    @property
    def has_shared_topology(self) -> bool:
        """Whether it is a sequence of meshes that all have the same faces."""
        faces = self.faces
        return (
            faces is not None
            and bool(self.frames)
            and all(f.faces is faces or np.array_equal(np.asarray(f.faces), faces) for f in self.frames)
        )

    def with_frames(self, frames: Iterable["Shape"]) -> "Shape":
        """Return the sequence of `frames`, with this shape's axes and warnings. One frame is no sequence."""
        frames = tuple(frames)
        middle = get_middle(frames)
        return replace(
            self,
            vertices=middle.vertices,
            faces=middle.faces,
            channels=middle.channels,
            frames=frames if len(frames) > 1 else (),
        )


def get_middle[T](frames: Sequence[T]) -> T:
    """The frame that represents a sequence wherever only one can be used."""
    return frames[len(frames) // 2]
