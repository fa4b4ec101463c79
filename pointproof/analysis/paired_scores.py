"""Statistics of one bounded score for each shape, such as the fraction of its corrupted versions that fail.

The versions of one shape are correlated, so the shape is the unit of sampling.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from pointproof.shapes.shape import Floats
from pointproof.specs.results import Interval

_Z_95 = float(ndtri(0.975))
MIN_P_VALUE = 1e-10
"""Smaller p-values are lost in rounding, and are reported as this one."""


def compute_mean_interval(scores: Floats, max_score: float) -> Interval:
    """Return a 95% interval for the mean of `scores` (S,), which lie in [0, `max_score`].

    It is the normal interval after adding z²/2 pseudo-observations at each bound. For scores of 0 and 1 that
    is the Agresti–Coull interval. They keep it wide if a few shapes happen to have equal scores.
    """
    values = np.append(scores, [0, max_score])
    weights = np.append(np.ones(len(scores)), [_Z_95**2 / 2] * 2)
    center = np.average(values, weights=weights)
    half_width = _Z_95 * np.sqrt(np.average(np.square(values - center), weights=weights) / weights.sum())
    return float(max(center - half_width, 0)), float(min(center + half_width, max_score))


def compute_sign_flip_p_value(differences: NDArray[np.int64]) -> float:
    """Return the exact probability that `differences` (S,) with random signs sum to at least their sum.

    For differences of −1, 0 and 1 this is McNemar's one-sided test.
    """
    magnitudes = np.abs(differences[differences != 0])
    # The distribution of the sum of the magnitudes with a positive sign, as a product of Fourier transforms.
    length = int(magnitudes.sum()) + 1
    transform = np.ones(length // 2 + 1, complex)
    for magnitude, count in zip(*np.unique(magnitudes, return_counts=True), strict=True):
        transform *= ((1 + np.exp(-2j * np.pi * magnitude * np.arange(len(transform)) / length)) / 2) ** count
    tail = np.fft.irfft(transform, length)[differences.clip(min=0).sum() :].sum()
    return float(np.clip(tail, MIN_P_VALUE, 1))
