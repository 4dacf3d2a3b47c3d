import numpy as np
import pytest

from tests.water.pipeline_harness import UNITS, PipelineHarness, generate_series, make_reading, sort_by_time

SONDE_UNITS = UNITS | {"sonde_depth": "m"}


def test_location_test_flags_jumps_and_positions_out_of_bounds():
    positions = [(27, -82), (27.001, -82), (0, 0), (27.1, -82), (27.1, -82), (45, -82)]
    harness = PipelineHarness(qc={"location": {"lat": [26, 28]}})
    harness.send_readings(
        *(make_reading(hour, chl=3 + hour / 10, lat=lat, lon=lon) for hour, (lat, lon) in enumerate(positions))
    )
    assert harness.results["chl_flag"].tolist() == [1, 1, 1, 3, 1, 4]


def test_location_bounds_may_cross_antimeridian():
    harness = PipelineHarness(qc={"location": {"lon": [179.8, -179.8], "step_m": False}})
    harness.send_readings(
        *(make_reading(hour, chl=3 + hour / 10, lat=-17, lon=lon) for hour, lon in enumerate([179.9, -179.9, -179, 0]))
    )
    assert harness.results["chl_flag"].tolist() == [1, 1, 4, 4]


def test_out_of_water_flag_clears_in_shallow_fresh_water():
    harness = PipelineHarness(variables=SONDE_UNITS).send_readings(
        *generate_series(0, 5, sal=0, sonde_depth=0), *generate_series(5, 9, sal=0.1, sonde_depth=0.4)
    )
    assert harness.results["sal_flag"].tolist() == [4] * 10 + [1] * 8


@pytest.mark.parametrize(("tide_m", "step_h"), [(0.1, 0.25), (1, 1), (4, 0.5), (4, 1)])
def test_tide_does_not_flag_moved_sonde(tide_m, step_h):
    readings = generate_series(
        0, 300, step_h, sonde_depth=lambda hour: 5 + tide_m * np.cos(hour / 12.42 * 2 * np.pi), chl=3
    )
    is_retained = np.random.default_rng(0).random(len(readings)) > 0.1
    harness = PipelineHarness(variables=SONDE_UNITS).send_readings(
        *(reading for reading, should_retain in zip(readings, is_retained, strict=True) if should_retain)
    )
    assert harness.results["chl_flag"].max() < 3


@pytest.mark.parametrize(
    ("name", "variable_config", "key", "factor"),
    [
        ("depth", "m", "depth", 1),
        ("depth", {"unit": "m", "from": "Depth m"}, "Depth m", 1),
        ("sonde_depth", {"unit": "m", "from": "Depth"}, "depth", 1),
        ("depth_ft", "ft", "depth_ft", 1 / 0.3048),
        ("d", {"unit": "cm", "from": "Sensor depth"}, "d", 100),
    ],
)
def test_sonde_depth_is_recognized_under_any_name(name, variable_config, key, factor):
    readings = generate_series(0, 10, do=7, **{key: 0.94 * factor}) + generate_series(
        10, 20, do=1, **{key: 0.3 * factor}
    )
    harness = PipelineHarness(variables=UNITS | {name: variable_config}).send_readings(*readings)
    assert harness.get_alerts("moved_sonde") == [(10.5, "firing")]
    assert harness.get_alerts("hypoxia") == []
    assert np.isnan(harness.results["depth"]).all()


def test_secchi_depth_is_not_sonde_depth():
    harness = PipelineHarness(variables=UNITS | {"secchi_depth": "m"})
    harness.send_readings(
        *generate_series(0, 10, do=7, secchi_depth=2), *generate_series(10, 20, do=1, secchi_depth=0.3)
    )
    assert harness.get_alerts("moved_sonde") == []
    assert harness.get_alerts("hypoxia") == [(11, "firing")]


def test_maintenance_window_uses_stream_timezone_and_listed_stations():
    window = {"stations": "a", "start": "2023-11-14T19:00:00", "end": "2023-11-15T05:00:00"}  # hours 1.8 to 11.8
    harness = PipelineHarness(maintenance=[window], timezone="America/New_York")
    harness.send_readings(*sort_by_time(generate_series(0, 11, chl=50), generate_series(0, 11, station="b", chl=50)))
    assert harness.get_alerts("eutrophic", "station") == [(3, "firing", "b")]
    assert harness.results["qc"][harness.results["station"] == "a"][3:5].tolist() == ["", "chl:maintenance"]


