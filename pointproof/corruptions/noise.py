"""Corruptions that displace points at random, or append points. A new point copies another's channels."""

import numpy as np
from numpy.random import Generator

from pointproof.corruptions.clean_cloud import CleanCloud, replace_points
from pointproof.corruptions.density import sample_cluster_sizes
from pointproof.shapes.shape import Floats

_IMPULSE_SIZE = 0.1
_COPY_DISPLACEMENT = 0.05
_CLUSTER_DEVIATION_RANGE = 0.075, 0.125


def add_gaussian_noise(clean: CleanCloud, deviation: float, rng: Generator) -> Floats:
    return _displace(clean.table, rng.normal(0, deviation, (len(clean.table), 3)))


def add_clipped_gaussian_noise(clean: CleanCloud, deviation: float, rng: Generator) -> Floats:
    table = add_gaussian_noise(clean, deviation, rng)
    return replace_points(table, table[:, :3].clip(-1, 1))


def add_uniform_noise(clean: CleanCloud, bound: float, rng: Generator) -> Floats:
    return _displace(clean.table, rng.uniform(-bound, bound, (len(clean.table), 3)))


def add_impulse_noise(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    table = clean.table.copy()
    indices = rng.choice(len(table), clean.count_points(fraction), replace=False)
    table[indices, :3] += rng.choice([-_IMPULSE_SIZE, _IMPULSE_SIZE], (len(indices), 3))
    return table


def add_displaced_copies(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    copies = _sample_rows(clean, fraction, rng)
    delta = rng.uniform(-_COPY_DISPLACEMENT, _COPY_DISPLACEMENT, (len(copies), 3))
    return np.vstack([clean.table, _displace(copies, delta)])


def add_outliers_in_cube(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    rows = _sample_rows(clean, fraction, rng)
    return np.vstack([clean.table, replace_points(rows, rng.uniform(-1, 1, (len(rows), 3)))])


def add_outliers_in_ball(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    rows = _sample_rows(clean, fraction, rng)
    directions = rng.normal(size=(len(rows), 3))
    scales = np.cbrt(rng.random(len(rows))) / np.linalg.norm(directions, axis=1)
    return np.vstack([clean.table, replace_points(rows, directions * scales[:, None])])


def add_clusters(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    sizes = sample_cluster_sizes(clean.count_points(fraction), rng)
    center_indices = rng.choice(len(clean.table), len(sizes), replace=len(sizes) > len(clean.table))
    rows = clean.table[center_indices.repeat(sizes)]
    deviations = rng.uniform(*_CLUSTER_DEVIATION_RANGE, len(sizes)).repeat(sizes)
    points = rows[:, :3] + deviations[:, None] * rng.normal(size=(len(rows), 3))
    # A point outside the unit sphere is inverted in it.
    points /= np.einsum("ij,ij->i", points, points).clip(min=1)[:, None]
    return np.vstack([clean.table, replace_points(rows, points)])


def _displace(table: Floats, delta: Floats) -> Floats:
    return replace_points(table, table[:, :3] + delta)


def _sample_rows(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    return clean.table[rng.choice(len(clean.table), clean.count_points(fraction), replace=False)]
