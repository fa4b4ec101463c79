"""The step functions of robust accuracy against ε."""

from pointproof.report.bounds import build_bound_charts
from pointproof.specs.attacks.gradient import PGD
from pointproof.specs.curves import AccuracyCurve, CurvePoint
from tests.analysis.factories import make_plan, make_result


def make_curve(bound, counts_by_epsilon):
    points = [
        CurvePoint(epsilon=epsilon, count=count, accuracy=count / 4, interval=(0, 1))
        for epsilon, count in counts_by_epsilon.items()
    ]
    fields = {"model": "net", "defense": "smooth-l2", "kind": "cloud-l2", "units": "unit-sphere", "shapes": 4}
    return AccuracyCurve(**fields, bound=bound, points=points, median=None, attacks=["pgd-l2"], abstained=0)


def test_steps_stay_bounds_between_their_points():
    curves = [make_curve("upper", {0: 4, 2: 2, 100: 2}), make_curve("lower", {0: 4, 1: 1})]
    [chart] = build_bound_charts(make_result(make_plan([PGD()])).model_copy(update={"curves": curves}))
    assert {name: [point[:2] for point in points] for name, points in chart.series.items()} == {
        "upper bound: pgd-l2": [(0, 1), (2, 1), (2, 0.5), (3, 0.5)],
        "lower bound: certified": [(0, 1), (0, 0.25), (1, 0.25), (1, 0), (3, 0)],
    }
    assert chart.ticks == [0, 0.5, 1, 1.5, 2, 2.5, 3]
