import numpy as np
import pytest

from somstream.water.series import MAX_SERIES_PER_STATION, parse_layer_name
from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness, generate_series, make_reading, sort_by_time


def generate_profiles(depths, spacing_h, period_h=1, cycle_count=20, jitter=0.0):
    """Return repeated depth profiles. The deepest water is hypoxic from cycle 10."""
    rng = np.random.default_rng(0)
    return [
        make_reading(
            cycle * period_h + index * spacing_h,
            depth=round(depth + rng.normal(0, jitter), 2),
            do=(0.8 if depth == max(depths) and cycle >= 10 else 7) + rng.random() / 10,
        )
        for cycle in range(cycle_count)
        for index, depth in enumerate(depths)
    ]


@pytest.mark.parametrize("jitter", [0, 0.03])
@pytest.mark.parametrize(
    ("depths", "spacing_h"),
    [((1, 8, 10), 1 / 30), ((10, 8, 1), 1 / 30), ((8, 10), 0), ((8, 10), 0.5), (range(1, 31), 0.01)],
)
def test_each_profile_depth_is_separate_series(depths, spacing_h, jitter):
    readings = generate_profiles(depths, spacing_h, jitter=jitter)
    harness = PipelineHarness().send_readings(*readings)
    [(hour, _, depth)] = harness.get_alerts("hypoxia", "depth")
    assert int(hour) == 11
    assert depth == pytest.approx(max(depths), abs=0.2)
    assert len(harness.pipeline.series_registry) == len(depths)
    assert harness.get_alerts("silence") == []
    assert harness.restart_pipeline().send_readings(*readings).history.totals["repeats"] == len(readings)


def test_each_survey_profile_depth_is_separate_series():
    harness = PipelineHarness(sampling="survey").send_readings(*generate_profiles((10, 8, 1), 0.1, period_h=720))
    assert harness.get_alerts("hypoxia", "depth") == [(7200, "firing", 10)]


def test_similar_bottom_depths_share_one_series():
    visits = [make_reading(720 * visit_index, depth=depth, do=1) for visit_index, depth in enumerate([9, 10, 8] * 6)]
    harness = PipelineHarness(sampling="survey").send_readings(*visits, make_reading(720 * 18, depth=10.5, do=7))
    assert harness.get_alerts("hypoxia", "depth") == [(0, "firing", 9), (720 * 18, "resolved", 9)]


@pytest.mark.parametrize("step_h", [1 / 60, 0.25, 1, 6])
def test_tide_and_daily_lift_do_not_split_series(step_h):
    def compute_depth(hour):
        return 10 + 1.5 * np.sin(hour / 12.42 * 2 * np.pi) - 0.9 * (hour % 24 == 12)

    assert (
        len(
            PipelineHarness()
            .send_readings(*generate_series(0, 100, step_h, depth=compute_depth, do=7))
            .pipeline.series_registry
        )
        == 1
    )


@pytest.mark.parametrize("spacing_h", [0, 1 / 30])
def test_named_layer_has_separate_tests_and_alerts(spacing_h):
    surface = [reading | {"replicate": "Surface"} for reading in generate_series(0, 9, chl=40, do=7)]
    bottom = [reading | {"replicate": "bottom"} for reading in generate_series(spacing_h, 9, chl=3, do=1)]
    harness = PipelineHarness().send_readings(*sort_by_time(surface, bottom)).restart_pipeline()
    assert harness.get_alerts("eutrophic", "replicate") == [(3, "firing", "surface")]
    [(_, _, reason)] = harness.get_alerts("hypoxia", "reason")
    assert reason.startswith('Layer "bottom": do is')
    assert set(harness.results["qc"]) == {""}
    past_view = harness.pipeline.get_views_at(harness.history, np.datetime64(START_S + 8 * HOUR_S, "s"))["bay"]
    for view in (past_view, harness.get_view("bay")):
        assert sorted(view["alerts"]["replicate"]) == ["bottom", "surface"]


def test_clear_replicate_of_same_visit_does_not_resolve_alert():
    harness = PipelineHarness(sampling="survey").send_readings(
        make_reading(0, do=1, replicate="A"), make_reading(0.1, do=3, replicate="B")
    )
    assert harness.send_readings(make_reading(720, do=3, replicate="B")).get_alerts("hypoxia") == [
        (0, "firing"),
        (720, "resolved"),
    ]


def test_bare_b_beside_unlabeled_samples_is_bottom_layer():
    visits = [
        reading
        for day, label in enumerate(["B", "b", "B R", "bottom"])
        for reading in (make_reading(168 * day, do=1, replicate=label), make_reading(168 * day + 2, do=7))
    ]
    harness = PipelineHarness(sampling="survey").send_readings(*visits)
    assert harness.get_alerts("hypoxia", "replicate") == [(0, "firing", "bottom")]


def test_layer_names_are_distinguished_from_replicate_names():
    for replicate in ("", "2", "B", "B-2", "B R", "rep1", "Field Duplicate", "III", "S1", "3fa85f64", "LAB-2021-17"):
        assert parse_layer_name(replicate) == ""
    for replicate in ("bottom", "Bottom 2", "bottom-2", "BOTTOM_A", "bottom1", "bottom dup"):
        assert parse_layer_name(replicate) == "bottom"
    assert list(map(parse_layer_name, ["near bottom", "Oberfläche", "S", "0.5 m"])) == [
        "near bottom",
        "oberfläche",
        "s",
        "0.5 m",
    ]


def test_series_count_per_station_is_limited():
    harness = PipelineHarness().send_readings(
        *generate_profiles(range(1, 200), 0.001, cycle_count=5), make_reading(6, replicate="bottom", do=7)
    )
    assert len(harness.pipeline.series_registry) == MAX_SERIES_PER_STATION
    assert not harness.history.rejected
