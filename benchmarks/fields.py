"""Fields: accuracy on real surveys and terrain, and the cost of an update.

`--figure PNG` plots the hold-out error of `RBFNetwork` instead.
"""

import math
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from pykrige.ok import OrdinaryKriging
from scipy.interpolate import RBFInterpolator
from threadpoolctl import threadpool_limits

from benchmarks.timing import DATA_DIRECTORY, ResultRow, measure_best_times, print_table
from somstream import Field, RBFNetwork
from somstream.fields.interpolator import Interpolator
from somstream.fields.method_selection import MethodConstraints, MethodSelector
from tests.support.field_data import Survey, compute_rms, load_surveys, load_terrain_patches, split_holdout

TERRAIN_PATH = DATA_DIRECTORY / "formats/esri_ascii/srtm_gdal.asc"
HOLDOUT_COUNTS = (81, 181, 281, 381, 481)
CELLS_XY = 30.0 * np.indices((371, 620)).reshape(2, -1).T

# Maps station positions, station values and cell positions to cell values.
Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def predict_with_field(stations_xy: np.ndarray, values: np.ndarray, cells_xy: np.ndarray) -> np.ndarray:
    return Field(stations_xy, cells_xy).fit(values).values


def predict_with_idw(stations_xy: np.ndarray, values: np.ndarray, cells_xy: np.ndarray) -> np.ndarray:
    weights = 1 / ((cells_xy[:, None] - stations_xy) ** 2).sum(axis=2)
    return weights @ values / weights.sum(axis=1)


def predict_with_spline(stations_xy: np.ndarray, values: np.ndarray, cells_xy: np.ndarray) -> np.ndarray:
    return RBFInterpolator(stations_xy, values)(cells_xy)


def predict_with_kriging(
    variogram: str, stations_xy: np.ndarray, values: np.ndarray, cells_xy: np.ndarray
) -> np.ndarray:
    predictions, _ = OrdinaryKriging(*stations_xy.T, values, variogram).execute("points", *cells_xy.T)
    return predictions.data


def compute_leave_one_out_rmse(predict: Predictor, surveys: list[Survey]) -> float:
    errors = []
    for stations_xy, values in surveys:
        for station in range(len(stations_xy)):
            predictions = predict(
                np.delete(stations_xy, station, 0), np.delete(values, station), stations_xy[[station]]
            )
            errors.append(predictions[0] - values[station])
    return compute_rms(errors)


def compute_holdout_rmse(predict: Predictor, patch: Survey, holdout_count: int) -> float:
    points_xy, elevations = patch
    test, training = split_holdout(holdout_count)
    return compute_rms(predict(points_xy[training], elevations[training], points_xy[test]) - elevations[test])


def compare_on_surveys(surveys: list[Survey]) -> list[float]:
    """Return the leave-one-out RMSE of `Field`, inverse distance weighting and kriging."""
    predictors = (predict_with_field, predict_with_idw, partial(predict_with_kriging, "exponential"))
    return [compute_leave_one_out_rmse(predict, surveys) for predict in predictors]


def measure_chlorophyll_accuracy(quick: bool, pool: Executor) -> Iterator[ResultRow]:
    method = "RMSE of log₁₀ at each station in turn, with everything chosen and fitted without it"
    surveys_by_bay = load_surveys(DATA_DIRECTORY / "water")
    if quick:
        surveys_by_bay = {name: surveys[:: math.ceil(len(surveys) / 10)] for name, surveys in surveys_by_bay.items()}
    errors_by_bay = list(pool.map(compare_on_surveys, surveys_by_bay.values()))
    for (bay_name, surveys), errors in zip(surveys_by_bay.items(), errors_by_bay, strict=True):
        field_rmse, idw_rmse, kriging_rmse = errors
        yield ResultRow(
            work=f"Chlorophyll, {bay_name}, {len(surveys)} surveys",
            ours=f"{field_rmse:.3f}",
            peer=f"IDW {idw_rmse:.3f} (PyKrige {kriging_rmse:.3f})",
            ratio=field_rmse / idw_rmse,
            target="at most 1× the error",
            met=field_rmse <= idw_rmse,
            method=method,
        )
    field_rmse, _, kriging_rmse = np.mean(errors_by_bay, axis=0)
    yield ResultRow(
        work="Chlorophyll, mean of the three",
        ours=f"{field_rmse:.3f}",
        peer=f"PyKrige, exponential with a nugget, {kriging_rmse:.3f}",
        ratio=field_rmse / kriging_rmse,
        target="at most 1.01× the error",
        met=field_rmse <= 1.01 * kriging_rmse,
        method=method,
    )


