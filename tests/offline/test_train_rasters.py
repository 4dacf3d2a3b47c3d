"""`train` on rasters, and both commands on the real ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio

from somstream.core.errors import ConfigError
from somstream.offline import raster_stack
from somstream.offline.raster_inputs import parse_raster_argument, select_training_layers
from somstream.offline.raster_sampling import sample_cells
from tests.offline.raster_files import CHL, TN, write_geotiff
from tests.support.requirements import require_real_data

SEAWIFS_NAME = "S20092742009304.L3m_MO_CHL_chlor_a_9km.nc"


def select_layers(*arguments, selected_names=(), ignored_names=()):
    return select_training_layers(list(map(parse_raster_argument, arguments)), selected_names, ignored_names)


def test_variables_are_named_after_bands_or_files(run_cli):
    write_geotiff("scene.tif", CHL, TN, TN, names=["chl", "", "l2_flags"])
    write_geotiff("sst_2021-04.tif", CHL)
    write_geotiff("sst_2021-05.tif", CHL)
    layer_counts = {name: len(layers) for name, layers in select_layers(".").items()}
    assert layer_counts == {"chl": 1, "band2": 1, "sst": 2}
    assert list(select_layers("scene.tif", selected_names=["2", "CHL"])) == ["band2", "chl"]
    assert list(select_layers("tn=scene.tif:2", "sst_2021-04.tif", ignored_names=["sst"])) == ["tn"]
    with pytest.raises(ConfigError, match='no variable "chla"'):
        select_layers("scene.tif", selected_names=["chla"])
    with pytest.raises(ConfigError, match="--votes applies only to a table"):
        run_cli("train", "scene.tif", "--votes", "class")


def test_sample_is_uniform_seeded_and_without_fill_values(run_cli, monkeypatch):
    monkeypatch.setattr(raster_stack, "_WINDOW_VALUE_COUNT", 1000)
    cell_numbers = np.arange(20_000.0).reshape(200, 100)
    write_geotiff("number.tif", np.where(cell_numbers < 5000, -9999, cell_numbers), blockysize=1)

    def sample_numbers(seed):
        return sample_cells(select_layers("number.tif"), 3000, seed, lambda _: None).values[:, 0]

    numbers = sample_numbers(0)
    assert len(set(numbers)) == 3000
    assert np.histogram(numbers, 4, (0, 20_000))[0] == pytest.approx([0, 1000, 1000, 1000], rel=0.1)
    assert np.array_equal(numbers, sample_numbers(0))
    assert not np.array_equal(numbers, sample_numbers(1))


@pytest.mark.parametrize(
    ("file_name", "variables"),
    [("L7_ETMs.tif", None), (SEAWIFS_NAME, ["chlor_a"]), ("bcsd_obs_1999.nc", ["pr", "tas"])],
)
def test_real_raster_has_classes_of_its_cells_as_table(run_cli, monkeypatch, file_name, variables):
    """GDAL reads the table's cells, independently of somstream's readers."""
    monkeypatch.setattr("somstream.offline.reports.train_report.write_train_report", lambda *_: None)
    monkeypatch.setattr("somstream.offline.classify.write_classification_figure", lambda *_: None)
    path = require_real_data(f"rasters/{file_name}")
    run_cli("train", path, "--cells", 1000, "--shape", "4x5", "--classes", 4, "-o", "model.som")
    run_cli("classify", "model.som", path)
    assert Path("classes.png").exists()

    columns = {}
    for source in [f"NETCDF:{path}:{name}" for name in variables or ()] or [path]:
        with rasterio.open(source) as dataset:
            bands = dataset.read(masked=True).astype(np.float32).filled(np.nan)
            transform = dataset.transform
        columns |= {source.rsplit(":")[-1]: bands[-1]} if variables else {f"band{i + 1}": bands[i] for i in range(6)}
    is_complete = ~np.isnan(list(columns.values())).any(axis=0)
    cells = tuple(np.random.default_rng(0).choice(np.argwhere(is_complete), 1000).T)
    pd.DataFrame({name: image[cells].astype(float) for name, image in columns.items()}).to_csv("cells.csv", index=False)
    run_cli("classify", "model.som", "cells.csv")
    with rasterio.open("classes.tif") as dataset:
        classes = dataset.read(dataset.count)
        indices = rasterio.transform.rowcol(dataset.transform, *rasterio.transform.xy(transform, *cells))
        sampled_classes = classes[tuple(np.array(indices, int))]  # rasterio 1.4.0 returns floats
    assert np.count_nonzero(classes >= 0) == np.count_nonzero(is_complete)
    assert ["ABCD"[index] for index in sampled_classes] == pd.read_csv("cells-classes.csv")["map_class"].tolist()
