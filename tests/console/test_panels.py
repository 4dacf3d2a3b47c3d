"""Every layer of every panel draws, and no corrupt view raises an exception in the window."""

import copy
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("PySide6")

from somstream.config import load_config
from somstream.console.model.mqtt_source import MqttDataSource
from somstream.console.panels.component_planes import ComponentPlanesPanel
from somstream.console.panels.incidents import IncidentsPanel
from somstream.console.panels.lattice import MapPanel
from somstream.console.panels.topomap import TopomapPanel
from somstream.console.widgets import text_layout
from somstream.console.widgets.canvas import InteractiveView
from somstream.console.widgets.controls import LayerSelector
from somstream.console.widgets.severity import create_severity_pixmap
from somstream.core.packing import pack
from somstream.core.service_config import SEVERITIES
from tests.console.recorded_views import record_bay_views

INVALID_VALUES = [None, -1, 0, 2**62, 1e300, float("nan"), "", "<b>x" * 999, [], {}, [None]]
INVALID_ARRAYS = [[0, 0], np.zeros(0), np.zeros((2, 2))]
FILL_VALUES_BY_DTYPE_KIND = {
    "f": [np.nan, np.inf, 0, -1, 6e4],
    "i": [-7, 0, 120],
    "u": [0, 255],
    "b": [True],
    "O": ["", "<h1>"],
    "M": ["NaT"],
}


def create_data_source(recording):
    return MqttDataSource(load_config(recording.config_path), recording.stream_name)


def show_views(driver, views):
    for view_key, view in views.items():
        driver.data_source.receive_message(view_key, pack(view))
    driver.process_frames()


def open_recording(open_window, recording, size=(1366, 768)):
    driver = open_window(create_data_source(recording), size)
    show_views(driver, recording.updates[0])
    assert driver.data_source.rejected_count == 0
    return driver


@pytest.mark.parametrize("stream_kind", ["water", "meg"])
def test_each_layer_draws_distinct_image(open_window, recordings, stream_kind):
    driver = open_recording(open_window, recordings[stream_kind])
    for panel in driver.window.panels.values():
        # The selector of the incidents is a filter, and two filters may list the same alerts.
        for selector in () if isinstance(panel, IncidentsPanel) else panel.findChildren(LayerSelector):
            images = set()
            for _ in selector.options:
                images.add(driver.capture_pixels(panel.widget()).tobytes())
                selector.shift_selection(1)
            assert len(images) == len(selector.options), panel.title
    assert driver.window.size().toTuple() == (1366, 768)


@pytest.mark.parametrize(
    "model_settings",
    ['kind = "kmer", shape = [1, 20], lattice = "chain"', 'shape = [40, 40], lattice = "hexagonal"', "shape = [3, 2]"],
)
def test_click_selects_neuron_under_cursor(open_window, tmp_path, model_settings):
    recording = record_bay_views(tmp_path, extra_settings=f"model = {{ {model_settings} }}", update_count=1)
    driver = open_recording(open_window, recording)
    panel = driver.get_panel(MapPanel)
    for layer_name in ("Class", "Directional U-matrix"):
        driver.state.select_option(MapPanel.layout_key, layer_name)
        driver.process_frames()
        geometry = panel.tile_geometry
        for neuron in (0, 5, driver.state.map.neuron_count - 1):
            driver.click_widget(panel.canvas, geometry.centers[geometry.neuron_tiles[neuron]])
            assert driver.state.get_selected_neurons() == {neuron}


@pytest.mark.parametrize("stream_kind", ["water", "meg"])
def test_panels_show_placeholder_without_data(open_window, recordings, stream_kind):
    driver = open_window(create_data_source(recordings[stream_kind]))
    driver.process_frames()
    for panel in driver.window.panels.values():
        assert panel.placeholder_label.isVisible()
        assert panel.placeholder_label.text()


@pytest.fixture
def drawn_texts(monkeypatch):
    """The set of the texts that `draw_text` has painted, after eliding."""
    texts = set()
    get_text_layout = text_layout.get_text_layout

    def record_text(*arguments):
        layout = get_text_layout(*arguments)
        texts.add(layout.static_text.text())
        return layout

    monkeypatch.setattr(text_layout, "get_text_layout", record_text)
    return texts


