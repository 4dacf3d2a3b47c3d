from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from somstream import SOM
from somstream.core.errors import ConfigError, InputError
from somstream.fields.grid import Grid
from somstream.files.models import ModelFile, save_model
from somstream.files.rasters.io import read_raster, write_raster
from somstream.offline.features import Feature
from somstream.offline.raster_inputs import match_feature_layers, parse_raster_argument
from somstream.offline.reports.html import get_ordered_colors

CLASS_CENTERS = np.array([[2.0, 1, 34], [12, 8, 28], [30, 20, 15]])
TRUE_CLASSES = np.arange(60).reshape(6, 10) // 7 % 3
GRID = Grid(TRUE_CLASSES.shape, 500_000, 4_200_000, (30, 30), "EPSG:32635")
OXYGEN_RASTERS = [Path("do_sat.tif"), Path("chla.tif"), Path("window.tif"), Path("bay do.tif")]


@pytest.fixture(autouse=True)
def model_file(tmp_path):
    """A model with one neuron per class, saved as model.som."""
    som = SOM((1, 3), preparation="standardise", random_state=0).fit(CLASS_CENTERS.repeat(20, axis=0))
    labels = np.argsort(som.predict(CLASS_CENTERS))
    model_file = ModelFile(som, ["chl", "no3", "sal"], ["ug/L", "", ""], ["low", "mid", "=high"], labels)
    save_model(tmp_path / "model.som", model_file)
    return model_file


def match_oxygen_rasters(paths):
    for path in paths:
        if path.suffix != ".csv":
            write_raster(path, GRID, np.ones(GRID.shape))
    features = [Feature(name) for name in ("do", "do_sat", "Chl-a (ug/L)")]
    return match_feature_layers([parse_raster_argument(str(path)) for path in paths], features)


def write_input_rasters(suffix, directory="."):
    """Write one raster per feature, each with a different NODATA cell in the first row."""
    Path(directory).mkdir(exist_ok=True)
    for index, stem in enumerate(["bay_CHL_2020", "no3", "sal"]):
        image = CLASS_CENTERS[TRUE_CLASSES, index]
        image[0, index] = np.nan
        write_raster(Path(directory, stem + suffix), GRID, image)


def assert_image_shows_every_class(path):
    pixels = imread(path)[..., :3]
    for color in get_ordered_colors(3):
        has_color = np.abs(pixels - to_rgb(color)).max(axis=2) < 0.01
        assert has_color.mean() > 0.002, color


def test_classified_table_keeps_input_and_adds_class_columns(run_cli):
    Path("new.csv").write_text("id,SAL,note,no3,Chl\n007,33,a,1,2\n8,15,b,,29\n9,,c,,\n10,27,d,9,11\n")
    output = run_cli("classify", "model.som", "new.csv")
    result = pd.read_csv("new-classes.csv", dtype=str, keep_default_na=False)
    assert list(result.columns) == ["id", "SAL", "note", "no3", "Chl", "neuron", "map_class", "distance"]
    assert result["id"].tolist() == ["007", "8", "9", "10"]
    assert result["map_class"].tolist() == ["low", "'=high", "", "mid"]
    assert "matched on the others: 1" in output
    assert_image_shows_every_class("new-classes.png")


def test_model_argument_accepts_train_output_directory(run_cli, survey):
    run_cli("train", "survey.csv", "-o", "work")
    run_cli("classify", "work", "survey.csv", "-o", "work")
    assert pd.read_csv("work/survey-classes.csv")["map_class"][:12].tolist() == list("AAAABBBBCCCC")


def test_row_order_is_preserved_across_chunks(run_cli, monkeypatch):
    monkeypatch.setattr("somstream.offline.classify._CHUNK_ROW_COUNT", 7)
    row_classes = TRUE_CLASSES.ravel()
    pd.DataFrame(CLASS_CENTERS[row_classes], columns=["chl", "no3", "sal"]).to_csv("new.csv", index=False)
    run_cli("classify", "model.som", "new.csv")
    result = pd.read_csv("new-classes.csv")
    assert result["chl"].tolist() == CLASS_CENTERS[row_classes, 0].tolist()
    assert result["map_class"].tolist() == np.array(["low", "mid", "'=high"])[row_classes].tolist()


