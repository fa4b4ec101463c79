"""The centers of Gaussian splats in PlayCanvas's compressed PLY."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointproof.shapes.assemble import build_cloud_from_columns
from pointproof.shapes.formats.text import check_count
from pointproof.shapes.shape import Shape

_SPLATS_PER_CHUNK = 256
_BIT_FIELDS = {"x": (21, 11), "y": (11, 10), "z": (0, 11)}  # (shift, bit count)


def decode_splat_centers(packed_positions: NDArray[Any], chunks: Mapping[str, NDArray[Any]]) -> Shape:
    """Each of the (N,) uint32 positions is a fraction of its chunk's bounding box."""
    chunk_indices = np.arange(len(packed_positions)) // _SPLATS_PER_CHUNK
    check_count(len(chunks["min_x"]), chunk_indices[-1] + 1, "chunks")
    columns = []
    for axis, (shift, bit_count) in _BIT_FIELDS.items():
        mask = 2**bit_count - 1
        fractions = (packed_positions.astype(np.uint32) >> shift & mask) / mask
        lower, upper = (
            chunks[f"{bound}_{axis}"].astype(np.float64)[chunk_indices] for bound in ("min", "max")
        )
        columns.append((axis, lower + fractions * (upper - lower)))
    return build_cloud_from_columns(columns)
