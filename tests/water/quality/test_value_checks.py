import pytest

from tests.water.pipeline_harness import UNITS, PipelineHarness, generate_series, make_reading


def compute_flags(values, name="chl", step_h=1, **settings):
    readings = [
        make_reading(index * step_h, sal=30 + index / 100, **{name: value}) for index, value in enumerate(values)
    ]
    return PipelineHarness(**settings).send_readings(*readings).results[f"{name}_flag"].tolist()


@pytest.mark.parametrize(
    ("tests", "values", "expected"),
    [
        ({}, [3, -5, None, 9999, 3], [1, 4, 9, 4, 1]),
        ({}, [3, 3.1, 80, 3.2, 3.3], [1, 1, 3, 1, 1]),
        ({}, [3, 3.1, 80, 85, 90], [1, 1, 3, 1, 1]),
        ({}, [3, 3.1, None, 80, None, 3], [1, 1, 9, 3, 9, 1]),
        ({"spike": False}, [3, 3.1, 80, 3.2], [1, 1, 1, 1]),
        ({"spike": {"suspect": 2, "fail": 5}}, [3, 6, 3, 9, 3], [1, 3, 1, 4, 1]),
        ({"range": [0, 10], "suspect_range": [1, 5]}, [0, 1, 5, 6, 10, 11], [3, 1, 1, 3, 3, 4]),
        ({"rate_per_h": {"suspect": 1, "fail": 3}}, [1, 2, 4, 8, 8.5], [1, 1, 3, 4, 1]),
        ({"flat_line": {"suspect_h": 3, "fail_h": 5}}, [2, 2, 2, 2, None, 2, 2.1], [1, 1, 1, 3, 9, 4, 1]),
        ({"climatology": [{"months": [11], "range": [1, 4]}, {"months": [6], "range": [8, 9]}]}, [3, 5], [1, 3]),
    ],
)
def test_value_tests_set_expected_flags(tests, values, expected):
    assert compute_flags(values, qc={"variables": {"chl": tests}}) == expected


def test_default_thresholds_are_converted_to_configured_unit():
    assert compute_flags([70, 71, 200], "temp", variables=UNITS | {"temp": "degF"}) == [1, 1, 4]


def test_failed_values_are_stored_but_neither_train_nor_alert():
    harness = PipelineHarness().send_readings(
        *generate_series(0, 10, chl=3, temp=20), *generate_series(10, 20, chl=5000, temp=20)
    )
    assert harness.results["chl"].max() > 4000
    assert harness.get_view("map")["weights"][:, 0].max() < 4
    assert harness.results["state"][-1] == ""
    assert harness.get_alerts("eutrophic") == []


def test_first_reading_after_gap_skips_history_tests():
    harness = PipelineHarness().send_readings(*generate_series(0, 5, chl=3), *generate_series(100, 101, chl=80))
    assert harness.results["chl_flag"][-2:].tolist() == [2, 1]


def test_variable_aliases_get_default_tests_and_alerts():
    variables = {"chl": "ug/L", "oxygen": "mg/L", "do_bottom": "ug/L", "do_change": "mg/L", "water_temp": "degF"}
    harness = PipelineHarness(variables=variables).send_readings(
        *generate_series(0, 3, oxygen=1, do_bottom=1500, do_change=0.1, water_temp=200)
    )
    assert harness.get_alerts("hypoxia", "variable") == [(1, "firing", "oxygen"), (1, "firing", "do_bottom")]
    assert set(harness.results["water_temp_flag"]) == {4}


def send_constant_readings():
    return PipelineHarness().send_readings(
        *generate_series(0, 100, noise=0, chl=3.3, do=0.0, temp=lambda hour: 20 + hour / 100)
    )


def test_flat_line_fails_and_fires_no_data_alert():
    harness = send_constant_readings()
    assert harness.results["chl_flag"][[11, 12, 96]].tolist() == [1, 3, 4]
    assert harness.get_alerts("silence", "variable") == [(71.5, "firing", "chl")]


def test_anoxia_passes_flat_line_test():
    harness = send_constant_readings()
    assert set(harness.results["do_flag"]) == {1}
    assert harness.get_alerts("hypoxia") == [(1, "firing")]


@pytest.mark.parametrize(("decimals", "suspect_h", "fail_h"), [(1, 120, 240), (2, 12, 168)])
def test_flat_line_durations_depend_on_resolution(decimals, suspect_h, fail_h):
    values = [7.5 + 10**-decimals * (hour % 3) for hour in range(10)] + [7.6] * 250
    harness = PipelineHarness(variables={"chl": "ug/L", "ph": "pH"})
    harness.send_readings(*(make_reading(hour, ph=round(value, decimals)) for hour, value in enumerate(values)))
    flags = harness.results["ph_flag"][10:].tolist()
    assert (flags.index(3), flags.index(4)) == (suspect_h, fail_h)


def test_value_in_tenths_is_not_flat_before_its_first_step():
    harness = PipelineHarness(variables={"chl": "ug/L", "ph": "pH"})
    harness.send_readings(*generate_series(0, 48, noise=0, ph=7.7))
    assert set(harness.results["ph_flag"]) == {1}


def test_group_has_its_own_tests():
    group_qc = {"variables": {"chl": {"range": [0, 10]}}, "location": {"lat": [26, 28]}}
    harness = PipelineHarness(groups={"upper": {"stations": ["b", "c"], "qc": group_qc}})
    harness.send_readings(
        make_reading(0, station="a", chl=30, lat=40, lon=-82),
        make_reading(0, station="b", chl=30, lat=27, lon=-82),
        make_reading(0, station="c", chl=3, lat=40, lon=-82),
    )
    assert harness.results["qc"].tolist() == ["", "chl:gross_range", "chl:location"]
