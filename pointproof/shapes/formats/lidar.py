"""Headerless LiDAR files: rows of float32, as KITTI, nuScenes and the detection toolkits write them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointproof.errors import InputError
from pointproof.shapes.assemble import build_cloud_from_table
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import Shape

COLUMN_COUNTS = (3, 4, 5, 6, 7)

_SAMPLE_SIZE = 420 * 40  # a multiple of every column count
_MAGNITUDE_RANGE = (1e-25, 1e7)
_MIN_LOG_LIKELIHOOD_RATIO = 3
_CONVERSION = "Convert it with `np.save('cloud.npy', np.fromfile(path, dtype).reshape(-1, columns))`."


def read_lidar(data: bytes, limits: Limits, column_counts: Sequence[int] = COLUMN_COUNTS) -> Shape:
    """x, y, z, then `intensity` and, as in nuScenes, `ring`. The row width is one of `column_counts`."""
    candidates = [count for count in column_counts if len(data) % (4 * count) == 0]
    values = np.frombuffer(data, "<f4", len(data) // 4)
    sample = values[:_SAMPLE_SIZE].astype(np.float64)
    magnitudes = np.abs(sample[np.isfinite(sample) & (sample != 0)])
    outliers = (magnitudes < _MAGNITUDE_RANGE[0]) | (magnitudes > _MAGNITUDE_RANGE[1])
    if not candidates or outliers.sum() > 0.01 * len(sample):
        raise InputError(f"The file is truncated, or not rows of 3 to 7 float32 values. {_CONVERSION}")
    column_count = _detect_column_count(sample, candidates)
    table = values.reshape(-1, column_count)
    limits.check(max_points=len(table))
    names = ["intensity"] if column_count > 3 and not (table[:, 3] < 0).any() else []
    if names and column_count == 5 and table[:, 4].any() and not (table[:, 4] % 1).any():
        names.append("ring")
    return build_cloud_from_table(table, names)


def _detect_column_count(values: NDArray[np.float64], candidates: Sequence[int]) -> int:
    """Fit one Gaussian to each column: a wrong row width mixes the columns, which raises their variances."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    min_deviation = 1e-3 * values.std() + 1e-30
    negative_log_likelihoods = {
        count: len(values) * np.log(np.maximum(values.reshape(-1, count).std(axis=0), min_deviation)).mean()
        for count in candidates
    }
    # A multiple of the width fits equally well, so each column has a penalty, as in the BIC.
    best = min(
        candidates, key=lambda count: negative_log_likelihoods[count] + 2 * count * np.log(len(values))
    )
    for count, cost in negative_log_likelihoods.items():
        if count % best and cost - negative_log_likelihoods[best] < _MIN_LOG_LIKELIHOOD_RATIO:
            raise InputError(f"The rows may have {best} or {count} values. {_CONVERSION}")
    return best
