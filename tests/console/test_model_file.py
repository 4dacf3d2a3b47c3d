"""A model file in a window under Xvfb, without a daemon."""

import numpy as np
import pytest

pytest.importorskip("PySide6")

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

from somstream import GHSOM, KMER, SOM
from somstream.console.model.file_source import ModelFileDataSource
from somstream.console.model.palette import get_class_colors
from somstream.console.panels.lattice import MapPanel
from somstream.console.panels.rasters import RastersPanel
from somstream.fields.grid import Grid
from somstream.files.models import ModelFile, load_model, save_model
from somstream.files.rasters.io import read_raster, write_raster
from tests.support.servers import run_somstream

# Two clusters of (chl, temp), which BLOOM_THRESHOLD separates.
SAMPLES = np.random.default_rng(0).normal(np.repeat([[2.0, 10], [30, 25]], 150, axis=0), 1)
BLOOM_THRESHOLD = 16


def save_fitted_model(directory, estimator, **label_fields):
    path = directory / "bay.som"
    save_model(path, ModelFile(estimator.fit(SAMPLES), ["chl", "temp"], ["ug/L", "degC"], **label_fields))
    return path


@pytest.mark.parametrize("create_estimator", [lambda: SOM((3, 4), lattice="hexagonal"), lambda: KMER((3, 4)), GHSOM])
def test_entered_label_is_saved_and_can_be_undone(open_window, tmp_path, create_estimator):
    path = save_fitted_model(tmp_path, create_estimator().set_params(random_state=0))
    driver = open_window(ModelFileDataSource(path))
    driver.process_frames()
    panel = driver.get_panel(MapPanel)
    for neuron in np.flatnonzero(driver.state.map.weights[:, 0] > BLOOM_THRESHOLD):
        driver.click_widget(panel.canvas, panel.tile_geometry.centers[neuron], Qt.KeyboardModifier.ShiftModifier)
    driver.press_keys("N")
    driver.enter_text("R&D <b>bloom")

    model_file = load_model(path)
    assert model_file.classes == ["R&D <b>bloom"]
    assert type(model_file.model) is type(create_estimator())
    assert model_file.labels[model_file.model.predict(SAMPLES)].tolist() == [-1] * 150 + [0] * 150
    assert driver.measure_color_fraction(get_class_colors(1)[0], panel.canvas) > 0.05

    driver.activate_window()
    driver.press_keys("Ctrl+Z")
    assert load_model(path).classes == []


def test_raster_classification_succeeds_after_missing_variable_error(open_window, tmp_path, monkeypatch):
    labels = (SOM((3, 4), random_state=0).fit(SAMPLES).weights_[:, 0] > BLOOM_THRESHOLD).astype(int)
    model_path = save_fitted_model(tmp_path, SOM((3, 4), random_state=0), classes=["clear", "bloom"], labels=labels)
    raster_paths = [tmp_path / "chl.asc", tmp_path / "temp.asc"]
    for raster_path, values in zip(raster_paths, SAMPLES.T, strict=True):
        write_raster(raster_path, Grid((20, 15), 0, 600, (30, 30), None), values.reshape(20, 15))
    output_path = tmp_path / "classes.asc"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(output_path), ""))

    with ModelFileDataSource(model_path) as data_source:
        driver = open_window(data_source)
        panel = driver.get_panel(RastersPanel)

        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(raster_paths[0])], ""))
        driver.click_widget(panel.classify_button)
        driver.wait_until(lambda: driver.state.notification.is_error)
        assert '"temp"' in driver.window.notification_label.text()

        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(path) for path in raster_paths], ""))
        driver.press_keys("Ctrl+O")
        driver.wait_until(lambda: data_source.classified_raster)

    assert read_raster(output_path)[1].ravel().tolist() == [0] * 150 + [1] * 150
    for color in get_class_colors(2):
        assert driver.measure_color_fraction(color, panel.canvas) > 0.1
    driver.click_widget(panel.canvas, (7, 15))
    assert driver.state.get_selected_neurons() == set(np.flatnonzero(labels))


def test_truncated_model_file_error_names_file(tmp_path, display):
    truncated_path = tmp_path / "truncated.som"
    truncated_path.write_bytes(save_fitted_model(tmp_path, SOM((2, 2))).read_bytes()[:60])
    result = run_somstream("console", truncated_path, check=False)
    assert result.returncode == 1
    assert "truncated.som: not a model file" in result.stderr
