"""`FieldRenderer`, and the latest station values that it renders."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.core.errors import ConfigError
from somstream.core.packing import pack, unpack
from somstream.core.pipeline import PipelineOutput
from somstream.core.table import concatenate_tables, select_rows
from somstream.fields import patch_evaluator
from somstream.fields.wire import class_image, field_image, uncertainty_image
from somstream.water.batch import QualityResult, ReadingBatch, Readings, convert_to_unix_seconds
from somstream.water.config.stream import WaterConfig
from somstream.water.event_time import EventTimeTracker
from somstream.water.series import SeriesRegistry
from somstream.water.stream import open_field_renderer
from somstream.water.stream_clock import StreamClock
from tests.fields.fixtures import HOUR, MINUTE, START_TIME, generate_readings, write_square_mask
from tests.support.in_memory_history import InMemoryHistory

DAY = 24 * HOUR


class RendererHarness:
    """A renderer and the stages that feed its station values. Other attributes are those of the renderer."""

    def __init__(self, variables=None, **field_options):
        variables = variables or {"chl": "ug/L", "temp": "degC"}
        section = {"kind": "water", "scale": "estuary", "variables": variables, "field": field_options}
        config = WaterConfig.model_validate(section)
        self.renderer = open_field_renderer(config, ["clear", "bloom"])
        self.series_registry = SeriesRegistry()
        self.event_time_tracker = EventTimeTracker(config)
        self.stream_clock = StreamClock(self.series_registry)

    def __getattr__(self, name):
        return getattr(self.renderer, name)


def send_readings(renderer, table):
    """Update the station values without quality control, and return (row, snapshot) for each area sample."""
    values = np.column_stack([table["chl"], table["temp"]])
    optional_columns = {name: table[name] for name in ("lat", "lon", "depth")}
    readings = Readings.from_columns(table["time"], table["station"], values, **optional_columns)
    partition_indices = np.array([int(station[1:]) for station in table["station"]], int)
    batch = ReadingBatch(readings, convert_to_unix_seconds(readings.time), partition_indices, None, Counter(), [])
    renderer.series_registry.assign_series(batch)
    renderer.event_time_tracker.assign_event_times(batch)
    renderer.stream_clock.assign_clock_times(batch)
    batch.quality = QualityResult(None, None, values, values, np.zeros(len(values)))
    return [(row, snapshot) for row, snapshot, _ in renderer.station_values.record_batch(batch, lambda: False)]


def classify_by_chlorophyll(values):
    return np.where(np.isnan(values[:, 0]), -1, values[:, 0] > 20)


def render_views(renderer, include_unchanged=False):
    render = renderer.create_view_renderer(include_unchanged)
    return render(classify_by_chlorophyll) if render else {}


def get_fresh_stations(renderer, variable="chl"):
    return set(render_views(renderer, include_unchanged=True)[f"field/{variable}"]["live"])


# Views


def test_published_views_show_bloom_at_its_position(tmp_path):
    renderer = RendererHarness(mask=write_square_mask(tmp_path))
    readings = generate_readings(3)
    send_readings(renderer, readings)
    views = {key: unpack(pack(view, compress=True)) for key, view in render_views(renderer).items()}
    grid = views["grid"]
    image = field_image(views["field/chl"])

    peak_row, peak_column = np.argwhere(image == np.nanmax(image)).mean(axis=0)
    peak_xy = np.add(grid["origin"], np.array([peak_column + 0.5, -peak_row - 0.5]) * grid["cell_m"])
    peak_station = grid["stations"].index(readings["station"][readings["chl"].argmax()])
    assert np.linalg.norm(peak_xy - grid["stations_xy"][peak_station]) < 2500
    assert np.array_equal(np.isnan(image), ~grid["water"])
    assert np.nanmin(image) > 0
    assert np.nanmin(uncertainty_image(views["field/chl"])) >= 1
    assert np.mean((class_image(views["field/trophic"]) == (image > 20))[grid["water"]]) > 0.99
    assert "leave-one-out error a factor of" in views["field/chl"]["summary"]


def test_view_matches_exact_field_within_one_quantization_step(tmp_path):
    renderer = RendererHarness(mask=write_square_mask(tmp_path), cell_m=40)
    readings = generate_readings(1)
    readings["temp"] += np.random.default_rng(0).normal(0, 0.3, 20)
    send_readings(renderer, readings)
    snapshot, geometry = renderer.get_snapshot_at(None, None)
    exact_image = renderer.build_raster(snapshot, geometry, 1).image
    view_image = field_image(render_views(renderer)["field/temp"])
    np.testing.assert_allclose(view_image, exact_image, atol=np.ptp(readings["temp"]) / 254)


def test_large_network_solves_few_patches_and_equals_new_rendering(monkeypatch):
    def create_renderer():
        return RendererHarness(cell_m=400, method="idw", stale_h=1)

    def assert_views_are_current(views):
        restored = create_renderer()
        restored.station_values.load_state(unpack(pack(renderer.station_values.get_state())))
        assert pack(views["field/chl"]) == pack(render_views(restored)["field/chl"])

    solved_patches = []
    create_solver = patch_evaluator.create_solver
    monkeypatch.setattr(
        patch_evaluator, "create_solver", lambda *arguments: solved_patches.append(1) or create_solver(*arguments)
    )
    renderer = create_renderer()
    readings = generate_readings(1, station_count=1500)
    readings["time"][1:] += 30 * MINUTE
    send_readings(renderer, readings)
    render_views(renderer)
    initial_count = len(solved_patches)
    # A report; another, at which s0 is stale; the return of s0.
    for station, minutes, fresh_count in ((700, 40, 1500), (900, 70, 1499), (0, 71, 1500)):
        changes = {"time": np.array([START_TIME + minutes * MINUTE]), "chl": np.array([50.0])}
        send_readings(renderer, select_rows(readings, [station]) | changes)
        solved_patches.clear()
        views = render_views(renderer)
        assert 0 < len(solved_patches) < initial_count / 5
        assert len(views["field/chl"]["live"]) == fresh_count
        assert_views_are_current(views)


def test_only_changed_views_are_rendered():
    renderer = RendererHarness()
    readings = generate_readings(2)
    send_readings(renderer, readings)
    assert set(render_views(renderer)) == {"grid", "field/chl", "field/temp", "field/trophic"}
    assert render_views(renderer) == {}
    send_readings(renderer, select_rows(readings, slice(-1, None)) | {"temp": np.array([9.0])})
    assert set(render_views(renderer)) == {"field/temp", "field/trophic"}
    assert len(render_views(renderer, include_unchanged=True)) == 4


def test_cells_far_from_fresh_stations_are_unknown(tmp_path):
    renderer = RendererHarness(mask=write_square_mask(tmp_path))
    readings = generate_readings(30)
    send_readings(renderer, select_rows(readings, (readings["lon"] < -82.55) | (readings["time"] < START_TIME + HOUR)))
    views = render_views(renderer)
    image = field_image(views["field/chl"])
    assert np.isnan(image[:, -10:]).all()
    assert np.isfinite(image[10:-10, 10]).all()
    assert views["field/trophic"]["unknown_km2"] > 50


def test_field_uses_surface_readings_only():
    renderer = RendererHarness(cell_m=1000)
    surface = generate_readings(2)
    bottom = surface | {"time": surface["time"] + MINUTE, "depth": surface["depth"] + 5, "temp": np.full(40, 4.0)}
    send_readings(renderer, concatenate_tables([surface, bottom]))
    assert render_views(renderer)["field/temp"]["low"] > 15


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("case", ["one", "two", "collinear", "coincident", "constant", "zero", "missing", "on land"])
def test_degenerate_network_gives_bounded_field(tmp_path, case, has_mask):
    renderer = RendererHarness(mask=write_square_mask(tmp_path) if has_mask else None, cell_m=200)
    readings = generate_readings(8, HOUR, station_count={"one": 1, "two": 2}.get(case, 9))
    overrides_by_case = {
        "collinear": {"lat": 27.7},
        "coincident": {"lat": 27.78, "lon": -82.58},
        "constant": {"chl": 3.0},
        "zero": {"chl": 0.0},
        "missing": {"chl": np.nan},
        "on land": {"lat": readings["lat"] + 0.11},
    }
    for column_name, value in overrides_by_case.get(case, {}).items():
        readings[column_name][:] = value
    for _, snapshot in send_readings(renderer, readings):
        assert (renderer.compute_class_areas(snapshot, classify_by_chlorophyll) >= 0).all()
    image = field_image(render_views(renderer)["field/chl"])
    cell_values = image[~np.isnan(image)]
    assert bool(len(cell_values)) == (case != "missing")
    assert ((cell_values > 0) & (cell_values <= np.maximum(readings["chl"].max(), 0.02) * 1.001)).all()


def test_historical_views_equal_views_rendered_at_that_time():
    renderer = RendererHarness(cell_m=500)
    readings = generate_readings(12, HOUR)
    readings["chl"] *= np.random.default_rng(0).lognormal(0, 0.3, 240)
    is_failed = np.arange(240) % 7 == 0
    results = readings | {"chl": np.where(is_failed, 900, readings["chl"]), "chl_flag": np.where(is_failed, 4, 1)}
    history = InMemoryHistory()
    history.add_output(PipelineOutput({"results": results}))
    readings["chl"][is_failed] = np.nan

    send_readings(renderer, select_rows(readings, slice(0, 120)))
    expected_views = render_views(renderer)
    send_readings(renderer, select_rows(readings, slice(120, None)))
    historical_views = renderer.get_views_at(history, START_TIME + 5 * HOUR, classify_by_chlorophyll)
    assert pack(historical_views) == pack(expected_views)
    assert renderer.get_views_at(history, START_TIME - HOUR, classify_by_chlorophyll) == {}


# Area samples


def test_area_samples_are_due_every_six_hours(tmp_path):
    area_samples = send_readings(RendererHarness(mask=write_square_mask(tmp_path)), generate_readings(25, HOUR))
    assert [int((snapshot.time - START_TIME) / HOUR) for _, snapshot in area_samples] == [5, 11, 17, 23]


def test_area_sample_matches_full_grid(tmp_path):
    renderer = RendererHarness(mask=write_square_mask(tmp_path))
    _, snapshot = send_readings(renderer, generate_readings(25, HOUR))[-1]
    trophic_view = render_views(renderer)["field/trophic"]
    areas_km2 = renderer.compute_class_areas(snapshot, classify_by_chlorophyll)
    expected_km2 = [*trophic_view["areas_km2"], trophic_view["unknown_km2"]]
    assert areas_km2.sum() == pytest.approx(19.72 * 22.16 * 15 / 16, rel=0.02)
    assert areas_km2 == pytest.approx(expected_km2, abs=0.04 * areas_km2.sum())


@given(st.lists(st.integers(1, 239), max_size=6, unique=True), st.integers(0, 9))
def test_area_samples_are_invariant_to_batching_restores_and_views(batch_boundaries, seed):
    rng = np.random.default_rng(seed)
    readings = generate_readings(20, 2 * HOUR, station_count=12)
    readings["chl"][rng.random(240) < 0.2] = np.nan
    readings["time"][rng.integers(240, size=8)] += rng.integers(-900, 900, 8) * HOUR
    readings["lat"][rng.integers(240, size=8)] += rng.normal(0, 0.3, 8)

    def run_batches(boundaries):
        renderer = RendererHarness(cell_m=2000)
        area_samples = []
        for start, end in pairwise([0, *boundaries, 240]):
            for row, snapshot in send_readings(renderer, select_rows(readings, slice(start, end))):
                areas_km2 = renderer.compute_class_areas(snapshot, classify_by_chlorophyll)
                area_samples.append((start + row, snapshot.time, areas_km2.tolist()))
            render_views(renderer)
            packed_state = pack(renderer.station_values.get_state())
            renderer.renderer = RendererHarness(cell_m=2000).renderer
            renderer.station_values.load_state(unpack(packed_state))
        return area_samples, packed_state

    assert run_batches(sorted(batch_boundaries)) == run_batches([])


def test_area_sample_does_not_split_readings_with_same_timestamp():
    readings = generate_readings(6, DAY)
    readings["station"][20::20] = [f"s{20 + day}" for day in range(5)]
    area_samples = send_readings(RendererHarness(cell_m=1000), readings)
    assert area_samples
    assert all(row % 20 == 0 for row, _ in area_samples)


# Freshness


@pytest.mark.parametrize(
    ("interval", "missed_while_fresh", "missed_until_stale"),
    [(10 * MINUTE, 12, 20), (6 * HOUR, 2, 3), (DAY, 7, 9), (30 * DAY, 2, 3)],
)
def test_station_timeout_depends_on_reporting_interval(interval, missed_while_fresh, missed_until_stale):
    renderer = RendererHarness(cell_m=1000)
    readings = generate_readings(6 + missed_until_stale, interval)
    # Station s0 reports until round 4, and again in the last round.
    missed_rounds = (readings["time"] - START_TIME) // interval - 4
    is_sent = (readings["station"] != "s0") | (missed_rounds <= 0)

    send_readings(renderer, select_rows(readings, is_sent & (missed_rounds <= missed_while_fresh)))
    assert "s0" in get_fresh_stations(renderer)
    is_in_gap = (missed_rounds > missed_while_fresh) & (missed_rounds <= missed_until_stale)
    send_readings(renderer, select_rows(readings, is_sent & is_in_gap))
    assert "s0" not in get_fresh_stations(renderer)
    send_readings(renderer, select_rows(readings, missed_rounds == missed_until_stale + 1))
    assert "s0" in get_fresh_stations(renderer)


def test_multiweek_survey_stays_fresh_from_first_round():
    renderer = RendererHarness(cell_m=1000)
    readings = generate_readings(4, 30 * DAY)
    readings["time"] += np.tile(np.arange(20) // 7, 4) * 7 * DAY
    area_sample_count = 0
    for row in range(80):
        area_sample_count += len(send_readings(renderer, select_rows(readings, [row])))
        assert len(get_fresh_stations(renderer)) == min(row + 1, 20)
    assert area_sample_count == 3


def test_failed_sensor_becomes_stale_while_station_reports():
    renderer = RendererHarness(cell_m=1000)
    readings = generate_readings(30)
    readings["chl"][(readings["station"] == "s3") & (readings["time"] > START_TIME + HOUR)] = np.nan
    send_readings(renderer, readings)
    assert get_fresh_stations(renderer, "temp") - get_fresh_stations(renderer, "chl") == {"s3"}


@pytest.mark.parametrize("first_invalid_round", [0, 3])
def test_future_timestamps_exclude_only_that_station_until_corrected(first_invalid_round):
    renderer = RendererHarness(cell_m=1000)
    readings = generate_readings(300)
    rounds = np.arange(6000) // 20
    readings["time"][(readings["station"] == "s0") & (rounds >= first_invalid_round) & (rounds < 290)] += 3650 * DAY
    split_row = 280 * 20 + 1
    area_samples = send_readings(renderer, select_rows(readings, slice(0, split_row)))
    assert len(area_samples) >= 7
    assert get_fresh_stations(renderer) == {f"s{index}" for index in range(1, 20)}
    send_readings(renderer, select_rows(readings, slice(split_row, None)))
    assert len(get_fresh_stations(renderer)) == 20


def test_single_remaining_station_advances_field_time():
    renderer = RendererHarness(cell_m=1000)
    readings = generate_readings(30, station_count=2)
    is_sent = (readings["station"] == "s0") | (readings["time"] < START_TIME + HOUR)
    send_readings(renderer, select_rows(readings, is_sent))
    assert get_fresh_stations(renderer) == {"s0"}


def test_backfill_does_not_change_current_field():
    renderer = RendererHarness(cell_m=1000)
    readings = generate_readings(3)
    send_readings(renderer, readings)
    expected_view = render_views(renderer)["field/chl"]
    send_readings(renderer, readings | {"time": readings["time"] - 100 * HOUR, "chl": readings["chl"] * 9})
    assert pack(render_views(renderer, include_unchanged=True)["field/chl"]) == pack(expected_view)


def test_state_loads_after_variables_change():
    renderer = RendererHarness()
    send_readings(renderer, generate_readings(2))
    restored = RendererHarness(variables={"do": "mg/L", "chl": "ug/L"}, cell_m=1000)
    restored.station_values.load_state(unpack(pack(renderer.station_values.get_state())))
    assert len(get_fresh_stations(restored, "chl")) == 20
    assert get_fresh_stations(restored, "do") == set()


# Positions and the grid


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(
    ("lon", "lat", "expected_warning"),
    [(0.0, 0.0, "Not on the map: s0"), (82.5, 27.7, "far from"), (27.7, -82.5, "swapped"), (200.0, 95.0, "far from")],
)
def test_invalid_position_does_not_enlarge_grid(tmp_path, has_mask, lon, lat, expected_warning):
    renderer = RendererHarness(cell_m=500, mask=write_square_mask(tmp_path) if has_mask else None)
    readings = generate_readings(2)
    readings["lon"][readings["station"] == "s0"] = lon
    readings["lat"][readings["station"] == "s0"] = lat
    send_readings(renderer, readings)
    views = render_views(renderer)
    assert max(views["grid"]["shape"]) < 70
    assert ("s0" in views["field/chl"]["live"]) == (expected_warning == "swapped")
    assert expected_warning in " ".join(renderer.get_problems())


def test_position_jump_requires_confirmation():
    renderer = RendererHarness()
    readings = generate_readings(4, station_count=1)
    readings["lat"][1:] += [0.01, 1, 1]
    latitudes = []
    for row in range(4):
        send_readings(renderer, select_rows(readings, [row]))
        latitude, _ = renderer.station_values.get_position("s0")
        latitudes.append(latitude)
    assert latitudes == readings["lat"][[0, 1, 1, 3]].tolist()


def test_station_file_overrides_reported_position(tmp_path):
    path = tmp_path / "stations.csv"
    path.write_text("Site;Latitude;Longitude\ns0;27,65;-82,45\n")
    renderer = RendererHarness(stations=path)
    send_readings(renderer, generate_readings(1))
    assert renderer.station_values.get_position("s0") == (27.65, -82.45)


def test_oversized_mask_grid_is_rejected_at_startup(tmp_path):
    with pytest.raises(ConfigError, match=r"bay.geojson: cells of 1 m .* Use cells of 15 m or more"):
        RendererHarness(mask=write_square_mask(tmp_path), cell_m=1)


def test_oversized_grid_without_mask_uses_default_cell_size():
    renderer = RendererHarness(cell_m=1)
    send_readings(renderer, generate_readings(1))
    assert render_views(renderer)["grid"]["cell_m"] > 30
    assert "field.cell_m" in renderer.get_problems()[0]
