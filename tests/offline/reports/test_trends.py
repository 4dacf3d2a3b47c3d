import numpy as np
import pymannkendall
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.offline.reports.trends import run_seasonal_test


@given(st.integers(0, 999), st.floats(-0.3, 0.3))
def test_seasonal_test_equals_pymannkendall_with_gaps_and_ties(seed, slope):
    rng = np.random.default_rng(seed)
    means = (slope * np.arange(9)[:, None] + np.sin(np.arange(12)) + rng.normal(size=(9, 12))).round(1)
    means[rng.random(means.shape) < 0.2] = np.nan
    expected = pymannkendall.seasonal_test(means.ravel(), period=12)
    trend = run_seasonal_test(means, first_year=2000)
    assert trend.slope_per_year == pytest.approx(expected.slope)
    assert trend.p_value == pytest.approx(expected.p, abs=1e-12)


def test_four_years_are_too_few_for_a_trend():
    assert run_seasonal_test(np.arange(48.0).reshape(4, 12), first_year=2000) is None
