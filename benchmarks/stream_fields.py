"""A stream's fields in a large network: the time to redraw them after one report, and after a station goes silent."""

import time
import tracemalloc
from collections.abc import Iterator

import numpy as np
from scipy.interpolate import RBFInterpolator
from threadpoolctl import threadpool_limits

from benchmarks.timing import ResultRow, print_table
from somstream.core.packing import pack
from somstream.core.pipeline import View
from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness

STATION_COUNTS = (2000, 10_000)
UNITS = {"chl": "ug/L", "do": "mg/L", "sal": "psu", "temp": "degC"}
EVENT_COUNT = 20
PEER_NEIGHBOR_COUNT = 50


class StationNetwork:
    """A stream of stations at random positions, of which `EVENT_COUNT` time out one after another, a minute apart."""

    def __init__(self, station_count: int, variable_count: int) -> None:
        self._rng = np.random.default_rng(station_count)
        self._fractions = self._rng.random((station_count, 2))
        units = dict(list(UNITS.items())[:variable_count])
        self._harness = PipelineHarness(variables=units, field={"stale_h": 1})
        self._variable_names = list(units)
        offsets_s = 60 * np.minimum(np.arange(station_count), EVENT_COUNT)
        self._harness.send_readings(*map(self._create_reading, range(station_count), offsets_s.tolist()))

    def send_report(self, offset_s: int) -> None:
        station = int(self._rng.integers(EVENT_COUNT, len(self._fractions)))
        self._harness.send_readings(self._create_reading(station, offset_s))

    def render_views(self) -> tuple[dict[str, View], float]:
        """Return the changed fields, and the CPU time in seconds to compute and compress them, as the daemon does."""
        start_s = time.process_time()
        views = self._harness.pipeline.create_view_renderer()()
        for view in views.values():
            pack(view, compress=True)
        return views, time.process_time() - start_s

    def _create_reading(self, station: int, offset_s: int) -> dict[str, object]:
        east, north = self._fractions[station].tolist()
        level = 12 + 4 * np.sin(9 * east) + 4 * np.cos(6 * north)
        values = {name: level * self._rng.normal(1, 0.02) for name in self._variable_names}
        return {"station": f"s{station}", "time": START_S + offset_s, "lon": east - 83, "lat": north + 27, **values}


def measure_peer_time(grid: View) -> float:
    """Return the CPU time in seconds to fit one variable with SciPy, and evaluate it on the grid."""
    cells_xy = grid["origin"] + (np.argwhere(grid["water"])[:, ::-1] + 0.5) * [grid["cell_m"], -grid["cell_m"]]
    values = np.sin(grid["stations_xy"][:, 0] / 10_000)
    start_s = time.process_time()
    RBFInterpolator(grid["stations_xy"], values, neighbors=PEER_NEIGHBOR_COUNT)(cells_xy)
    return time.process_time() - start_s


def measure_redraws(network: StationNetwork) -> dict[str, float]:
    """Return the median time in seconds of each kind of event."""
    report_times_s = []
    silence_times_s = []
    for index in range(1, EVENT_COUNT + 1):
        network.send_report(60 * (EVENT_COUNT + index))
        views, duration_s = network.render_views()
        report_times_s.append(duration_s)
    fresh_count = len(views["field/chl"]["live"])
    for index in range(1, EVENT_COUNT + 1):
        network.send_report(HOUR_S + 60 * index - 30)
        views, duration_s = network.render_views()
        assert len(views["field/chl"]["live"]) == fresh_count - index
        silence_times_s.append(duration_s)
    return {"one report": float(np.median(report_times_s)), "a station goes silent": float(np.median(silence_times_s))}


def measure_network(station_count: int) -> Iterator[ResultRow]:
    peer_s = None
    for variable_count in (1, len(UNITS)):
        network = StationNetwork(station_count, variable_count)
        views, first_s = network.render_views()
        peer_s = peer_s or measure_peer_time(views["grid"])
        variable_text = "1 variable" if variable_count == 1 else f"{variable_count} variables"
        for event, duration_s in measure_redraws(network).items():
            speedup = variable_count * peer_s / duration_s
            yield ResultRow(
                work=f"A stream after {event}: {station_count:,} stations, {variable_text}",
                ours=f"{duration_s * 1e3:.0f} ms",
                peer=f"SciPy's RBFInterpolator, {PEER_NEIGHBOR_COUNT} neighbors, {variable_count * peer_s:.1f} s",
                ratio=speedup,
                target="100×, under 100 ms",
                met=speedup >= 100 and duration_s < 0.1,
                method="Median CPU time, on {}×{} cells".format(*views["grid"]["shape"]),
            )
    network = StationNetwork(station_count, len(UNITS))
    tracemalloc.start()
    network.render_views()
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    yield ResultRow(
        work=f"A stream's first fields: {station_count:,} stations, {variable_text}",
        ours=f"{first_s:.1f} s; {retained_bytes / 1e6:.0f} MB kept, {peak_bytes / 1e6:.0f} MB at the peak",
        method="Includes selecting the methods. Memory is that allocated by Python and NumPy",
    )


def run() -> list[ResultRow]:
    with threadpool_limits(1):
        return [row for station_count in STATION_COUNTS for row in measure_network(station_count)]


if __name__ == "__main__":
    print_table(run())
