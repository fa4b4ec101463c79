"""Each epoch's point count, fraction of the data and learning rate."""

from dataclasses import dataclass

from pointproof.specs.recipes import Recipe, Stage

_WARMUP_FRACTION = 0.1


@dataclass(frozen=True)
class Epoch:
    """Epoch `index` of a learning rate cycle of `cycle_length` epochs: linear warmup, then linear decay."""

    point_count: int
    data_fraction: float
    peak_learning_rate: float
    index: int
    cycle_length: int

    def get_learning_rate(self, progress: float) -> float:
        """`progress` is the fraction of this epoch that is complete."""
        phase = (self.index + progress) / self.cycle_length
        return self.peak_learning_rate * min(phase / _WARMUP_FRACTION, (1 - phase) / (1 - _WARMUP_FRACTION))


def build_schedule(recipe: Recipe) -> list[Epoch]:
    cycles: list[list[Stage]] = []
    for stage in recipe.stages:
        if stage.learning_rate or not cycles:
            cycles.append([])
        cycles[-1] += [stage] * stage.epochs
    return [
        Epoch(stage.points, stage.share, cycle[0].learning_rate or recipe.learning_rate, index, len(cycle))
        for cycle in cycles
        for index, stage in enumerate(cycle)
    ]
