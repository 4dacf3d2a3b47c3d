"""A small synthetic bay for the tests of fields, masks and the renderer."""

import json

import numpy as np

START_TIME = np.datetime64("2020-06-01", "us")
MINUTE = np.timedelta64(1, "m")
HOUR = np.timedelta64(1, "h")


def make_ring(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def write_square_mask(directory):
    """Write a GeoJSON square with sides of 0.2° and an island of 1/16 of its area. Return the path."""
    rings = [make_ring(-82.6, 27.6, -82.4, 27.8), make_ring(-82.5, 27.7, -82.45, 27.75)]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}}
    path = directory / "bay.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    return path


def generate_readings(round_count, interval=10 * MINUTE, station_count=20):
    """Return readings from stations spread evenly over the square, with a bloom in the southwest."""
    east_fractions = (np.arange(station_count) + 0.5) * 0.618 % 1
    north_fractions = (np.arange(station_count) + 0.5) / station_count
    single_round = {
        "station": np.array([f"s{index}" for index in range(station_count)], object),
        "lon": -82.6 + 0.2 * east_fractions,
        "lat": 27.6 + 0.2 * north_fractions,
        "depth": np.full(station_count, 0.5),
        "chl": 3 * 30 ** np.exp(-((east_fractions - 0.3) ** 2 + (north_fractions - 0.3) ** 2) / 0.15),
        "temp": 20 + 5 * north_fractions,
    }
    times = (START_TIME + interval * np.arange(round_count)).repeat(station_count)
    return {"time": times} | {name: np.tile(column, round_count) for name, column in single_round.items()}
