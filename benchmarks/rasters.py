"""Rasters: the time and memory of `classify` on a scene of Sentinel-2's size, against rasterio with scikit-learn.

`--quick` omits the scene with ten times the cells.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio

from benchmarks.timing import DATA_DIRECTORY, ResultRow, print_table

SCENE_SIDE = 10_980
LARGE_SCENE_SIDE = round(SCENE_SIDE * 10**0.5)
TILE_SIDE = 512
SOMSTREAM_COMMAND = [sys.executable, "-m", "somstream"]

PEER_SCRIPT = """
import numpy as np, rasterio
from sklearn.cluster import KMeans

model = np.load("peer.npz")
centers = ((model["weights"] - model["mean"]) / model["spread"]).astype("float32")
kmeans = KMeans(len(centers), init=centers, n_init=1, max_iter=1).fit(centers)
with rasterio.open("scene.tif") as source:
    profile = source.profile | {"count": 1, "dtype": "int16", "nodata": -1, "zlevel": 1}
    with rasterio.open("peer.tif", "w", **profile) as target:
        for _, window in source.block_windows():
            bands = source.read(window=window)
            is_valid = (bands != source.nodata).all(axis=0)
            classes = np.full(is_valid.shape, -1, "int16")
            values = (bands[:, is_valid].T - model["mean"]) / model["spread"]
            classes[is_valid] = model["labels"][kmeans.predict(values)]
            target.write(classes, 1, window=window)
"""


def write_scene(path: Path, side: int) -> None:
    """Write three compressed uint16 bands that repeat the Landsat scene, with noise in the low bits."""
    with rasterio.open(DATA_DIRECTORY / "rasters/L7_ETMs.tif") as source:
        bands = source.read([2, 3, 4]).astype(np.uint16) * 16
        profile = source.profile | {"count": 3, "dtype": "uint16", "nodata": 0, "width": side, "height": side}
    profile |= {"tiled": True, "blockxsize": TILE_SIDE, "blockysize": TILE_SIDE, "zlevel": 1, "bigtiff": "yes"}
    noise = np.random.default_rng(0).integers(1, 16, (3, TILE_SIDE, TILE_SIDE), np.uint16)
    with rasterio.Env(GDAL_CACHEMAX=2**26), rasterio.open(path, "w", **profile) as target:
        for _, window in target.block_windows():
            rows, columns = (np.arange(*bounds) for bounds in window.toranges())
            tile = bands.take(rows, axis=1, mode="wrap").take(columns, axis=2, mode="wrap")
            target.write(tile + noise[:, : len(rows), : len(columns)], window=window)


def measure_command(command: list[str], directory: Path) -> tuple[float, float]:
    """Return the CPU seconds of all the command's threads, and its peak resident memory in MB."""
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def export_peer_model(directory: Path) -> None:
    """Give the script the map's neurons, scaling and classes. A subprocess keeps this process's memory low."""
    script = """
import numpy as np
from somstream.files.models import load_plain

file = load_plain("scene.som")
mean, spread, _ = (np.float32(array) for array in file.model.get_scaling())
np.savez("peer.npz", weights=file.model.weights, mean=mean, spread=spread, labels=file.labels)
"""
    measure_command([sys.executable, "-c", script], directory)


def compute_agreement(first_path: Path, second_path: Path) -> float:
    with rasterio.Env(GDAL_CACHEMAX=2**25), rasterio.open(first_path) as first, rasterio.open(second_path) as second:
        windows = [window for _, window in second.block_windows()]
        equal_count = sum(np.sum(first.read(window=window) == second.read(window=window)) for window in windows)
        return equal_count / (first.width * first.height)


def run(quick: bool = False) -> list[ResultRow]:
    classify_command = [*SOMSTREAM_COMMAND, "classify", "scene.som", "scene.tif"]
    rows = []
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_scene(directory / "scene.tif", SCENE_SIDE)
        for shape in ("6x16", "16x24"):
            train_options = ["--shape", shape, "--prepare", "standardise", "--classes", "4"]
            measure_command([*SOMSTREAM_COMMAND, "train", "scene.tif", *train_options], directory)
            export_peer_model(directory)
            seconds, megabytes = measure_command(classify_command, directory)
            peer_seconds, peer_megabytes = measure_command([sys.executable, "-c", PEER_SCRIPT], directory)
            agreement = compute_agreement(directory / "classes.tif", directory / "peer.tif")
            rows.append(
                ResultRow(
                    f"`classify`, 3 bands of {SCENE_SIDE:,}², {shape.replace('x', '×')} map",
                    f"{seconds:.1f} s, {megabytes:.0f} MB",
                    f"{peer_seconds:.1f} s, {peer_megabytes:.0f} MB (rasterio and `KMeans.predict`)",
                    peer_seconds / seconds,
                    "2×, under 500 MB",
                    peer_seconds >= 2 * seconds and megabytes < 500,
                    f"CPU time of the whole process, once. Compressed uint16 tiles; {agreement:.3%} of classes agree",
                )
            )
        if not quick:
            write_scene(directory / "scene.tif", LARGE_SCENE_SIDE)
            large_seconds, large_megabytes = measure_command(classify_command, directory)
            rows.append(
                ResultRow(
                    "The same with ten times the cells",
                    f"{large_seconds:.0f} s, {large_megabytes:.0f} MB",
                    target="No more memory, within 5%",
                    met=large_megabytes < 1.05 * megabytes,
                )
            )
    return rows


if __name__ == "__main__":
    print_table(run("--quick" in sys.argv))
