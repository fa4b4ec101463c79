"""Certified radii from vote counts. docs/certificates.md derives them."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri

_MAX_YAW_DEGREES = 180


def compute_probability_bound(hit_count: int, sample_count: int, alpha: float) -> float:
    """Return the one-sided Clopper–Pearson lower bound, which is wrong with probability at most `alpha`."""
    return float(betaincinv(hit_count, sample_count - hit_count + 1, alpha)) if hit_count else 0.0


def compute_gaussian_radius(probability: float, sigma: float) -> float:
    """Return the L2 distance within which a class with this `probability` under the noise stays on top."""
    return sigma * float(ndtri(probability)) if probability > 0.5 else 0.0


def compute_yaw_radius(probability: float, sigma: float) -> float:
    return min(compute_gaussian_radius(probability, sigma), _MAX_YAW_DEGREES)


def compute_normalized_radius(probability: float, sigma: float, points: NDArray[np.float64]) -> float:
    """Return the L2 radius around `points` (N, 3), for noise that is scaled by each cloud's own RMS radius.

    Dividing by the RMS radius projects a centered cloud onto a sphere of radius √N. The Gaussian radius is a
    chord there, and the result is the distance from `points` to the cone that this chord spans.
    """
    half_chord = compute_gaussian_radius(probability, sigma) / (2 * math.sqrt(len(points)))
    angle = min(2 * math.asin(min(half_chord, 1)), math.pi / 2)
    return float(np.linalg.norm(points - points.mean(0))) * math.sin(angle)


def compute_partition_radius(votes: NDArray[np.int64]) -> int:
    """Return how many groups may change without changing the winner of `votes` (classes,).

    Ties go to the lower class index. Each changed group narrows the lead over another class by at most 2.
    """
    winner = int(votes.argmax())
    leads = votes[winner] - votes - (np.arange(len(votes)) < winner)
    return int(np.delete(leads, winner).min()) // 2
