"""Axis conventions: how the axes of a file or network relate to the z-up frame that methods work in."""

from typing import Annotated

from pydantic import AfterValidator, Field

from pointproof.errors import InputError

_SHORT_NAMES = {"z": "x,y,z", "y": "x,z,-y"}


def parse_axes(up: str) -> tuple[list[int], list[int]]:
    """Return `(order, signs)` such that `points = z_up_points[..., order] * signs`."""
    axes = [axis.strip() for axis in _SHORT_NAMES.get(up, up).split(",")]
    letters = [axis.removeprefix("-") for axis in axes]
    if sorted(letters) != ["x", "y", "z"]:
        raise InputError(f"{up!r} names no axes: use 'z', 'y' or a signed order such as 'x,z,-y'")
    return ["xyz".index(letter) for letter in letters], [-1 if "-" in axis else 1 for axis in axes]


def _validate_axes(up: str) -> str:
    parse_axes(up)
    return up


Up = Annotated[
    str,
    AfterValidator(_validate_axes),
    Field(description="`z`, `y`, or a signed order of the z-up frame's axes such as `x,z,-y`."),
]
