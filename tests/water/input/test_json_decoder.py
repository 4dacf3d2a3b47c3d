import json
import subprocess
import sys
from math import nan

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

from somstream.water.batch import Readings
from somstream.water.input.json_decoder import MAX_PAYLOAD_BYTES, MAX_READINGS
from somstream.water.payload_formats.registry import PAYLOAD_FORMATS
from tests.support.water_input import create_input_config, decode_payloads
from tests.water.pipeline_harness import PipelineHarness, make_reading

NOON = "2026-07-01T12:00:00Z"
UNIX_NOON = 1_782_907_200
VALUES = {"chl": 3.5, "temp": 20}
# A topic and a payload for each vendor format. Each holds VALUES from station "b1" at NOON.
VENDOR_EXAMPLES = {
    "tts": (
        "v3/bay@ttn/devices/b1/up",
        {"end_device_ids": {"device_id": "b1"}, "received_at": "2026-07-01T12:00:00.000000123Z"}
        | {"uplink_message": {"decoded_payload": VALUES}},
    ),
    "chirpstack": (
        "application/1/device/b1/event/up",
        {"deviceInfo": {"devEui": "b1"}, "time": "2026-07-01T12:00:00+00:00", "object": VALUES},
    ),
    "senml": (
        "somstream/bay/in/gateway",
        [
            {"bn": "b1:", "bt": UNIX_NOON - 5, "t": 5, "n": "chl", "v": 3.5},
            {"n": "temp", "t": 5, "u": "K", "v": 293.15},
        ],
    ),
    "campbell": (
        "cs/v1/data/cr6/1/Water/cj",
        {
            "head": {
                "environment": {"station_name": "b1"},
                "fields": [{"name": "Chl"}, {"name": "Temp", "units": "Deg F"}],
            },
            "data": [{"time": "2026-07-01T08:00:00", "no": 0, "vals": [3.5, 68]}],
        },
    ),
}


@pytest.mark.parametrize("is_native_topic", [False, True])
@pytest.mark.parametrize("format_name", [name for name in PAYLOAD_FORMATS if name != "json"])
def test_vendor_format_is_decoded(format_name, is_native_topic):
    assert format_name in VENDOR_EXAMPLES, f"Add an example of {format_name} to VENDOR_EXAMPLES."
    topic, payload = VENDOR_EXAMPLES[format_name]
    arguments = {} if is_native_topic else {"topic": topic, "payload": format_name}
    readings, rejections = decode_payloads(payload, timezone="America/New_York", **arguments)
    assert rejections == []
    assert readings.station.tolist() == ["b1"]
    assert readings.time[0] == np.datetime64(NOON[:-1])
    assert_allclose(readings.values, [[3.5, 20]])


def test_custom_topic_and_paths_are_decoded():
    payload_config = {
        "topic": "buoys/{station}/up",
        "readings": "log",
        "time": "at",
        "values": "data",
        "lat": "gps.0",
        "lon": "gps.1",
    }
    variables = {"chl": {"unit": "ug/L", "field": "algae.a"}, "sonde_depth": {"unit": "m", "from": "Depth"}}
    payload = {
        "gps": [27, -82],
        "log": [{"at": UNIX_NOON * 1000, "data": {"algae": {"a": 2}, "depth": 0.9}}, {"data": {}}],
    }
    readings, rejections = decode_payloads(payload, topic="buoys/6.0/up", payload=payload_config, variables=variables)
    assert_equal((readings.station, readings.lat, readings.depth, readings.values), (["6"], [27], [nan], [[2, 0.9]]))
    assert [rejection.reason for rejection in rejections] == ['reading 2 of 2: time: the payload has no value at "at"']


def test_custom_topic_is_subscribed_with_a_wildcard():
    config = create_input_config(payload={"topic": "buoys/{station}/up"})
    assert config.get_topic_filters("bay") == ["somstream/bay/in/#", "buoys/+/up"]


def test_senml_time_may_be_relative_to_arrival():
    readings, _ = decode_payloads([{"n": "chl", "t": -60, "v": 1}])
    assert readings.time[0] == np.datetime64("2026-07-01T11:59")


def test_invalid_senml_records_are_rejected_individually():
    pack = [{"n": "chl", "t": -60, "v": 1}, {"n": "chl", "v": "x"}, {"n": "chl", "u": "RFU", "v": 2}]
    readings, rejections = decode_payloads(pack)
    assert readings.station.tolist() == ["A"]
    assert ["RFU" in rejection.reason for rejection in rejections] == [True, False]


