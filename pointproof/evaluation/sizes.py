"""The size of a perturbation in each kind of budget, measured on the clouds as they are stored."""

import math

import numpy as np

from pointproof.planning.preprocessing import UnitSphereTransform
from pointproof.shapes.shape import Floats, Shape
from pointproof.threats.base import TOLERANCE


def measure_sizes(
    clean: Shape, adversarial: Shape, transform: UnitSphereTransform
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the sizes by kind, with lengths on the unit sphere; and the lengths in the file's units.

    A kind is missing if no budget of it contains the perturbation.
    """
    sizes, lengths = _count_changed_points(clean, adversarial), {}
    before, after = (transform.to_unit_sphere(cloud.vertices) for cloud in (clean, adversarial))
    if np.linalg.norm(after, axis=1).max() > 1 + TOLERANCE:
        sizes.pop("added-points", None)  # that budget allows only points within the bounding sphere
    if before.shape == after.shape:
        delta = after - before
        lengths = {
            "cloud-l2": float(np.linalg.norm(delta)),
            "point-l2": float(np.linalg.norm(delta, axis=1).max()),
            "linf": float(np.abs(delta).max()),
        }
        sizes |= _measure_yaw(before, after)
    return lengths | sizes, {kind: length * transform.radius for kind, length in lengths.items()}


def _count_changed_points(clean: Shape, adversarial: Shape) -> dict[str, float]:
    """Compare the clouds as multisets of rows. A point that moved is dropped once and added once."""
    names = [name for name in clean.channels if name in adversarial.channels]
    table = np.vstack(
        [
            np.column_stack([cloud.vertices, *(cloud.channels[name] for name in names)])
            for cloud in (clean, adversarial)
        ]
    )
    rows = np.ascontiguousarray(table + 0.0).view(f"V{table.shape[1] * table.itemsize}").ravel()
    signs = np.repeat([-1, 1], [len(clean.vertices), len(adversarial.vertices)])
    differences = np.bincount(np.unique(rows, return_inverse=True)[1], signs)
    added, dropped = float(differences.clip(min=0).sum()), float((-differences).clip(min=0).sum())
    sizes = {"changed-points": added + dropped}
    sizes |= {} if added else {"points": dropped}
    return sizes | ({} if dropped else {"added-points": added})


def _measure_yaw(before: Floats, after: Floats) -> dict[str, float]:
    """The angle in degrees, if `after` (N, 3) is the centered cloud `before` rotated about z."""
    source, target = (points[:, 0] + 1j * points[:, 1] for points in (before, after))
    angle = float(np.angle(np.vdot(source, target)))
    residual = np.hypot(np.abs(source * np.exp(1j * angle) - target), after[:, 2] - before[:, 2]).max()
    return {"yaw": math.degrees(abs(angle))} if residual < TOLERANCE else {}
