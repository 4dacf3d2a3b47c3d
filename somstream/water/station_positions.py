"""The nominal position of each station: as configured, or else as last reported."""

from collections.abc import Sequence

import numpy as np

from somstream.core.table import Table
from somstream.water.config.stream import WaterConfig


def read_configured_positions(config: WaterConfig) -> dict[str, tuple[float, float]]:
    """Return (longitude, latitude) by station, from `stations` and the file that `field.stations` names."""
    if not config.field.stations:
        return config.station_positions
    # Imported on demand, because it loads pandas, which a daemon may not need.
    from somstream.files.station_positions import read_station_positions

    columns = config.columns
    positions = read_station_positions(config.field.stations, columns.station, columns.lon, columns.lat)
    return positions | config.station_positions


class StationPositions:
    """Collects positions from the chunks of a results table, in time order."""

    def __init__(self, config: WaterConfig) -> None:
        self._configured = read_configured_positions(config)
        self._reported: dict[str, tuple[float, float]] = {}

    def add_chunk(self, chunk: Table) -> None:
        rows = np.flatnonzero(~np.isnan(chunk["lat"]))
        last_row_by_station = dict(zip(chunk["station"][rows].tolist(), rows.tolist(), strict=True))
        for station, row in last_row_by_station.items():
            self._reported[station] = (chunk["lon"][row], chunk["lat"][row])

    def get_lon_lat(self, stations: Sequence[str]) -> np.ndarray:
        """Return degrees of shape (stations, 2), with NaN for an unknown position."""
        positions = self._reported | self._configured
        return np.array([positions.get(station, (np.nan, np.nan)) for station in stations], float).reshape(-1, 2)
