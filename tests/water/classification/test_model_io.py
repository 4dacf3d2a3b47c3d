import numpy as np
import pytest

from somstream.core.errors import ConfigError
from somstream.files.models import load_model
from somstream.water.stream import save_model
from tests.water.pipeline_harness import (
    UNITS,
    PipelineHarness,
    for_each_model_kind,
    generate_sea_and_river,
    generate_series,
)


@for_each_model_kind
def test_stream_starts_from_model_file_in_other_units(kind, tmp_path):
    first = PipelineHarness(model={"kind": kind, "shape": [4, 6]}).send_readings(*generate_sea_and_river())
    first.execute_command(
        "label", neurons=np.flatnonzero(first.get_view("map")["weights"][:, 2] < 15).tolist(), label="plume"
    )
    save_model(first.pipeline, path := tmp_path / "bay.som")
    model_file = load_model(path)
    assert model_file.classes[model_file.labels[model_file.model.predict([[2, 7, 34, 18]])[0]]] == "low"
    second = PipelineHarness(model={"file": path}, map={"labels": "file"}, variables=UNITS | {"temp": "degF", "ph": ""})
    np.testing.assert_allclose(
        second.get_view("map")["weights"][:, 3], first.get_view("map")["weights"][:, 3] * 1.8 + 32, 1e-5
    )
    assert second.send_readings(*generate_series(0, 0.5, sal=8, temp=72)).results["map_class"].tolist() == ["plume"]
    with pytest.raises(ConfigError, match='feature "do" is not among'):
        PipelineHarness(model={"file": path}, variables={"chl": "ug/L"})
