from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness, generate_series, make_reading


def test_silenced_alert_is_recorded_and_notified_when_silence_ends():
    harness = PipelineHarness().send_readings(make_reading(0, chl=3))
    harness.execute_command("silence", station="a", rule="eutrophic", hours=6)
    harness.send_readings(*generate_series(1, 7, chl=30, do=1)).restart_pipeline()
    assert harness.get_alerts("eutrophic", "notify") == [(4, "firing", 0)]
    assert harness.get_alerts("hypoxia", "notify") == [(2, "firing", 1)]
    for hour in (5, 7, 7.1):
        harness.handle_tick(START_S + hour * HOUR_S)
    assert harness.get_alerts("eutrophic", "notify") == [(4, "firing", 0), (6.5, "firing", 1)]
