import numpy as np

from tests.water.pipeline_harness import PipelineHarness, generate_series, make_reading

NORMAL = {"chl": 3, "do": 8}
HYPOXIC = {"chl": 3, "do": 0.5}


def generate_hypoxia(start_h, end_h):
    return generate_series(start_h, end_h, noise=0.1, **HYPOXIC)


def test_backlog_after_newest_reading_records_hypoxia_as_in_order():
    readings = generate_series(0, 10, **NORMAL) + generate_hypoxia(10, 18) + generate_series(18, 48, **NORMAL)
    in_order = PipelineHarness().send_readings(*readings)
    newest_first = PipelineHarness().send_readings(*readings[:10], readings[-1]).send_readings(*readings[10:-1])
    assert len(in_order.get_current_alerts("hypoxia")) == 2
    assert newest_first.revise_results().get_current_alerts("hypoxia") == in_order.get_current_alerts("hypoxia")
    assert [row[2] for row in newest_first.get_alerts("hypoxia", "notify")] == [1, 1]


def test_readings_after_a_future_timestamp_fire_an_active_alert():
    harness = PipelineHarness().send_readings(*generate_series(0, 10, **NORMAL), make_reading(30, **NORMAL))
    for reading in generate_hypoxia(10, 14):
        harness.send_readings(reading).revise_results()
    assert harness.get_alerts("hypoxia") == [(11, "firing")]
    assert "hypoxia" in harness.get_view("bay")["alerts"]["rule"]


def test_alert_that_starts_earlier_keeps_its_id_and_acknowledgement():
    harness = PipelineHarness().send_readings(*generate_series(0, 10, **NORMAL), *generate_hypoxia(20, 30))
    harness.execute_command("ack", rule="hypoxia")
    ((_, _, alert_id),) = harness.get_current_alerts("hypoxia", "alert_id")
    harness.send_readings(*generate_hypoxia(10, 20)).restart_pipeline().revise_results()
    assert harness.get_current_alerts("hypoxia", "alert_id") == [(11, "firing", alert_id)]
    assert harness.get_alerts("hypoxia", "notify") == [(21, "firing", 1), (11, "firing", 0)]
    active_alerts = harness.get_view("bay")["alerts"]
    assert active_alerts["acknowledged"][active_alerts["rule"] == "hypoxia"].tolist() == [True]


def test_revision_keeps_learned_outputs():
    readings = generate_series(0, 48, noise=0.3, **NORMAL)
    harness = PipelineHarness().send_readings(*readings[48:]).send_readings(*readings[:48])
    on_arrival = harness.results
    revised = harness.revise_results().results
    for name in ("neuron", "map_class", "confidence", "novelty"):
        np.testing.assert_array_equal(revised[name], on_arrival[name])


def test_revision_uses_snapshots_from_before_a_config_change():
    readings = generate_series(0, 400, noise=0.1, **NORMAL)
    harness = PipelineHarness().send_readings(*readings[:600]).send_readings(*readings[601:])
    harness.restart_pipeline(alerts={"rules": {"low": {"variable": "do", "below": 20, "hold_h": 0}}})
    harness.send_readings(readings[600]).revise_results()
    assert harness.get_current_alerts("low") == [(300, "firing")]
    harness.restart_pipeline(alerts={}).send_readings(make_reading(399.25, **HYPOXIC)).revise_results(max_page_count=1)
    assert not harness.pipeline.reviser.stale_series_count


def test_day_with_a_rollup_is_neither_learned_nor_stored_again():
    readings = generate_series(2, 24, **NORMAL)
    harness = PipelineHarness().send_readings(*readings, make_reading(100, **NORMAL))
    results = harness.results
    day = results["time"][:1].astype("datetime64[D]").astype("datetime64[us]")
    harness.history.tables["rollups"] = [{"time": day, "station": results["station"][:1]}]
    harness.history.tables["results"] = [{name: column[-1:] for name, column in results.items()}]
    learned_count = harness.pipeline.get_status()["learned"]
    harness.send_readings(*readings)
    assert len(harness.results["time"]) == 1
    assert harness.pipeline.get_status()["learned"] == learned_count
    assert ["rollup" in rejection.reason for rejection in harness.history.rejected] == [True] * len(readings)


def test_trusted_sonde_stays_trusted_in_a_revision():
    readings = generate_series(0, 20, do=8, sonde_depth=lambda hour: 2 if hour < 10 else 0.3)
    harness = PipelineHarness(variables={"chl": "ug/L", "do": "mg/L", "sonde_depth": "m"})
    harness.send_readings(*readings[1:30]).execute_command("trust", station="a")
    harness.send_readings(*readings[30:], readings[0]).revise_results()
    assert harness.results["do_flag"][20:].tolist() == [4] * 10 + [1] * 10