def measure_terrain_accuracy(quick: bool) -> Iterator[ResultRow]:
    holdout_counts = HOLDOUT_COUNTS[::4] if quick else HOLDOUT_COUNTS
    method = f"Mean ratio of RMSE on a 31×31 SRTM patch, with {', '.join(map(str, holdout_counts))} points held out"
    peers = (
        ("SciPy's thin-plate spline", predict_with_spline, 0.95),
        ("PyKrige's default", partial(predict_with_kriging, "linear"), 0.75),
    )
    for patch_name, patch in load_terrain_patches(TERRAIN_PATH).items():
        field_errors = np.array([compute_holdout_rmse(predict_with_field, patch, count) for count in holdout_counts])
        for peer_name, predict, max_ratio in peers:
            peer_errors = np.array([compute_holdout_rmse(predict, patch, count) for count in holdout_counts])
            ratio = float(np.mean(field_errors / peer_errors))
            yield ResultRow(
                work=f"Terrain, {patch_name}",
                ours=f"{field_errors.mean():.2f} m",
                peer=f"{peer_name}, {peer_errors.mean():.2f} m",
                ratio=ratio,
                target=f"at most {max_ratio}× the error",
                met=ratio <= max_ratio,
                method=method,
            )


def generate_stations(station_count: int) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """Return station positions, and a function that returns new noisy values for them."""
    rng = np.random.default_rng(station_count)
    stations_xy = rng.random((station_count, 2)) * CELLS_XY.max(axis=0)

    def sample_values() -> np.ndarray:
        return np.sin(stations_xy[:, 0] / 2000) + np.cos(stations_xy[:, 1] / 3000) + rng.normal(0, 0.1, station_count)

    return stations_xy, sample_values


def apply_random_updates(field: Field, values: np.ndarray, update_count: int) -> np.ndarray:
    """Update random stations in `field` and in `values`, reading the field after each. Return the last field."""
    rng = np.random.default_rng(values.view(np.uint32))
    stations = rng.integers(len(values), size=update_count)
    new_values = rng.normal(values[stations], 0.1)
    for station, value in zip(stations.tolist(), new_values.tolist(), strict=True):
        values[station] = value
        field.update(station, value)
        cell_values = field.values
    return cell_values


def measure_update_time(station_count: int) -> Iterator[ResultRow]:
    update_count = 500
    fit_count = 20
    stations_xy, sample_values = generate_stations(station_count)
    values = sample_values()
    field = Field(stations_xy, CELLS_XY).fit(values)
    calls = {
        "update": lambda: apply_random_updates(field, values, update_count),
        "fit": lambda: [field.fit(sample_values()).values for _ in range(fit_count)],
        "scipy": lambda: predict_with_spline(stations_xy, values, CELLS_XY),
    }
    times_s = measure_best_times(calls, 5)
    cases = (("One report", times_s["update"] / update_count, 1000), ("All report", times_s["fit"] / fit_count, 50))
    for label, duration_s, min_speedup in cases:
        speedup = times_s["scipy"] / duration_s
        yield ResultRow(
            work=f"{label}, {station_count} stations on 371×620",
            ours=f"{duration_s * 1e6:,.0f} µs",
            peer=f"SciPy's RBFInterpolator, {times_s['scipy'] * 1e3:.0f} ms",
            ratio=speedup,
            target=f"{min_speedup:,}×",
            met=speedup >= min_speedup,
            method="CPU time to take the readings and give the whole field",
        )


def measure_rounding_drift(station_count: int, update_count: int) -> ResultRow:
    stations_xy, sample_values = generate_stations(station_count)
    values = sample_values()
    field = Field(stations_xy, CELLS_XY).fit(values)
    cell_values = apply_random_updates(field, values, update_count)
    selector = MethodSelector(MethodConstraints(), field.method)
    expected = Interpolator(stations_xy, values, selector).predict_values(CELLS_XY)
    relative_error = np.abs(cell_values - expected).max() / np.ptp(values)
    return ResultRow(
        work=f"After {update_count:,} reports, {station_count} stations on 371×620",
        ours=f"{relative_error:.0e} of the range",
        target="1e-4",
        met=relative_error <= 1e-4,
        method="Largest difference from solving afresh by the same method; the field was read after every report",
    )


