"""A network of many stations in a bloom, of which six are hypoxic, for tests and benchmarks."""

import numpy as np

from tests.water.pipeline_harness import make_reading

HYPOXIC_COUNT = 6


def get_hypoxic_stations(station_count):
    return [f"S{index:03}" for index in np.linspace(1, station_count - 2, HYPOXIC_COUNT).astype(int)]


def generate_bloom_readings(station_count, hour_count=8):
    """Return hourly readings. The first hypoxic station has the least oxygen."""
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 1, (station_count, 2))
    chl_levels = 14 + 90 * np.exp(-((positions - (0.4, 0.6)) ** 2).sum(axis=1) / 0.1)
    hypoxic_levels = {station: 0.6 + 0.2 * rank for rank, station in enumerate(get_hypoxic_stations(station_count))}
    readings = []
    for hour in range(hour_count):
        for index, (x, y) in enumerate(positions.tolist()):
            station = f"S{index:03}"
            oxygen = hypoxic_levels.get(station, 7.0) if hour >= hour_count - 4 else 7.0
            values = {"chl": chl_levels[index], "do": oxygen, "temp": 24 + x, "sal": 20 + 5 * y}
            values = {name: round(value * (1 + 0.01 * rng.normal()), 3) for name, value in values.items()}
            readings.append(make_reading(hour, station=station, lon=-82.7 + 0.4 * x, lat=27.6 + 0.22 * y, **values))
    return readings
