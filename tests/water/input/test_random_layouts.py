"""One table, rendered in random layouts and units, gives the same readings through `init` and the file reader."""

import csv
import io
import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from somstream.config import parse_config
from somstream.water.config_inference.generator import generate_config
from tests.support.input_files import write_input_file
from tests.support.water_input import read_file

TIMES = [datetime(2025, 7, 12, 22) + timedelta(hours=5 * step) for step in range(12)]
STATIONS = ["Bahía", "Pier 7"]
# By variable: its names, its typical value in the canonical unit, and each unit's (factor, offset) from that unit.
VARIABLES = {
    "chl": (["Chlorophyll a", "chla", "Chlorophylle"], 8, {"µg/L": (1, 0), "mg m-3": (1, 0), "mg/l": (0.001, 0)}),
    "no3": (
        ["Nitrate", "NO3"],
        40,
        {"µmol/L": (1, 0), "mg/L as N": (0.0140067, 0), "mg(NO3)/L": (0.0620049, 0), "ug N/L": (14.0067, 0)},
    ),
    "do": (["DO", "Dissolved Oxygen", "Sauerstoff"], 7, {"mg/L": (1, 0), "umol/L": (31.2512, 0), "ml/l": (0.6998, 0)}),
    "temp": (["Temp", "Water Temperature"], 20, {"°C": (1, 0), "deg F": (1.8, 32), "K": (1, 273.15)}),
}
# The header of each time column, its format, and the UTC offset in hours that the header or the format states.
TIME_LAYOUTS = [
    (["time"], ["%Y-%m-%dT%H:%M:%SZ"], 0),
    (["Date Time (PDT)"], ["%m/%d/%Y %I:%M %p"], -7),
    (["Datum", "Uhrzeit (MEZ)"], ["%d.%m.%Y", "%H:%M"], 1),
    (["Date", "Time", "Zone"], ["%d %b %Y", "%H%M", "EST"], -5),
    (["Year", "Month", "Day", "Hour"], ["%Y", "%m", "%d", "%H"], 0),
]


def render_table(rng, values):
    """Return the bytes of a file that holds `values`, which has shape (times, stations, variables)."""
    time_names, time_formats, offset_h = rng.choice(TIME_LAYOUTS)
    delimiter = rng.choice(",;\t")
    decimal = rng.choice(".,") if delimiter != "," else "."
    shape = rng.choice(["brackets", "suffix", "unit row", "long"])
    names = [rng.choice(aliases) for aliases, _, _ in VARIABLES.values()]
    key_names = [rng.choice(["station", "Site ID", "Messstelle"]), *time_names]

    def select_units():
        return [rng.choice(list(conversions)) for _, _, conversions in VARIABLES.values()]

    def format_values(row_values, units):
        conversions = [spec[2][unit] for spec, unit in zip(VARIABLES.values(), units, strict=True)]
        numbers = [value * factor + offset for value, (factor, offset) in zip(row_values, conversions, strict=True)]
        return [f"{number:.6f}".replace(".", decimal) for number in numbers]

    def create_header(units):
        if shape == "long":
            return [[*key_names, "Parameter", "Result", "Units"]]
        if shape == "unit row":
            return [[*key_names, *names], [*[""] * len(key_names), *units]]
        template = "{} [{}]" if shape == "brackets" else "{} {}"
        return [[*key_names, *map(template.format, names, units)]]

    rows = rng.choice([[], [["Monitoring report"], []], [["# exported by the laboratory"]]])
    units = select_units()
    rows += create_header(units)
    new_section_index = rng.choice([None, 5])
    for index in rng.sample(range(len(TIMES)), len(TIMES)):
        if index == new_section_index:
            units = select_units()
            rows += [[], *create_header(units)]
        time_cells = [(TIMES[index] + timedelta(hours=offset_h)).strftime(text) for text in time_formats]
        for station, row_values in zip(STATIONS, values[index], strict=True):
            if shape == "long":
                units = select_units()
                results = zip(names, format_values(row_values, units), units, strict=True)
                rows += [[station, *time_cells, *result] for result in results]
            else:
                rows.append([station, *time_cells, *format_values(row_values, units)])
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"])).writerows(rows)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@pytest.mark.parametrize("seed", range(40))
def test_random_layout_gives_the_same_readings(seed):
    typical_values = [typical_value for _, typical_value, _ in VARIABLES.values()]
    values = np.random.default_rng(seed).uniform(0.8, 1.2, (len(TIMES), len(STATIONS), len(VARIABLES))) * typical_values
    path = write_input_file(render_table(random.Random(seed), values))
    _, config = parse_config(generate_config(path), path).get_stream(None)
    readings, rejections = read_file(config, path)

    assert not rejections
    assert list(config.variables) == list(VARIABLES)
    assert readings.station.tolist() == STATIONS * len(TIMES)
    assert readings.time[::2].tolist() == TIMES
    factors, offsets = np.transpose([config.get_canonical_conversion(name) for name in VARIABLES])
    np.testing.assert_allclose(readings.values * factors + offsets, values.reshape(-1, len(VARIABLES)), rtol=1e-3)