def measure_large_network() -> ResultRow:
    station_count = 3000
    stations_xy, sample_values = generate_stations(station_count)
    tracemalloc.start()
    field = Field(stations_xy, CELLS_XY).fit(sample_values())
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()

    def update_every_station() -> list[np.ndarray]:
        # The results are retained, so each update also copies the field.
        results = []
        for station, value in enumerate(sample_values()):
            field.update(station, value)
            results.append(field.values)
        return results

    duration_s = measure_best_times({"update": update_every_station}, 2)["update"] / station_count
    return ResultRow(
        work=f"{station_count:,} stations on 371×620",
        ours=f"{peak_mb:.0f} MB, {duration_s * 1e6:.0f} µs a report",
        target="300 MB",
        met=peak_mb < 300,
        method="Peak allocation while building",
    )


def measure_exact_network() -> ResultRow:
    stations_xy, sample_values = generate_stations(2000)
    values = sample_values()
    network = RBFNetwork(len(stations_xy))
    calls = {"ours": lambda: network.fit(stations_xy, values), "scipy": lambda: RBFInterpolator(stations_xy, values)}
    times_s = measure_best_times(calls, 5)
    residual = np.abs(network.predict(stations_xy) - values).max() / np.ptp(values)
    return ResultRow(
        work=f"An exact `RBFNetwork` on {len(stations_xy):,} points",
        ours=f"{times_s['ours'] * 1e3:.0f} ms",
        peer=f"SciPy's RBFInterpolator, {times_s['scipy'] * 1e3:.0f} ms",
        ratio=times_s["scipy"] / times_s["ours"],
        target="1×",
        met=times_s["ours"] <= times_s["scipy"],
        method=f"CPU time of the fit, which for ours includes choosing the width. Residual {residual:.0e} of the range",
    )


def plot_network_error(output_path: Path) -> None:
    from matplotlib.figure import Figure

    holdout_count = 281
    test, training = split_holdout(holdout_count)
    center_counts = [4, 8, 16, 32, 64, 128, 200, 300, 400, 500, 600, len(training)]
    ticks = [2, 5, 10, 20, 50]
    figure = Figure((8, 3.3), layout="constrained")
    patches = load_terrain_patches(TERRAIN_PATH)
    for axes, (patch_name, patch) in zip(figure.subplots(1, 2), patches.items(), strict=True):
        points_xy, elevations = patch
        for algorithm in ("ridge", "momentum"):
            errors = []
            for center_count in center_counts:
                network = RBFNetwork(center_count, training=algorithm, random_state=0)
                network.fit(points_xy[training], elevations[training])
                errors.append(compute_rms(network.predict(points_xy[test]) - elevations[test]))
            axes.plot(center_counts, errors, ".-", label=algorithm)
        field_rmse = compute_holdout_rmse(predict_with_field, patch, holdout_count)
        axes.axhline(field_rmse, color="gray", linestyle="--", label="Field")
        axes.set(title=f"{patch_name} terrain", xlabel="centers, H", ylabel="hold-out RMSE (m)", yscale="log")
        axes.set_yticks(ticks, [str(tick) for tick in ticks])
        axes.minorticks_off()
        axes.legend(frameon=False)
    figure.savefig(output_path, dpi=110)


def run(quick: bool = False) -> list[ResultRow]:
    with threadpool_limits(1):
        timing_rows = [*measure_update_time(34), *measure_update_time(300), measure_large_network()]
        timing_rows.append(measure_exact_network())
        # The remaining cases take minutes and are not timed, so they run in parallel.
        with ProcessPoolExecutor(2, initializer=threadpool_limits, initargs=(1,)) as pool:
            update_count = 10_000 if quick else 1_000_000
            large_drift = pool.submit(measure_rounding_drift, 300, update_count)
            small_drift = pool.submit(measure_rounding_drift, 34, update_count)
            accuracy_rows = [*measure_terrain_accuracy(quick), *measure_chlorophyll_accuracy(quick, pool)]
            return [*accuracy_rows, *timing_rows, small_drift.result(), large_drift.result()]


if __name__ == "__main__":
    if "--figure" in sys.argv:
        plot_network_error(Path(sys.argv[-1]))
    else:
        print_table(run("--quick" in sys.argv))
