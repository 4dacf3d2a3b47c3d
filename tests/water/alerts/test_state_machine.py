from tests.water.pipeline_harness import START_S, PipelineHarness, generate_series


def test_data_gap_neither_completes_hold_nor_resolves_alert():
    harness = PipelineHarness().send_readings(
        *generate_series(0, 2, chl=30),
        *generate_series(50, 60, chl=30),
        *generate_series(60, 65, chl=3),
        *generate_series(200, 210, chl=3),
    )
    assert harness.get_alerts("eutrophic") == [(53, "firing")]
    assert harness.send_readings(*generate_series(210, 300, temp=20)).get_alerts("eutrophic") == [(53, "firing")]


def test_backfill_is_stored_and_learned_without_changing_alerts():
    # The arrival time confirms the jump to hour 100. Unconfirmed, the return to hour 5 would be a clock correction.
    arrival_s = START_S + 110 * 3600
    harness = (
        PipelineHarness()
        .send_readings(*generate_series(0, 5, chl=30), *generate_series(100, 110, chl=30), arrival_s=arrival_s)
        .send_readings(*generate_series(5, 100, chl=3), arrival_s=arrival_s)
    )
    assert harness.get_alerts("eutrophic") == [(3, "firing")]
    assert harness.history.totals["late"] == 190
    assert harness.get_view("map")["learned"] == len(harness.results["time"]) == 220
    assert harness.get_view("bay")["stations"]["state"].tolist() == ["high"]
