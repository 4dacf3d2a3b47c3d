"""Real chlorophyll surveys and terrain, for the accuracy tests and the fields benchmark."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from somstream.fields.projection import project_to_local_crs
from somstream.files.rasters.io import read_raster

# Positions in meters, and the value at each.
Survey = tuple[np.ndarray, np.ndarray]

_MIN_SURVEY_SITES = 15
_SITE_RESOLUTION_M = 50
_PATCH_SIZE = 31
_TERRAIN_CELL_M = 90.0


def load_surveys(water_directory: Path) -> dict[str, list[Survey]]:
    """Return, by bay, the positions and log10 chlorophyll of each survey since 2010 that has at least 15 sites."""
    tampa = pd.read_csv(water_directory / "tampa/epc.csv.gz", low_memory=False)
    piney_point = pd.read_csv(water_directory / "piney_point/response.csv.gz").query("`var` == 'chla'")
    piney_point = piney_point.merge(pd.read_csv(water_directory / "piney_point/response_stations.csv"), on="station")
    peconic = pd.read_csv(water_directory / "peconic/tidy_chl_tn_secchi.csv.gz").query("name == 'chla'")
    return {
        "Tampa": list(_iter_surveys(tampa[["SampleTime", "epchc_station", "Longitude", "Latitude", "chla"]], "M")),
        "Piney Point": list(_iter_surveys(piney_point[["date", "station", "lon", "lat", "val"]], "W")),
        "Peconic": list(_iter_surveys(peconic[["Date", "BayStation", "Longitude", "Latitude", "value"]], "M")),
    }


def load_terrain_patches(path: Path) -> dict[str, Survey]:
    """Return the 31×31 patches with the highest ("rough") and lowest ("flat") variance of elevation."""
    _, elevations = read_raster(path)
    patches = np.lib.stride_tricks.sliding_window_view(elevations, (_PATCH_SIZE, _PATCH_SIZE))
    deviations = patches.std(axis=(2, 3))
    cells_xy = _TERRAIN_CELL_M * np.indices((_PATCH_SIZE, _PATCH_SIZE)).reshape(2, -1).T
    patch_indices = {"rough": np.nanargmax(deviations), "flat": np.nanargmin(deviations)}
    return {
        name: (cells_xy, patches[np.unravel_index(index, deviations.shape)].ravel())
        for name, index in patch_indices.items()
    }


def split_holdout(test_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the test indices and the training indices of a terrain patch."""
    order = np.random.default_rng(test_count).permutation(_PATCH_SIZE * _PATCH_SIZE)
    return order[:test_count], order[test_count:]


def compute_rms(errors: np.ndarray | list) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _iter_surveys(table: pd.DataFrame, period: str) -> Iterator[Survey]:
    table = table.set_axis(["time", "station", "lon", "lat", "chl"], axis=1)
    table = table.query("time >= '2010' and chl > 0").dropna()
    table[["x", "y"]] = project_to_local_crs(table[["lon", "lat"]].to_numpy()).xy
    table["chl"] = np.log10(table["chl"])
    for _, rows in table.dropna().groupby(pd.to_datetime(table["time"]).dt.to_period(period)):
        stations = rows.groupby("station")[["x", "y", "chl"]].mean()
        # Merge co-located stations, so that a held-out station is not predicted by its duplicate.
        sites = stations.groupby([(stations[axis] / _SITE_RESOLUTION_M).round() for axis in ("x", "y")]).mean()
        if len(sites) >= _MIN_SURVEY_SITES:
            yield sites[["x", "y"]].to_numpy(), sites["chl"].to_numpy()
