import pytest

from tests.support import water_cases
from tests.support.requirements import require_real_data


@pytest.fixture(autouse=True)
def _require_water_data():
    require_real_data("water")


def test_brisbane_alerts_cover_all_episodes_at_low_rate():
    metrics = water_cases.measure_brisbane_alerts()
    assert metrics["episodes"] == metrics["alerted"] == 7
    assert metrics["eutrophic"] <= 1
    assert metrics["all"] <= 2


def test_piney_point_alerts_on_first_survey_above_bound():
    assert water_cases.measure_piney_point_delay_days() == 0


@pytest.mark.parametrize("kind", ["som", "kmer"])
def test_learning_does_not_hide_slow_bloom(kind):
    bloom = water_cases.measure_slow_bloom(kind)
    assert bloom["recall"] >= 0.95
    assert bloom["false_positives"] <= 0.05
    assert 60 < bloom["novelty_day"] < 150 < water_cases.measure_slow_bloom(kind, factor=1)["novelty_day"]


@pytest.mark.parametrize("kind", ["som", "kmer"])
@pytest.mark.parametrize("series", water_cases.SERIES_FILES)
def test_map_agrees_with_scale_and_few_values_are_flagged(series, kind):
    config = water_cases.load_series_config(series, model={"kind": kind})
    results, _ = water_cases.run_pipeline(config, water_cases.load_series_readings(series))
    assert min(water_cases.compute_class_agreement(results, config.scale.classes).values()) >= 0.9
    assert (results["chl_flag"] == 3).mean() < 0.005


def test_sonde_in_bucket_fires_moved_sonde_instead_of_hypoxia():
    assert water_cases.run_oxygen_drop_case(steady_depth=False) == ["moved_sonde"]


def test_oxygen_drop_at_steady_depth_fires_hypoxia():
    fired_rules = water_cases.run_oxygen_drop_case(steady_depth=True)
    assert "hypoxia" in fired_rules
    assert "moved_sonde" not in fired_rules
