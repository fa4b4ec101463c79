"""Running means and standard deviations, in constant memory."""

import math
from collections import Counter, defaultdict

import numpy as np

from pointproof.specs.history import History


class RunningMoments:
    """The mean and the standard deviation of each key's values, ignoring None (Welford's algorithm)."""

    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()
        self._sums: defaultdict[object, float] = defaultdict(float)
        self._squared_deviations: defaultdict[object, float] = defaultdict(float)

    def add(self, key: object, value: float | None) -> None:
        if value is None:
            return
        if (previous_mean := self.get_mean(key)) is not None:
            count = self._counts[key]
            self._squared_deviations[key] += (value - previous_mean) ** 2 * count / (count + 1)
        self._sums[key] += value
        self._counts[key] += 1

    def get_mean(self, key: object) -> float | None:
        return self._sums[key] / self._counts[key] if self._counts[key] else None

    def get_deviation(self, key: object) -> float | None:
        """Return the sample standard deviation, or None for fewer than two values."""
        count = self._counts[key]
        return math.sqrt(self._squared_deviations[key] / (count - 1)) if count > 1 else None


class HistoryAccumulator:
    """The mean of histories that share their `steps`."""

    def __init__(self) -> None:
        self._steps: list[int] = []
        self._sums, self._count = np.zeros((2, 1)), 0

    def add(self, history: History) -> None:
        self._steps = history.steps
        self._sums = self._sums + np.array([history.loss, history.accuracy])
        self._count += 1

    def build_mean(self) -> History | None:
        if not self._count:
            return None
        loss, accuracy = (self._sums / self._count).tolist()
        return History(steps=self._steps, loss=loss, accuracy=accuracy)
