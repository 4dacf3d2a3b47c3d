"""A stream and `classify` agree: from a model file to a stream, and from a stream to `classify`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from somstream.config import load_config
from somstream.core.errors import ConfigError
from somstream.fields.grid import Grid
from somstream.files.rasters.io import read_raster, write_raster
from somstream.files.rasters.metadata import RasterMetadata
from somstream.runtime.storage.database import Database, get_store_path
from somstream.runtime.storage.journal import Journal, ReceivedMessages
from somstream.water.fields.export import export_field
from somstream.water.stream import save_model
from tests.support.requirements import require_real_data
from tests.support.streams import generate_messages, write_config
from tests.water.pipeline_harness import START_S, PipelineHarness

TAMPA_VARIABLES = {
    "chl": {"unit": "ug/L", "from": "chla"},
    "tn": {"unit": "mg/L"},
    "sal": {"unit": "psu", "from": "Sal_Mid_ppth"},
    "temp": {"unit": "degC", "from": "Temp_Water_Mid_degC"},
}
SURVEY_VARIABLES = {"chl": "ug/L", "no3": "umol/L", "sal": "psu"}


def create_frozen_stream(model_path, variables):
    harness = PipelineHarness(model={"file": Path(model_path).resolve()}, map={"labels": "file"}, variables=variables)
    harness.execute_command("freeze")
    return harness


def read_classes(path):
    return pd.read_csv(path, keep_default_na=False, dtype=str)["map_class"].tolist()


def test_frozen_stream_and_its_exported_model_agree_with_classify_on_tampa(run_cli):
    columns = ["chla", "tn", "Sal_Mid_ppth", "Temp_Water_Mid_degC"]
    table = pd.read_csv(require_real_data("water/tampa/epc.csv.gz"), usecols=columns)[::10].dropna(how="all")
    table.to_csv("tampa.csv", index=False)
    run_cli("train", "tampa.csv", "--columns", ",".join(columns[:3]), "--classes", 4, "--shape", "6x8")
    run_cli("classify", "tampa.som", "tampa.csv")
    expected_classes = read_classes("tampa-classes.csv")

    harness = create_frozen_stream("tampa.som", TAMPA_VARIABLES)
    rows = table.set_axis(["tn", "chl", "sal", "temp"], axis=1).to_dict("records")
    readings = [
        {"station": "a", "time": START_S + 30 * 86400 * (index - len(rows)) / 10}
        | {name: value for name, value in row.items() if not np.isnan(value)}
        for index, row in enumerate(rows)
    ]
    harness.send_readings(*readings[:100]).restart_pipeline().send_readings(*readings[100:])
    assert harness.results["map_class"].tolist() == expected_classes

    save_model(harness.pipeline, Path("exported.som"))
    run_cli("classify", "exported.som", "tampa.csv", "-o", "exported.csv")
    assert read_classes("exported.csv") == expected_classes


def test_trophic_field_shows_classes_of_model_file(run_cli, survey):
    run_cli("train", "survey.csv", "--classes", "sea,mixed,river")
    harness = create_frozen_stream("survey.som", SURVEY_VARIABLES)
    stations = survey[:12].rename(columns=str.lower)[["station", "lat", "lon", *SURVEY_VARIABLES]]
    harness.send_readings(*stations.assign(time=START_S).astype({"station": str}).to_dict("records"))
    assert harness.pipeline.create_view_renderer()()["field/trophic"]["classes"] == ["sea", "mixed", "river"]
    export_field(harness.pipeline, harness.history, Path("trophic.tif"), "trophic", None)
    _, image = read_raster(Path("trophic.tif"))
    assert np.unique(image[~np.isnan(image)]).tolist() == [0, 1, 2]
    assert b"river" in Path("trophic.tif").read_bytes()


def test_config_classifies_scene_of_one_variable_by_stream_map(run_cli, tmp_path):
    config_path = write_config(tmp_path)
    (tmp_path / "state").mkdir()
    journal = Journal(Database(get_store_path(load_config(config_path), "bay")))
    chlorophyll = np.array([[4.0, 12, 35, np.nan]])
    grid = Grid(chlorophyll.shape, 500_000, 3e6, (30, 30), "EPSG:32617")
    write_raster(Path("scene.tif"), grid, chlorophyll / 1000, RasterMetadata("Chlorophyll", "mg/L"))
    with pytest.raises(ConfigError, match="has learned nothing yet"):
        run_cli("classify", config_path, "scene.tif")

    messages = ReceivedMessages()
    for message in generate_messages(3000):
        messages.add_message(message.topic, message.payload)
    journal.append_messages(messages)
    assert "2 = high" in run_cli("classify", config_path, "scene.tif")
    np.testing.assert_equal(read_raster(Path("classes.tif"))[1], [[0, 1, 2, np.nan]])
