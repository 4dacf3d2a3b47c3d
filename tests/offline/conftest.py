import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from somstream.cli.app import app


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """A function that runs a subcommand in an empty directory and returns its output. Exceptions propagate."""
    monkeypatch.chdir(tmp_path)

    def run_subcommand(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run_subcommand


@pytest.fixture
def survey(tmp_path):
    """The contents of survey.csv: twelve stations in three clusters of four, in order of increasing chlorophyll."""
    station_indices = np.tile(np.arange(12), 8)
    centers = np.array([[2, 1, 34], [12, 8, 28], [30, 20, 15]])[station_indices // 4]
    values = centers * np.random.default_rng(0).normal(1, 0.03, centers.shape)
    years = 2020 + np.arange(96) // 12
    frame = pd.DataFrame(values.round(2), columns=["chl", "no3", "sal"]).assign(
        Station=station_indices + 101,
        Year=years,
        Lat=38 + station_indices / 90,
        Lon=25 + station_indices % 4 / 70,
        date=[f"{year}-07-01" for year in years],
    )
    frame.to_csv(tmp_path / "survey.csv", index=False)
    return frame
