"""The bounds and radii, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from pointproof.analysis import certificates
from pointproof.defenses.voting import assign_groups, partition_points
from pointproof.report.certificates import describe_certificate
from pointproof.specs.results import Certificate


@given(st.integers(1, 500), st.integers(0, 500), st.floats(1e-9, 0.4))
def test_probability_bound_has_exactly_alpha_in_its_tail(hit_count, miss_count, alpha):
    bound = certificates.compute_probability_bound(hit_count, hit_count + miss_count, alpha)
    assert binom.sf(hit_count - 1, hit_count + miss_count, bound) == pytest.approx(alpha, rel=1e-6)


def test_gaussian_radius_has_known_values():
    assert certificates.compute_probability_bound(0, 100, 0.001) == 0
    assert certificates.compute_gaussian_radius(0.975, 0.5) == pytest.approx(0.98, abs=1e-4)
    assert certificates.compute_gaussian_radius(0.4, 0.5) == 0
    assert certificates.compute_yaw_radius(0.975, 100) == 180


@given(st.lists(st.integers(0, 9), min_size=2, max_size=4).filter(any))
def test_partition_radius_is_the_largest_safe_number_of_groups(vote_list):
    votes = np.array(vote_list)
    winner, radius = votes.argmax(), certificates.compute_partition_radius(votes)

    def can_change_winner(group_count):
        transfers = group_count * (np.eye(len(votes), dtype=int) - np.eye(len(votes), dtype=int)[winner])
        return ((votes + transfers).argmax(1) != winner).any()

    assert not can_change_winner(radius)
    assert can_change_winner(radius + 1)


@given(st.integers(0, 1000), st.integers(4, 40), st.floats(0.01, 0.5))
def test_normalized_radius_reaches_the_gaussian_radius_and_no_further(seed, point_count, sigma):
    def normalize(cloud):
        centered = cloud - cloud.mean(-2, keepdims=True)
        return centered * point_count**0.5 / np.linalg.norm(centered, axis=(-2, -1), keepdims=True)

    rng = np.random.default_rng(seed)
    points = 7 * rng.normal(size=(point_count, 3)) + 100
    radius = certificates.compute_normalized_radius(0.99, sigma, points)
    radial, tangent = normalize(points), normalize(rng.normal(size=points.shape))
    tangent = normalize(tangent - radial * (tangent * radial).sum() / point_count)
    angles = np.linspace(0, np.pi, 500)[:, None, None]
    deltas = radius * (np.cos(angles) * radial + np.sin(angles) * tangent) / point_count**0.5
    largest_chord = np.linalg.norm(normalize(points + deltas) - radial, axis=(1, 2)).max()
    assert 0.999 < largest_chord / certificates.compute_gaussian_radius(0.99, sigma) <= 1 + 1e-9


@given(st.integers(0, 1000), st.integers(2, 40))
def test_groups_ignore_order_duplicates_and_the_sign_of_zero(seed, group_count):
    rng = np.random.default_rng(seed)
    table = rng.integers(-2, 3, (60, 4)).astype(float)
    variant = rng.permutation(np.vstack([table, table[:20]]))
    variant[variant == 0] = -0.0
    expected, actual = partition_points(table, group_count), partition_points(variant, group_count)
    assert [group.tobytes() for group in actual] == [group.tobytes() for group in expected]
    extended = partition_points(np.vstack([table, [1e9, 0, 0, 0]]), group_count)
    assert sum(a.tobytes() != b.tobytes() for a, b in zip(expected, extended, strict=True)) == 1


def test_hash_is_splitmix64_and_spreads_a_grid_evenly():
    def mix(state):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    assert mix(0) == 0xE220A8397B1DCDAF  # the generator's first output for seed 0
    assert assign_groups(np.array([[0.0, 1, 0]]), 2047) == mix(mix(mix(0) + 0x3FF0 * 2**48)) % 2047
    grid = np.indices((20, 20, 20)).reshape(3, -1).T.astype(float)
    assert np.ptp(np.bincount(assign_groups(grid, 32))) < 100  # 250 points a group, with a deviation of 16


def test_description_rounds_the_radius_down():
    certificate = Certificate(kind="yaw", abstained=False, radius=73.99, votes=9, of=10, alpha=0.001)
    assert "less than 73.9 degrees" in describe_certificate(certificate)
