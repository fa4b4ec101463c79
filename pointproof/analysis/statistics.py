"""Confidence intervals and hypothesis tests for counts."""

import math
from bisect import bisect_left

from pointproof.specs.audits import Interval, Rate

_Z_95 = 1.959963984540054


def compute_wilson_interval(fraction: float, total: int) -> Interval:
    """Return the 95% Wilson score interval of `fraction`, measured on `total` trials."""
    center = fraction + _Z_95**2 / (2 * total)
    half_width = _Z_95 * math.sqrt(fraction * (1 - fraction) / total + _Z_95**2 / (4 * total**2))
    scale = 1 + _Z_95**2 / total
    lower = 0.0 if fraction == 0 else (center - half_width) / scale
    upper = 1.0 if fraction == 1 else (center + half_width) / scale
    return lower, upper


def build_rate(count: int, total: int) -> Rate:
    if not total:
        return Rate(count=count, of=total, rate=None, interval=None)
    return Rate(
        count=count, of=total, rate=count / total, interval=compute_wilson_interval(count / total, total)
    )


def compute_required_shape_count(fraction: float, minimum: float) -> int:
    """Return the smallest total at which the lower bound of `fraction`'s interval reaches `minimum`."""
    return 1 + bisect_left(
        range(1, 10**12), minimum, key=lambda total: compute_wilson_interval(fraction, total)[0]
    )


def compute_mcnemar_p_value(lost: int, gained: int) -> float:
    """Return the one-sided exact p-value: P(X ≥ `lost`) for X ~ Binomial(`lost` + `gained`, 1/2)."""
    discordant_count = lost + gained
    tail = sum(math.comb(discordant_count, count) for count in range(lost, discordant_count + 1))
    return float(tail / 2**discordant_count)
