"""Corruptions that remove points, or change their density."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from pointproof.corruptions.clean_cloud import CleanCloud
from pointproof.shapes.shape import Floats, Indices
from pointproof.specs.cards import MIN_POINTS

_MAX_CLUSTER_COUNT = 7
_PATCH_SIZE, _THINNED_COUNT, _CUTOUT_SIZE = 100, 75, 30


def sample_cluster_sizes(point_count: int, rng: Generator) -> Indices:
    """Split `point_count` at random among 1 to 7 equally likely clusters."""
    cluster_count = rng.integers(1, _MAX_CLUSTER_COUNT + 1)
    return rng.multinomial(point_count, np.full(cluster_count, 1 / cluster_count))


def drop_random_points(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    kept_count = max(len(clean.table) - clean.count_points(fraction), MIN_POINTS)
    return clean.table[rng.permutation(len(clean.table))[:kept_count]]


def drop_clusters(clean: CleanCloud, fraction: float, rng: Generator) -> Floats:
    sizes = sample_cluster_sizes(clean.count_points(fraction), rng).tolist()
    return _remove_patches(clean.table, zip(sizes, sizes, strict=True), rng)[0]


def cut_out_patches(clean: CleanCloud, patch_count: float, rng: Generator) -> Floats:
    patch_size = clean.scale_count(_CUTOUT_SIZE)
    return _remove_patches(clean.table, [(patch_size, patch_size)] * int(patch_count), rng)[0]


def thin_patches(clean: CleanCloud, patch_count: float, rng: Generator) -> Floats:
    sizes = clean.scale_count(_PATCH_SIZE), clean.scale_count(_THINNED_COUNT)
    return _remove_patches(clean.table, [sizes] * int(patch_count), rng)[0]


def densify_patches(clean: CleanCloud, patch_count: float, rng: Generator) -> Floats:
    """Take whole patches of a cloud of twice the density, and fill up from the rest with replacement.

    A bare cloud that is not that dense gives patches of the same area, with their points repeated.
    """
    dense, point_count = clean.dense_table, len(clean.table)
    patch_size = clean.scale_count(_PATCH_SIZE)
    distinct_count = max(patch_size * len(dense) // (2 * point_count), 1)
    rest, patches = _remove_patches(dense, [(distinct_count, distinct_count)] * int(patch_count), rng)
    patches = np.resize(
        patches, (min(len(patches) * patch_size // distinct_count, point_count), dense.shape[1])
    )
    return np.vstack([patches, rest[rng.integers(len(rest), size=point_count - len(patches))]])


def _remove_patches(table: Floats, sizes: Iterable[tuple[int, int]], rng: Generator) -> tuple[Floats, Floats]:
    """Return the kept rows and the removed rows. At least MIN_POINTS are kept.

    For each (patch size, removed count) in turn, it takes the remaining points nearest to a random one of
    them, and removes that many of those at random.
    """
    coordinates = np.ascontiguousarray(table[:, :3].T)
    # Infinite for a removed point, which is thereby no point's neighbor.
    squared_norms = np.square(coordinates).sum(0)
    remaining = np.arange(len(table))
    for patch_size, removed_count in sizes:
        if (removed_count := min(removed_count, len(remaining) - MIN_POINTS)) <= 0:
            continue
        center = coordinates[:, remaining[rng.integers(len(remaining))]]
        patch_size = min(patch_size, len(remaining))
        # Sorting makes the choice independent of the order in which `argpartition` leaves them.
        patch = np.sort((squared_norms - 2 * center @ coordinates).argpartition(patch_size - 1)[:patch_size])
        squared_norms[patch if removed_count == patch_size else rng.permutation(patch)[:removed_count]] = (
            np.inf
        )
        remaining = np.flatnonzero(squared_norms < np.inf)
    return table.take(remaining, 0), table.compress(squared_norms == np.inf, 0)
