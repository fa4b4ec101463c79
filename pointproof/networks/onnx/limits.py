"""Resource limits. A few bytes can describe a huge tensor, so sizes are checked before allocation."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod

from pointproof.errors import LimitError

OPSETS = range(13, 26)
MAX_NODES = 200_000  # A user's own export of PointNet++ unrolls 640 sampling steps, of up to 100 nodes each.
MAX_ELEMENTS = 2**29
MAX_LIST_LENGTH = 2**16
MAX_CONSTANT_BYTES = 2 * 2**30
MAX_LIVE_BYTES = 8 * 2**30


def check_size(shape: Sequence[int]) -> None:
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {tuple(shape)} has a negative size")
    # An empty axis counts as 1, because a reduction over it allocates the other axes.
    if prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise LimitError(f"a tensor of shape {tuple(shape)} exceeds the limit of {MAX_ELEMENTS:,} elements")


def check_length(length: int) -> None:
    if length > MAX_LIST_LENGTH:
        raise LimitError(f"a list of {length:,} items exceeds the limit of {MAX_LIST_LENGTH:,}")


def compute_broadcast_shape(*shapes: Sequence[int]) -> list[int]:
    """Return the broadcast of `shapes`, after checking its size. Torch reports incompatible shapes."""
    axes = zip_longest(*map(reversed, shapes), fillvalue=1)
    shape = [next((size for size in sizes if size != 1), 1) for sizes in axes][::-1]
    check_size(shape)
    return shape