def test_unlabeled_model_uses_neurons_as_classes(run_cli, model_file):
    save_model("unlabeled.som", ModelFile(model_file.model, model_file.features))
    Path("new.csv").write_text("chl,no3,sal\n12,8,28\n")
    run_cli("classify", "unlabeled.som", "new.csv", "--out", "out.csv")
    assert pd.read_csv("out.csv")["map_class"].tolist() == ["neuron 1"]


@pytest.mark.parametrize(
    ("csv_text", "expected_message"),
    [("chl,nitrite,sal\n1,2,3\n", 'no column "no3"'), ("chl (RFU),no3,sal\n1,2,3\n", "is in RFU.*converted to ug/L")],
)
def test_table_with_missing_column_or_different_unit_is_rejected(run_cli, csv_text, expected_message):
    Path("new.csv").write_text(csv_text)
    with pytest.raises((ConfigError, InputError), match=expected_message):
        run_cli("classify", "model.som", "new.csv")


@pytest.mark.parametrize("suffix", [".asc", ".tif"])
def test_rasters_are_matched_by_name_and_nodata_is_preserved(run_cli, suffix):
    write_input_rasters(suffix)
    run_cli("classify", "model.som", f"sal{suffix}", f"bay_CHL_2020{suffix}", f"no3{suffix}")
    grid, image = read_raster(Path(f"classes{suffix}"))
    expected_image = TRUE_CLASSES.astype(float)
    expected_image[0, :3] = np.nan
    np.testing.assert_equal(image, expected_image)
    assert grid.describe_difference(GRID) is None
    assert pd.read_csv("classes-legend.csv")["cells"].sum() == 57
    assert_image_shows_every_class("classes.png")


def test_raster_directory_combines_with_explicit_path(run_cli):
    write_input_rasters(".asc", "in")
    Path("in/sal.asc").rename("salt.asc")
    run_cli("classify", "model.som", "in", "sal=salt.asc", "-o", "out/map.tif")
    _, image = read_raster(Path("out/map.tif"))
    assert (image[1:] == TRUE_CLASSES[1:]).all()


def test_raster_on_different_grid_is_rejected(run_cli):
    write_input_rasters(".asc")
    write_raster(Path("sal.asc"), Grid(GRID.shape, GRID.west + 30, GRID.north, GRID.cell), np.ones(GRID.shape))
    with pytest.raises(InputError, match=r"sal\.asc is not on the grid of bay_CHL_2020\.asc"):
        run_cli("classify", "model.som", ".")
    assert not Path("classes.asc").exists()


def test_output_path_equal_to_input_is_rejected(run_cli):
    write_input_rasters(".asc")
    with pytest.raises(ConfigError, match="would be overwritten"):
        run_cli("classify", "model.som", ".", "-o", "sal.asc")


def test_raster_is_matched_to_longest_feature_name(run_cli):
    layers_by_name = match_oxygen_rasters(OXYGEN_RASTERS)
    assert [layer.path.name for (layer,) in layers_by_name.values()] == ["bay do.tif", "do_sat.tif", "chla.tif"]


@pytest.mark.parametrize(
    ("paths", "expected_message"),
    [
        ([*OXYGEN_RASTERS, Path("do.tif"), Path("do.asc")], r'"do": it could be do\.tif or do\.asc'),
        (OXYGEN_RASTERS[:3], '"do": no band, variable or file name contains it'),
        ([Path("june.csv"), Path("july.csv")], "one table at a time"),
    ],
)
def test_ambiguous_missing_or_non_raster_input_is_rejected(run_cli, paths, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        match_oxygen_rasters(paths)