@pytest.mark.parametrize(("unit", "value"), [("/", 0.95), ("%", 0.95), ("/100", 95)])
def test_senml_ratio_and_depth_are_converted(unit, value):
    pack = [{"n": "do_sat", "u": unit, "v": value}, {"n": "depth", "u": "mm", "v": 1500}]
    readings, _ = decode_payloads(pack, variables={"do_sat": "%"})
    assert_allclose([readings.values[0, 0], readings.depth[0]], [95, 1.5])


def test_later_senml_version_is_rejected():
    readings, [rejection] = decode_payloads([{"bver": 99, "n": "chl", "v": 1}])
    assert len(readings) == 0
    assert "bver" in rejection.reason


@pytest.mark.parametrize("key", ["properties", "Properties"])
def test_campbell_geojson_is_decoded(key):
    observations = {NOON: [3.5, 20], "2026-07-01T13:00:00Z": [1]}
    properties = {"loggerID": "b1", "observationNames": ["Chl", "Temp"], "observations": observations}
    geometry = {"type": "Point", "coordinates": ["-82.5", "27.8", None]}
    readings, [rejection] = decode_payloads({"type": "Feature", "geometry": geometry, key: properties})
    assert readings.station.tolist() == ["b1"]
    assert_equal([*readings.values[0], readings.lat[0], readings.lon[0]], [3.5, 20, 27.8, -82.5])
    assert "not a list of 2 values" in rejection.reason


@pytest.mark.parametrize("cell", ["fault", True, [1]])
def test_invalid_value_is_reported_and_other_values_are_retained(cell):
    readings, [rejection] = decode_payloads({"time": NOON, "chl": cell, "temp": 20})
    assert_equal(readings.values, [[nan, 20]])
    assert rejection.reason.startswith("one value only; the others are stored. chl:")


def test_station_name_is_independent_of_json_type():
    payloads = [{"time": NOON, "chl": 1, "station": station} for station in (6, 6.0, "6", "02177000", None)]
    readings, _ = decode_payloads(*payloads)
    assert readings.station.tolist() == ["6", "6", "6", "02177000", "A"]


def test_non_finite_value_is_missing_and_reading_is_retained():
    cells = (b"NaN", b"-Infinity", b"1e999", b"null", b'"NAN"')
    readings, rejections = decode_payloads(*(b'{"time": 1782907200, "chl": %s, "temp": 20}' % cell for cell in cells))
    assert_equal(readings.values, [[nan, 20]] * 5)
    assert rejections == []


def test_invalid_position_is_missing_and_reading_is_retained():
    payloads = [{"time": 1e9, "chl": 1, "lat": lat, "lon": "72 W"} for lat in ("41.5 S", "no fix", {})]
    readings, rejections = decode_payloads(*payloads)
    assert_equal((readings.lat, readings.lon), ([-41.5, nan, nan], [-72, nan, nan]))
    assert rejections == []


@pytest.mark.parametrize(
    ("invalid_record", "cause"),
    [
        ({"chl": 1}, "time: the value is missing"),
        ({"time": True, "chl": 1}, "not a timestamp"),
        ({"time": NOON, "chl": True}, "not a number"),
        ({"time": NOON, "chl": [1]}, "not a number"),
        ({"time": NOON, "chla": 1}, 'among the keys "time", "chla"'),
        ({"time": NOON, "chl": 1, "station": "x" * 129}, "up to 128"),
        ({"time": NOON, "chl": 1, "station": {}}, "station"),
        (7, "a reading must be an object"),
    ],
)
def test_invalid_reading_in_a_list_is_rejected_individually(invalid_record, cause):
    valid_record = {"time": NOON, "chl": 1}
    readings, [rejection] = decode_payloads([valid_record, invalid_record, valid_record])
    assert len(readings) == 2
    assert rejection.source == "somstream/bay/in/A"
    assert json.loads(rejection.raw) == invalid_record
    assert rejection.reason.startswith("reading 2 of 3")
    assert cause in rejection.reason


@pytest.mark.parametrize(("cell", "has_hint"), [("fault", True), ("1,234", False)])
def test_only_unrecognized_text_suggests_the_missing_key(cell, has_hint):
    _, [rejection] = decode_payloads({"time": NOON, "chl": cell})
    assert ("add it to missing" in rejection.reason) == has_hint


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "empty"),
        (b"[]", "no reading"),
        (b'{"time": 1', "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 5000 + b"]" * 5000, "recursion limit"),
        (b" " * (MAX_PAYLOAD_BYTES + 1), "16 MiB"),
        (b"[" + b"1," * MAX_READINGS + b"1]", "100,000 readings"),
    ],
    ids=range(7),
)
def test_invalid_payload_is_rejected_with_its_content(payload, cause):
    readings, [rejection] = decode_payloads(payload, {"time": NOON, "chl": 1})
    assert len(readings) == 1
    assert cause in rejection.reason
    assert rejection.raw == (payload if len(payload) <= MAX_PAYLOAD_BYTES else payload[: 2**15])


