import csv
import io
import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from somstream.files.tables.serializers import (
    serialize_csv,
    serialize_csv_line,
    serialize_json,
    serialize_line_protocol,
)


def create_table(stations, values):
    return {
        "time": np.datetime64("2026-07-01T12:00:00", "us") + np.arange(len(stations)) * 500_000,
        "station": np.array(stations, object),
        "chl": np.array(values, float),
        "neuron": np.arange(len(stations)) - 1,
    }


@given(st.lists(st.tuples(st.text(), st.floats()), min_size=1))
def test_json_preserves_every_value(rows):
    stations, values = zip(*rows, strict=True)
    objects = json.loads(serialize_json(create_table(stations, values)))
    for index, (parsed, station, value) in enumerate(zip(objects, stations, values, strict=True)):
        assert parsed.get("station", "") == station
        assert parsed.get("chl") == (value if np.isfinite(value) else None)
        assert parsed.get("neuron") == (index - 1 if index else None)


def test_csv_quotes_delimiters_and_leaves_missing_cells_empty():
    content = serialize_csv(create_table(["a,b", ""], [7, np.nan]))
    assert content == b'2026-07-01T12:00:00Z,"a,b",7.0,\n2026-07-01T12:00:00.500000Z,,,0\n'


@given(st.lists(st.text() | st.sampled_from(["=1+1", "@SUM(A1)", " +A1", "-2+3", "\t=1", "a;=1"]), min_size=2))
def test_csv_text_cannot_become_a_formula_or_another_cell(texts):
    (cells,) = csv.reader(io.StringIO(serialize_csv_line(texts).decode(), newline=""))
    assert len(cells) == len(texts)
    for cell in cells:
        assert not cell.strip().startswith(("=", "@", "-2+", "+A"))


def test_line_protocol_omits_missing_values_and_escapes_text():
    table = create_table(["a b,c=d\n\\", "", "x"], [7, np.nan, np.inf])
    table["state"] = np.array(['"hi"\\', "", ""], object)
    table["neuron"][2] = -1
    assert serialize_line_protocol("bay", table).splitlines() == [
        rb'bay,station=a\ b\,c\=d%0A%5C chl=7.0,state="\"hi\"\\" 1782907200000000',
        b"bay neuron=0i 1782907200500000",
    ]
