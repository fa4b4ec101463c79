"""A mesh to try the service on."""

from itertools import product

import numpy as np

from pointproof.shapes.shape import Floats, Shape

# Corner k of a box has the signs of k's three bits; the faces wind outwards.
_BOX_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_BOX_QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
_BOX_FACES = _BOX_QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def make_example_chair() -> Shape:
    """A dining chair in meters, z up, with its back towards +y as in ModelNet."""
    boxes = [
        _make_box(center=(0, 0, 0.45), size=(0.54, 0.52, 0.05)),
        _make_box(center=(0, 0.272, 0.74), size=(0.46, 0.025, 0.32), shear=0.14),
    ]
    for x in (-0.25, 0.25):
        boxes += [
            _make_box(center=(x, -0.23, 0.215), size=(0.04, 0.04, 0.43)),
            _make_box(center=(x, 0.255, 0.215), size=(0.04, 0.04, 0.43), shear=-0.10),
            _make_box(center=(x, 0.265, 0.69), size=(0.04, 0.035, 0.44), shear=0.14),
            _make_box(center=(x, 0.015, 0.17), size=(0.02, 0.46, 0.03)),
        ]
    faces = [_BOX_FACES + index * len(_BOX_CORNERS) for index in range(len(boxes))]
    return Shape(np.concatenate(boxes), np.concatenate(faces))


def _make_box(
    center: tuple[float, float, float], size: tuple[float, float, float], shear: float = 0
) -> Floats:
    """(8, 3) corners of a box whose y grows by `shear` for each unit of height."""
    corners: Floats = _BOX_CORNERS * size
    corners[:, 1] += shear * corners[:, 2]
    return corners + center
