"""The station and the depth are found from the cells, among decoys and under names that `init` does not know."""

from datetime import datetime, timedelta
from itertools import product

import numpy as np

from somstream.config import parse_config
from somstream.core.errors import ConfigError
from somstream.water.config_inference.generator import generate_config
from tests.support.input_files import write_input_file

SEED_COUNT = 24


def create_survey(seed):
    """Return the CSV text of a survey of casts, and the names of its station and depth columns."""
    rng = np.random.default_rng(seed)
    station_name = rng.choice(["Station", "Xq", "Xq"])
    depth_name = rng.choice(["Depth (m)", "Water depth (m)", "Yv (m)"])
    decoy_names = ["Za", "Zb", "Zc", "Zd (m)", "Bottom depth (m)", "Secchi (m)", "Lat"]
    names = [station_name, depth_name, "Date", *rng.choice(decoy_names, rng.integers(2, 6), replace=False)]
    names = [*rng.permutation(names + ["Lon"] * ("Lat" in names)), "DO (mg/L)"]
    time_format = rng.choice(["%Y-%m-%d", "%Y-%m-%d %H:%M"])
    crews = rng.choice(["Ann", "Bo", "Cy"], 4)
    lines = [",".join(names)]
    for cruise, station, level in product(range(4), range(5), range(3)):
        bottom_depth_m = 8 + 3 * station + cruise / 10
        cells = {
            station_name: f"P{station}x",
            depth_name: [0.5, 3, bottom_depth_m - 1][level],
            "Date": format(datetime(2025, 5, 14, 8) + timedelta(days=30 * cruise, hours=station), time_format),
            "Za": f"cruise-{cruise}",
            "Zb": f"cast-{cruise}-{station}",
            "Zc": crews[cruise],
            "Zd (m)": bottom_depth_m,
            "Bottom depth (m)": bottom_depth_m,
            "Secchi (m)": 1 + station / 3,
            "Lat": round(41 + station / 10 + cruise / 5000, 4),
            "Lon": round(-70 - station / 10, 4),
            "DO (mg/L)": round(rng.uniform(2, 9), 2),
        }
        lines.append(",".join(str(cells[name]) for name in names))
    return "\n".join(lines) + "\n", station_name, depth_name


def test_station_and_depth_are_found_or_init_stops():
    stop_count = 0
    for seed in range(SEED_COUNT):
        text, station_name, depth_name = create_survey(seed)
        path = write_input_file(text)
        try:
            columns = parse_config(generate_config(path), path).get_stream(None)[1].columns
        except ConfigError:
            stop_count += 1
        else:
            assert (columns.station, columns.depth) == ((station_name,), (depth_name,)), seed
    assert stop_count <= SEED_COUNT / 8