def test_ranges_of_planes_are_not_cut_on_small_screen(open_window, recordings, drawn_texts):
    driver = open_recording(open_window, recordings["water"])
    drawn_texts.clear()
    driver.get_panel(ComponentPlanesPanel).grab()
    assert sum(" to " in text for text in drawn_texts) == len(driver.state.map.features)
    assert not any("…" in text for text in drawn_texts)


def test_classes_and_severities_differ_without_color(open_window, recordings, drawn_texts):
    driver = open_recording(open_window, recordings["meg"])
    assert set(driver.state.map.classes) <= drawn_texts
    symbols = [create_severity_pixmap(level, "#000000", 11).toImage() for level in range(len(SEVERITIES))]
    assert all(first != second for first, second in combinations(symbols, 2))


def test_topomap_shows_rms_of_planar_pairs(open_window, recordings):
    driver = open_recording(open_window, recordings["meg"])
    trials = recordings["meg"].updates[0]["trials"]
    averages = np.zeros_like(trials["averages"])
    averages[0, ::2] = 2
    averages[0, 1::2] = -2
    show_views(driver, {"trials": trials | {"positions": trials["positions"][::2].repeat(2, 0), "averages": averages}})
    assert driver.get_panel(TopomapPanel).canvas.get_tooltip(*trials["positions"][0]).endswith("2 SD")


def test_topomap_hides_when_positions_become_nan(open_window, recordings):
    driver = open_recording(open_window, recordings["meg"])
    trials = recordings["meg"].updates[0]["trials"]
    canvas = driver.get_panel(TopomapPanel).canvas
    show_views(driver, {"trials": trials | {"positions": np.full_like(trials["positions"], np.nan)}})
    assert not canvas.isVisible()
    assert canvas.get_tooltip(0, 0)


def iter_key_paths(content, parent_path=()):
    for key, value in content.items():
        yield (*parent_path, key)
        if isinstance(value, dict):
            yield from iter_key_paths(value, (*parent_path, key))


def generate_corrupt_values(value):
    corrupt_values = list(INVALID_ARRAYS)
    if isinstance(value, np.ndarray | list):
        corrupt_values += [value[:0], value[:1], value[::-1]]
    if isinstance(value, np.ndarray):
        fill_values = FILL_VALUES_BY_DTYPE_KIND[value.dtype.kind]
        return corrupt_values + [np.full_like(value, fill_value) for fill_value in fill_values]
    return INVALID_VALUES + corrupt_values


@pytest.mark.parametrize("stream_kind", ["water", "meg"])
def test_corrupt_view_is_drawn_or_rejected(open_window, recordings, uncaught_exceptions, stream_kind):
    driver = open_recording(open_window, recordings[stream_kind], (900, 560))
    driver.window.frame_timer.stop()
    views = {
        view_key: view
        for view_key, view in recordings[stream_kind].updates[0].items()
        if view_key in ("field/chl", "field/trophic") or "/" not in view_key
    }

    @settings(max_examples=60)
    @given(st.data())
    def check_corruption(data):
        corrupt_views = copy.deepcopy(views)
        *parent_keys, corrupt_key = data.draw(st.sampled_from(list(iter_key_paths(views))))
        parent = corrupt_views
        for key in parent_keys:
            parent = parent[key]
        parent[corrupt_key] = data.draw(st.sampled_from(generate_corrupt_values(parent[corrupt_key])))
        for selector in driver.window.findChildren(LayerSelector):
            selector.shift_selection(data.draw(st.integers(0, 20)))
        show_views(driver, corrupt_views)
        for interactive_view in driver.window.findChildren(InteractiveView):
            center = interactive_view.view_box.viewRect().center().toTuple()
            assert isinstance(interactive_view.get_tooltip(*center), str)
            interactive_view.on_click(*center, False)
        driver.process_frames()
        assert not uncaught_exceptions, uncaught_exceptions.pop()

    check_corruption()
    assert driver.data_source.rejected_count > 0
