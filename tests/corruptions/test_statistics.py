from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointproof.analysis.paired_scores import compute_mean_interval, compute_sign_flip_p_value
from pointproof.analysis.statistics import compute_mcnemar_p_value


@given(st.lists(st.integers(-35, 35), max_size=9))
def test_p_value_equals_the_enumeration_of_all_signs(differences):
    sums = [np.dot(signs, differences) for signs in product((-1, 1), repeat=len(differences))]
    expected = np.mean(np.array(sums) >= sum(differences))
    assert compute_sign_flip_p_value(np.array(differences, np.int64)) == pytest.approx(expected, abs=1e-9)


def test_p_value_of_unit_differences_is_mcnemars():
    differences = np.array([1] * 1050 + [-1] * 950 + [0] * 468)
    assert compute_sign_flip_p_value(differences) == pytest.approx(compute_mcnemar_p_value(1050, 950))


def test_interval_of_binary_scores_is_agresti_coull():
    assert compute_mean_interval(np.repeat([1.0, 0.0], [15, 35]), 1) == pytest.approx(
        (0.1903, 0.4383), abs=2e-4
    )


@pytest.mark.parametrize("shape_count", [8, 200])
def test_interval_covers_the_mean_when_a_few_shapes_always_fail(shape_count):
    rng = np.random.default_rng(0)
    scores = np.where(
        rng.random((400, shape_count)) < 0.1, 1, rng.binomial(35, 0.05, (400, shape_count)) / 35
    )
    lows, highs = np.array([compute_mean_interval(row, 1) for row in scores]).T
    assert np.mean((lows <= 0.145) & (highs >= 0.145)) >= 0.93
