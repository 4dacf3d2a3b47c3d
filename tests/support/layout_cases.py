"""Load small export layouts, and compare every reading that `init` and the reader make of one with the expected table.

A file of layouts has sections like this:

    === name.csv: where the layout comes from
    the content of the file
    ---
    time,station,do mg/L
    2025-07-14T09:00,A,7.1

An expected value may follow `<` (a non-detect), `!` (failed by its provider) or `?` (suspect). In place of the table,
`stops: TEXT` expects `init` to stop with a message that contains TEXT.
"""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.config import parse_config
from somstream.water import units
from somstream.water.config_inference.generator import generate_config
from tests.support.input_files import write_input_file
from tests.support.water_input import read_file

STOP_PREFIX = "stops: "
_MARKS_BY_FLAG = {0: "", 3: "?", 4: "!"}


class LayoutCase(NamedTuple):
    file_name: str
    content: str
    expected_text: str


def load_layout_cases(path: Path) -> list[LayoutCase]:
    sections = re.findall(r"(?ms)^=== (\S+):.*?\n(.*?)^---\n(.*?)(?=^=== |\Z)", path.read_text("utf-8"))
    return [LayoutCase(*section) for section in sections]


def find_differences(case: LayoutCase) -> list[str]:
    """Return a description of each field that differs from the expected table, whose rows may be in any order."""
    path = write_input_file(case.content, case.file_name)
    _, config = parse_config(generate_config(path), path).get_stream(None)
    readings, _ = read_file(config, path)
    expected_rows = list(csv.DictReader(case.expected_text.strip().splitlines()))
    if len(readings) != len(expected_rows):
        return [f"{len(readings)} readings; expected {len(expected_rows)}"]
    differences = []
    unmatched_rows = list(range(len(readings)))
    for expected_row in expected_rows:
        differences_by_row = {row: _compare_reading(config, readings, row, expected_row) for row in unmatched_rows}
        nearest_row = min(unmatched_rows, key=lambda row: len(differences_by_row[row]))
        unmatched_rows.remove(nearest_row)
        differences += differences_by_row[nearest_row]
    return differences


def _compare_reading(config, readings, row, expected_row):
    cells = {field: _format_field(config, readings, row, field) for field in expected_row}
    return [
        f"reading {row}, {field}: {cells[field]!r}; expected {expected_cell!r}"
        for field, expected_cell in expected_row.items()
        if not _is_equal(cells[field], expected_cell)
    ]


def _format_field(config, readings, row, field):
    name, _, unit = field.partition(" ")
    if name == "time":
        return str(readings.time[row].astype("datetime64[s]")).removesuffix(":00")
    if name in ("station", "replicate"):
        return getattr(readings, name)[row]
    if name in ("depth", "lat", "lon"):
        return str(getattr(readings, name)[row]).replace("nan", "")
    if name not in config.variables:
        return ""
    index = list(config.variables).index(name)
    conversion = units.get_conversion(config.get_canonical_name(name), config.variables[name].unit, unit)
    if conversion is None:
        return f"in {config.variables[name].unit}"
    mark = "<" * int(readings.below[row, index]) + _MARKS_BY_FLAG[readings.provider_flags[row, index]]
    return mark + str(readings.values[row, index] * conversion.factor + conversion.offset).replace("nan", "")


def _is_equal(cell, expected_cell):
    matches = [re.fullmatch(r"([<?!]*)(-?\d+\.?\d*(?:e-?\d+)?)", text) for text in (cell, expected_cell)]
    if not all(matches) or "." not in cell:
        return cell == expected_cell
    return matches[0][1] == matches[1][1] and np.isclose(float(matches[0][2]), float(matches[1][2]), 1e-3)
