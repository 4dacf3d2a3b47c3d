"""A simulated bay with an island, a river and moored buoys. The seed determines the coastline and the readings.

The river keeps the head of the bay fresher and richer in nutrients than the mouth, and the tide advects that gradient.
Every few days a bloom starts in one of the coves, spreads, depletes the nutrients, and consumes oxygen as it decays.
Internally, positions are in kilometers east and north of the bay's center, and times are in hours since `START_TIME`.
"""

import itertools
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from somstream.core.pipeline import OutgoingMessage
from somstream.core.table import TIME_DTYPE, Table, select_rows
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.core.topics import build_topic

UNITS = {"chl": "ug/L", "no3": "umol/L", "po4": "umol/L", "do": "mg/L", "sal": "PSU", "temp": "degC"}
# The demo simulates one hour each second, so it starts years ago to keep its timestamps in the past.
START_TIME = np.datetime64("2016-06-01T05:00", "us")
DEMO_SECONDS_PER_HOUR = 1.0
REPORTING_INTERVAL_H = 0.5
# A few bursts in each round keep the console moving without waking the daemon for every message.
_BURSTS_PER_ROUND = 4

_CENTER_LON_LAT = np.array([-5.0, 45.5])
_KM_PER_DEGREE = 111.2 * np.array([np.cos(np.radians(_CENTER_LON_LAT[1])), 1])
# The water is the union of these arms. Each is a chain of disks, given as (x, y, radius).
_ARMS = (
    ((-8.6, 3.9, 0.25), (-6.4, 2.6, 0.8), (-3.4, 1.0, 1.9), (1.4, -0.4, 3.4), (5.6, -1.6, 1.4), (8.2, -2.9, 1.5)),
    ((1.6, 1.5, 1.3), (3.7, 3.7, 1.1), (5.6, 4.5, 0.5)),
    ((-2.0, -0.8, 1.2), (-4.3, -3.0, 1.1), (-6.3, -3.6, 0.4)),
)
_ISLAND = ((1.0, 0.2, 0.55), (2.0, -0.5, 0.85), (2.9, -0.7, 0.4))
_RIVER_MOUTH_KM = np.array(_ARMS[0][0][:2])
_COVES_KM = np.array([arm[1][:2] for arm in _ARMS])
_MIN_SHORE_DISTANCE_KM = 0.3
_TIDAL_PERIOD_H = 12.42
_SPRING_NEAP_PERIOD_H = 354
_HOURS_PER_YEAR = 8766
_BLOOM_PERIOD_H = 114
_INITIAL_BLOOM_AGE_H = 13
_DECAY_LAG_H = 26


