import numpy as np
import pytest

from somstream.core.packing import pack
from tests.water.estimation.estuary import (
    CHL,
    OXYGEN,
    PH,
    VARIABLES,
    generate_values,
    hide_values,
    run_values,
    send_values,
)

HOURS = np.arange(6000)
IS_GAP = (HOURS >= 720) & (HOURS % 97 < 24)


def compute_coverage(results, values, rows):
    is_covered = (results["do_estimate_low"] <= values[:, OXYGEN]) & (values[:, OXYGEN] <= results["do_estimate_high"])
    return is_covered[rows].mean()


def test_estimates_fill_gaps_with_calibrated_intervals():
    values = generate_values(len(HOURS))
    results = run_values(hide_values(values, IS_GAP, OXYGEN)).results
    assert np.array_equal(np.isfinite(results["do_estimate"]), IS_GAP)
    assert np.array_equal(results["estimated"] == "do", IS_GAP)
    assert np.isnan(results["do"][IS_GAP]).all()
    # Oxygen has a standard deviation of 1.5, and its noise and that of pH leave 0.25 unexplained.
    assert np.std((results["do_estimate"] - values[:, OXYGEN])[IS_GAP]) < 0.35
    assert 0.85 < compute_coverage(results, values, IS_GAP) < 0.95


def test_interval_widens_when_the_best_predictor_is_missing_too():
    values = generate_values(len(HOURS))
    with_ph = run_values(hide_values(values, IS_GAP, OXYGEN)).results
    without_ph = run_values(hide_values(values, IS_GAP, [OXYGEN, PH])).results
    widths = [np.nanmean(results["do_estimate_high"] - results["do_estimate_low"]) for results in (with_ph, without_ph)]
    assert widths[1] > 1.5 * widths[0]
    assert 0.83 < compute_coverage(without_ph, values, IS_GAP) < 0.96


@pytest.mark.parametrize("interval_h", [0.25, 3])
def test_other_reporting_intervals_get_estimates(interval_h):
    hours = np.arange(0, 2000, interval_h)
    values = np.column_stack([np.interp(hours, HOURS, column) for column in generate_values(len(HOURS)).T])
    is_gap = hours >= 1950
    results = run_values(hide_values(values, is_gap, OXYGEN), hours).results
    assert np.abs(results["do_estimate"] - values[:, OXYGEN])[is_gap].mean() < 0.4


def test_variable_that_a_station_never_measured_gets_no_estimate():
    harness = run_values(generate_values(1000))
    results = send_values(harness, hide_values(generate_values(1000), slice(None), CHL), station="b").results
    assert np.isnan(results["chl_estimate"]).all()


def test_estimates_end_after_30_days():
    results = run_values(hide_values(generate_values(2000), slice(1000, None), CHL)).results
    assert np.flatnonzero(np.isfinite(results["chl_estimate"])).tolist() == list(range(1000, 1720))


def test_failed_values_are_estimated_and_not_learned():
    values = generate_values(1200)
    missing = run_values(hide_values(values, slice(1000, 1050), OXYGEN))
    values[1000:1050, OXYGEN] = 900
    failed = run_values(values)
    assert set(failed.results["do_flag"][1000:1050]) == {4}
    np.testing.assert_array_equal(failed.results["do_estimate"], missing.results["do_estimate"])
    assert pack(failed.pipeline.estimator.get_state()) == pack(missing.pipeline.estimator.get_state())


def test_late_readings_change_no_model():
    values = generate_values(1000)
    harness = run_values(values)
    state = pack(harness.pipeline.estimator.get_state())
    send_values(harness, hide_values(values[:200], slice(0, None, 2), OXYGEN), np.arange(700, 900) + 0.1)
    assert pack(harness.pipeline.estimator.get_state()) == state


def test_estimate_below_threshold_fires_no_alert_and_is_not_negative():
    values = generate_values(1100)
    values[1000:, PH] -= np.minimum(np.arange(100) / 50, 1.2)
    harness = run_values(hide_values(values, slice(1000, None), OXYGEN))
    assert np.nanmin(harness.results["do_estimate"]) < 2
    assert np.nanmin(harness.results["do_estimate_low"]) >= 0
    assert harness.get_alerts("hypoxia") == harness.get_alerts("hypoxia_risk") == []


def test_restart_in_a_gap_equals_an_uninterrupted_run():
    values = hide_values(generate_values(1100, mean_oxygen=4), slice(990, 1030), CHL)
    restarted = send_values(run_values(values[:1000]).restart_pipeline(), values[1000:], HOURS[1000:1100])
    for column in ("chl_estimate", "chl_estimate_high", "hypoxia_probability"):
        np.testing.assert_array_equal(restarted.results[column], run_values(values).results[column])


def test_changed_variables_start_new_models():
    harness = run_values(generate_values(500))
    assert harness.restart_pipeline().pipeline.get_status()["scores"]
    assert not harness.restart_pipeline(variables=VARIABLES | {"sal": "psu"}).pipeline.get_status()["scores"]


@pytest.mark.parametrize("settings", [{"sampling": "survey"}, {"estimates": {"enabled": False}}])
def test_stream_without_estimates_has_no_estimate_columns(settings):
    assert not {"do_estimate", "hypoxia_probability"} & set(run_values(generate_values(30), **settings).results)


def test_series_beyond_the_limit_are_reported_and_state_is_bounded():
    harness = run_values(generate_values(30), estimates={"max_series": 1})
    send_values(harness, generate_values(30), station="b")
    (problem,) = harness.pipeline.get_status()["problems"]
    assert "1 series" in problem
    assert "estimates.max_series" in problem
    assert len(pack(harness.pipeline.estimator.get_state())) < 150_000