@pytest.mark.parametrize(
    ("start", "extra_values", "hour"), [(12, {}, 36.5), (9000, {}, 9001), (9000, {"sonde_depth": 0.3}, 9001)]
)
@pytest.mark.parametrize("last", [{"sonde_depth": 0.2, "sal": 30}, {"sonde_depth": 0, "sal": 0}])
def test_sonde_flag_expires_without_recent_sensor_input(last, start, extra_values, hour):
    harness = PipelineHarness(variables=SONDE_UNITS).send_readings(
        *generate_series(0, 10, sonde_depth=3, sal=30, do=7), *generate_series(10, 12, do=7, **last)
    )
    assert harness.restart_pipeline().send_readings(
        *generate_series(start, start + 30, do=1, **extra_values)
    ).get_alerts("hypoxia") == [(hour, "firing")]
    assert not {"moved_sonde", "out_of_water"} & set(harness.get_view("bay")["alerts"]["rule"])


def test_out_of_water_flag_persists_after_gap_if_sonde_reads_air():
    harness = PipelineHarness().send_readings(
        *generate_series(0, 10, sal=30, do=7),
        *generate_series(10, 12, sal=0, do=7),
        *generate_series(900, 910, sal=0, do=1),
    )
    assert harness.get_alerts("out_of_water") == [(10.5, "firing")]
    assert harness.get_alerts("hypoxia") == []


def test_sudden_salinity_drop_flags_out_of_water():
    harness = PipelineHarness().send_readings(
        *generate_series(0, 9, sal=30, chl=3),
        *generate_series(9, 15, sal=0.01, chl=50),
        *generate_series(15, 20, sal=30, chl=3),
    )
    assert harness.get_alerts("out_of_water") == [(9.5, "firing"), (18, "resolved")]
    assert harness.get_alerts("eutrophic") == []


def test_gradual_salinity_drop_passes():
    harness = PipelineHarness().send_readings(*generate_series(0, 50, sal=lambda hour: 20 * np.exp(-hour / 5), chl=3))
    assert set(harness.results["chl_flag"]) == {1}


@pytest.mark.parametrize("new_depth_m", [1.95, 1.05, 4])
def test_redeployed_sonde_is_suspect_and_still_fires_hypoxia(new_depth_m):
    harness = PipelineHarness(variables=SONDE_UNITS).send_readings(
        *generate_series(0, 10, sonde_depth=1.5, do=7),
        *generate_series(10, 16, sonde_depth=new_depth_m, do=7),
        *generate_series(16, 28, sonde_depth=new_depth_m, do=0.8),
    )
    assert set(harness.results["do_flag"][20:]) == {3}
    assert harness.get_alerts("moved_sonde") == [(10.5, "firing")]
    assert harness.get_alerts("hypoxia") == [(17, "firing")]


def test_moved_sonde_flag_clears_after_settling_time():
    harness = PipelineHarness(variables=SONDE_UNITS).send_readings(
        *generate_series(0, 10, sonde_depth=3, do=7), *generate_series(10, 40, sonde_depth=1.5, do=1)
    )
    assert harness.get_alerts("moved_sonde") == [(10.5, "firing"), (37, "resolved")]
    assert harness.get_alerts("hypoxia") == [(35, "firing")]


@pytest.mark.parametrize(("action", "expected_alerts"), [("ack", []), ("trust", [(13, "firing")])])
def test_lifted_sonde_is_used_again_when_trusted_but_not_when_acknowledged(action, expected_alerts):
    moved_readings = generate_series(10, 30, sonde_depth=0.3, do=1)
    harness = PipelineHarness(variables=SONDE_UNITS).send_readings(
        *generate_series(0, 10, sonde_depth=3, do=7), *moved_readings[:4]
    )
    harness.execute_command(action, station="a")
    assert harness.send_readings(*moved_readings[4:]).get_alerts("hypoxia") == expected_alerts


def test_batch_of_only_duplicates_is_accepted_with_maintenance_window():
    harness = PipelineHarness(maintenance=[{"start": "2023-11-14T19:00:00", "end": "2023-11-15T05:00:00"}])
    harness.send_readings(make_reading(0, chl=3)).send_readings(make_reading(0, chl=3))
    assert harness.history.totals["repeats"] == 1
