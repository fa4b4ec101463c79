import pytest

from pointproof.report import charts, curves
from pointproof.specs.attacks.gradient import PGD
from pointproof.specs.attacks.margin import AOF
from tests.analysis.factories import make_plan, make_result


def test_sweep_points_are_sorted_and_have_intervals():
    plan = make_plan([PGD(epsilon=0.04), PGD(epsilon=0.01), PGD(epsilon=0.02), AOF()])
    [chart] = curves.build_sweep_charts(make_result(plan, lambda run, *cell: round(run.attack.epsilon * 500)))
    points = chart.series["net"]
    assert (chart.title, chart.logarithmic) == ("pgd: ASR by epsilon", False)
    assert [(point.x, point.fraction) for point in points] == [(0.01, 0.25), (0.02, 0.5), (0.04, 1)]
    assert points[1].interval == pytest.approx((0.2993, 0.7007), abs=1e-4)
    assert chart.format_polyline(points) == "44.0,145.0 155.3,100.0 378.0,10.0"
    assert chart.format_band(points).split()[1::3] == ["155.3,136.1", "155.3,63.9"]


def test_two_swept_parameters_get_separate_charts():
    plan = make_plan([AOF(m=m, gamma=gamma) for m in (10, 1000) for gamma in (0, 0.5)])
    actual = {
        (chart.axis, chart.detail.split()[-1], chart.logarithmic)
        for chart in curves.build_sweep_charts(make_result(plan))
    }
    assert actual == {
        ("m", "gamma=0.0", True),
        ("m", "gamma=0.5", True),
        ("gamma", "m=10", False),
        ("gamma", "m=1000", False),
    }


def test_spectra_are_split_across_charts():
    spectrum_charts = curves.build_spectrum_charts(
        make_result(make_plan([AOF(m=m) for m in range(1, 9)], shapes=1))
    )
    assert [len(chart.series) for chart in spectrum_charts] == [4, 4]
    assert spectrum_charts[0].series["aof(m=1)"][1][:2] == pytest.approx((100, 0.1**0.5))


def test_ticks_do_not_overlap():
    line = [charts.ChartPoint(x, 0) for x in (1, 2, 5, 50, 98, 100)]
    [chart] = charts.build_charts("", "", "", {"line": line}, expanded=True, linear=True)
    assert chart.ticks == [1, 50, 100]