class BaySimulator:
    """Generate the coastline and the buoy readings of the simulated bay.

    Parameters
    ----------
    station_count : int, default=34
        The number of buoys.
    seed : int, default=0
        The seed for the coastline, the buoy positions and the measurement noise.

    Attributes
    ----------
    water : shapely.Polygon
        The water, in kilometers from the bay's center.
    names : ndarray of shape (station_count,)
        The buoy names, from west to east.
    positions : ndarray of shape (station_count, 2)
        The buoy positions, in kilometers from the bay's center.

    Examples
    --------
    >>> simulator = BaySimulator(station_count=3)
    >>> simulator.generate_rounds(0, 2)["station"].tolist()
    ['B1', 'B2', 'B3', 'B1', 'B2', 'B3']
    """

    def __init__(self, station_count: int = 34, seed: int = 0) -> None:
        self.seed = seed
        rng = np.random.default_rng(seed)
        arms = shapely.union_all([_build_disk_chain(disks) for disks in _ARMS])
        outline = arms.difference(_build_disk_chain(_ISLAND))
        perturbed_outline = shapely.transform(outline.segmentize(0.04), lambda points: _apply_shears(points, rng))
        self.water = perturbed_outline.simplify(0.005)
        digit_count = len(str(station_count))
        self.names = np.array([f"B{index + 1:0{digit_count}}" for index in range(station_count)], object)
        self.positions = _sample_buoy_positions(self.water.buffer(-_MIN_SHORE_DISTANCE_KM), station_count, rng)

    def build_geojson(self) -> str:
        """Return the water as a GeoJSON polygon in longitude and latitude, for use as `field.mask`."""
        return shapely.to_geojson(shapely.orient_polygons(shapely.transform(self.water, _convert_to_lon_lat)))

    def generate_rounds(self, first_round: int, round_count: int) -> Table:
        """Return one reading from every buoy in each of several consecutive half-hourly rounds.

        Parameters
        ----------
        first_round : int
            The index of the first round. Round 0 is at `START_TIME`.
        round_count : int
            The number of rounds.

        Returns
        -------
        readings : dict of str to ndarray of shape (round_count * station_count,)
            The same columns as `bay_readings`, in time order.
        """
        times_h = np.arange(first_round, first_round + round_count) * REPORTING_INTERVAL_H
        timestamps = START_TIME + (times_h * SECONDS_PER_HOUR).astype("timedelta64[s]")
        lon, lat = _convert_to_lon_lat(self.positions).T
        measurements = self._simulate_measurements(times_h[:, None], np.random.default_rng([self.seed, first_round]))
        return {
            "time": np.repeat(timestamps, len(self.names)).astype(TIME_DTYPE),
            "station": np.tile(self.names, round_count),
            "lat": np.tile(lat, round_count),
            "lon": np.tile(lon, round_count),
            **{name: values.ravel().round(3) for name, values in measurements.items()},
        }

    def _simulate_measurements(self, times_h: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return each variable with shape (n_rounds, n_stations). `times_h` has shape (n_rounds, 1)."""
        tidal_amplitude = 1 + 0.3 * np.sin(2 * np.pi * times_h / _SPRING_NEAP_PERIOD_H)
        tide = np.sin(2 * np.pi * times_h / _TIDAL_PERIOD_H) * tidal_amplitude
        # The mid-tide position of the water that is now at each buoy.
        origins_km = self.positions + tide[..., None] * np.array([0.55, -0.2])
        freshwater = np.exp(-((np.linalg.norm(origins_km - _RIVER_MOUTH_KM, axis=-1) / 9) ** 2))
        # These cycles peak in the afternoon and in summer.
        diurnal = np.cos(2 * np.pi * (times_h - 10) / 24)
        seasonal = np.cos(2 * np.pi * (times_h - 1500) / _HOURS_PER_YEAR)
        bloom = self._compute_bloom_intensity(origins_km, times_h)
        decay = self._compute_bloom_intensity(origins_km, times_h - _DECAY_LAG_H)

        def sample_noise(standard_deviation: float) -> np.ndarray:
            return rng.normal(0, standard_deviation, freshwater.shape)

        baseline_oxygen = 8.2 - 0.6 * seasonal + (0.4 + 1.5 * bloom) * diurnal
        return {
            "chl": (2.2 + 7 * freshwater + 85 * bloom) * np.exp(0.1 * diurnal + sample_noise(0.03)),
            "no3": (1.2 + 22 * freshwater) * np.exp(-1.8 * bloom + sample_noise(0.03)),
            "po4": (0.12 + 0.9 * freshwater + 0.7 * decay) * np.exp(-1.2 * bloom + sample_noise(0.03)),
            "do": (baseline_oxygen + sample_noise(0.05)) * np.exp(-1.7 * decay**2),
            "sal": 34.5 - 17 * freshwater + sample_noise(0.05),
            "temp": 15 + (4 + 3 * freshwater) * seasonal + (0.4 + 0.7 * freshwater) * diurnal + sample_noise(0.03),
        }

    def _compute_bloom_intensity(self, points_km: np.ndarray, times_h: np.ndarray) -> np.ndarray:
        """Return values from 0 to 1. Each bloom starts at the buoy nearest the next cove, and drifts to the center."""
        bloom_indices, ages_h = np.divmod(times_h + _INITIAL_BLOOM_AGE_H, _BLOOM_PERIOD_H)
        nearest_buoys = np.linalg.norm(self.positions - _COVES_KM[:, None], axis=-1).argmin(axis=1)
        starts_km = self.positions[nearest_buoys]
        centers_km = starts_km[bloom_indices.astype(int) % len(starts_km)] * np.exp(-ages_h / 90)[..., None]
        radii_km = 1.1 + 3.2 * np.tanh(ages_h / 55)
        amplitudes = np.sin(np.pi * np.minimum(ages_h / 96, 1) ** 0.8) ** 2 * (bloom_indices >= 0)
        return amplitudes * np.exp(-((np.linalg.norm(points_km - centers_km, axis=-1) / radii_km) ** 2))


def bay_readings(reading_count: int, station_count: int = 34, seed: int = 0) -> Table:
    """Return simulated buoy readings in time order. Every buoy reports every 30 minutes.

    Parameters
    ----------
    reading_count : int
        The number of rows.
    station_count : int, default=34
        The number of buoys.
    seed : int, default=0
        The seed for the coastline, the buoy positions and the measurement noise.

    Returns
    -------
    readings : dict of str to ndarray of shape (reading_count,)
        The columns `time` (UTC), `station`, `lat` and `lon` (degrees), `chl` (µg/L), `no3` and `po4` (µmol/L),
        `do` (mg/L), `sal` (PSU) and `temp` (°C). `pandas.DataFrame` accepts the dict.

    Examples
    --------
    >>> readings = bay_readings(100)
    >>> list(readings)
    ['time', 'station', 'lat', 'lon', 'chl', 'no3', 'po4', 'do', 'sal', 'temp']
    >>> readings["station"][:3].tolist(), readings["chl"].shape
    (['B01', 'B02', 'B03'], (100,))
    """
    round_count = math.ceil(reading_count / station_count)
    readings = BaySimulator(station_count, seed).generate_rounds(0, round_count)
    return select_rows(readings, slice(reading_count))


def build_demo_config(directory: Path, seed: int = 0) -> str:
    """Write the water mask, and return the TOML of a stream named `bay` that uses it.

    Parameters
    ----------
    directory : Path
        The existing directory in which `bay.geojson` is written. Save the config in the same directory.
    seed : int, default=0
        The seed for the coastline.

    Returns
    -------
    config : str
        The `[streams.bay]` table.
    """
    (directory / "bay.geojson").write_text(BaySimulator(seed=seed).build_geojson(), encoding="utf-8")
    lines = [
        "[streams.bay]",
        'kind = "water"',
        'scale = "estuary"',
        'timezone = "UTC"',
        'model = { lattice = "hexagonal" }',
        *(f'variables.{name} = {{ unit = "{unit}" }}' for name, unit in UNITS.items()),
        'field = { mask = "bay.geojson", cell_m = 60 }',
    ]
    return "\n".join(lines) + "\n"


def generate_demo_messages(stream_name: str, seed: int = 0) -> Iterator[OutgoingMessage]:
    """Yield one MQTT message for each reading, indefinitely.

    The schedule is one simulated hour per second. If the simulation reaches the current time, it slows to real time.

    Parameters
    ----------
    stream_name : str
        The stream to whose input topics the messages are addressed.
    seed : int, default=0
        The seed for the coastline, the buoy positions and the measurement noise.

    Yields
    ------
    message : OutgoingMessage
        The send time in seconds from the start, the topic and the JSON payload.

    Examples
    --------
    >>> next(generate_demo_messages("bay")).topic
    'somstream/bay/in/B01'
    """
    simulator = BaySimulator(seed=seed)
    current_time_h = (time.time() - START_TIME.astype("datetime64[s]").astype(int)) / SECONDS_PER_HOUR
    for round_index in itertools.count():
        time_h = round_index * REPORTING_INTERVAL_H
        send_time_s = max(time_h * DEMO_SECONDS_PER_HOUR, (time_h - current_time_h) * SECONDS_PER_HOUR)
        readings = simulator.generate_rounds(round_index, 1)
        timestamp = f"{np.datetime_as_string(readings['time'][0], 's')}Z"
        for row, station in enumerate(simulator.names):
            payload = {"time": timestamp} | {key: float(readings[key][row]) for key in ("lat", "lon", *UNITS)}
            burst_index = _BURSTS_PER_ROUND * row // len(simulator.names)
            delay_s = burst_index / _BURSTS_PER_ROUND * REPORTING_INTERVAL_H * DEMO_SECONDS_PER_HOUR
            topic = build_topic(stream_name, "in", station)
            yield OutgoingMessage(send_time_s + delay_s, topic, json.dumps(payload).encode())


def _build_disk_chain(disks: tuple[tuple[float, float, float], ...]) -> shapely.Polygon:
    """Return the union of the convex hulls of each pair of consecutive disks."""
    polygons = [shapely.Point(x, y).buffer(radius) for x, y, radius in disks]
    return shapely.union_all(shapely.convex_hull(shapely.union(polygons[:-1], polygons[1:])))


def _apply_shears(points_km: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Roughen a coastline with sinusoidal shears, from fine to coarse.

    Each shear is a bijection, so the coastline gains coves and spits but never intersects itself.
    """
    for wavelength_km in np.geomspace(0.3, 7, 48):
        angle, phase = rng.uniform(0, 2 * np.pi, 2)
        wave_direction = np.array([np.cos(angle), np.sin(angle)])
        shear_direction = np.array([-np.sin(angle), np.cos(angle)])
        amplitude_km = 0.04 * wavelength_km**0.8
        shifts_km = amplitude_km * np.sin(2 * np.pi * (points_km @ wave_direction) / wavelength_km + phase)
        points_km = points_km + shifts_km[:, None] * shear_direction
    return points_km


def _sample_buoy_positions(water: shapely.Polygon, station_count: int, rng: np.random.Generator) -> np.ndarray:
    """Select positions from random candidates by farthest-point sampling, and sort them from west to east."""
    candidates = rng.uniform(water.bounds[:2], water.bounds[2:], (400 + 8 * station_count, 2))
    x, y = candidates[shapely.contains_xy(water, *candidates.T)].T
    min_squared_distances = np.full(len(x), np.inf)
    selected_indices = []
    for _ in range(station_count):
        farthest_index = min_squared_distances.argmax()
        selected_indices.append(farthest_index)
        squared_distances = (x - x[farthest_index]) ** 2 + (y - y[farthest_index]) ** 2
        np.minimum(min_squared_distances, squared_distances, out=min_squared_distances)
    selected_indices.sort(key=lambda index: x[index])
    return np.column_stack([x, y])[selected_indices]


def _convert_to_lon_lat(points_km: np.ndarray) -> np.ndarray:
    return (_CENTER_LON_LAT + points_km / _KM_PER_DEGREE).round(6)