def test_rejected_content_size_is_bounded_by_payload_size():
    head = {"environment": {"station_name": "x" * 100_000}, "fields": [{"name": "chl"}]}
    payload = orjson.dumps({"head": head, "data": [{"time": NOON, "vals": [1]}] * 1000})
    _, rejections = decode_payloads(payload)
    contents = [rejection.raw for rejection in rejections]
    assert len(contents) == 1000
    assert payload in contents
    assert sum(map(len, contents)) < 12 * len(payload)


@pytest.mark.parametrize("key", ["time", "chl", "station"])
@pytest.mark.parametrize(
    "cell", [b"9" * 4200, b"9" * 5000, b'"' + b"9" * 10**6 + b'x"', b"[" * 1000 + b"]" * 1000], ids=range(4)
)
def test_oversized_value_is_rejected_with_a_short_reason(key, cell):
    readings, rejections = decode_payloads(b'[{"time": 1782907200, "chl": 1, "%s": %s}, 1]' % (key.encode(), cell))
    assert len(readings) == 0
    assert all(len(rejection.reason) < 300 for rejection in rejections)


@pytest.mark.parametrize("utc_time", ["2026-11-01T05:30", "2026-11-01T06:30"])
def test_arrival_time_resolves_ambiguous_local_time(utc_time):
    arrival_time_s = np.datetime64(utc_time, "s").astype(float) + 3
    payload = {"time": "2026-11-01 01:30", "chl": 1}
    readings, _ = decode_payloads(payload, arrival_time_s=arrival_time_s, timezone="America/New_York")
    assert readings.time[0] == np.datetime64(utc_time)


KEYS = "time chl Chl temp station depth lat lon replicate head fields name data vals bn bt n v u object deviceInfo"
LEAVES = st.sampled_from([NOON, UNIX_NOON, 1.7e9 + 0.1, "chl", "<1", "2026-11-01 01:30", 10**400, "\ud800"])
DOCUMENTS = st.recursive(
    LEAVES | st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=8,
)
VALID_DOCUMENTS = [
    {"time": NOON, "chl": 1},
    {"time": UNIX_NOON, "chl": 1},
    *(payload for _, payload in VENDOR_EXAMPLES.values()),
]


def set_first_object_key(document, key, value):
    if isinstance(document, list):
        return [document[0] | {key: value}, *document[1:]]
    return document | {key: value}


MUTATED_DOCUMENTS = st.builds(
    set_first_object_key, st.sampled_from(VALID_DOCUMENTS), st.sampled_from(KEYS.split()), DOCUMENTS
)
PAYLOADS = (DOCUMENTS | MUTATED_DOCUMENTS).map(lambda document: json.dumps(document).encode()) | st.binary()


@settings(max_examples=200)
@given(st.lists(PAYLOADS, min_size=1, max_size=5))
def test_arbitrary_payloads_decode_independently_of_batch_boundaries(payloads):
    readings, rejections = decode_payloads(*payloads)
    individual_readings = []
    individual_rejections = []
    for payload in payloads:
        payload_readings, payload_rejections = decode_payloads(payload)
        assert len(payload_readings) or payload_rejections
        individual_readings.append(payload_readings)
        individual_rejections += payload_rejections
    assert_equal(vars(readings), vars(Readings.concatenate_parts(individual_readings)))
    assert rejections == individual_rejections
    assert np.isfinite(readings.values).any(axis=1).all()
    assert not np.isinf(readings.values).any()
    # This raises if a station or a reason contains a lone surrogate.
    orjson.dumps([readings.station.tolist(), [rejection.reason for rejection in rejections]])


def test_decoder_does_not_import_pandas():
    script = "import sys, somstream.water.input.json_decoder; assert 'pandas' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_invalid_positions_are_counted_and_their_values_stored():
    invalid_positions = [{"lat": "north", "lon": -82}, {"lat": 95, "lon": -82}, {"lat": 27}, {"lat": [], "lon": {}}]
    other_positions = [{"lat": 27, "lon": -82}, {"lat": None, "lon": None}, {"lat": "", "lon": "NaN"}, {}]
    harness = PipelineHarness().send_readings(
        *(make_reading(hour, chl=3, **position) for hour, position in enumerate(invalid_positions + other_positions))
    )
    assert harness.history.totals["stored"] == 8
    assert harness.history.totals["invalid_positions"] == 4
