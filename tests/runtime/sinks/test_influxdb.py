"""The InfluxDB sink against a real 1.x server, and a scripted server with the documented responses of 2.x and 3.x."""

import numpy as np
import pytest

from somstream.core.pipeline import PipelineOutput
from somstream.core.service_config import InfluxConfig
from somstream.core.table import REPLACEMENT_COLUMN, build_tombstones, select_rows
from somstream.runtime.sinks.influxdb import InfluxSink
from somstream.runtime.sinks.outbox import RetryableError
from tests.runtime.helpers import build_results, create_influx_v2_sink
from tests.support.servers import InfluxDB
from tests.support.streams import serve_scripted_http


@pytest.fixture(scope="module")
def influx(tmp_path_factory):
    with InfluxDB(tmp_path_factory.mktemp("influx"), http="max-body-size = 100000") as server:
        yield server


def create_influx_v1_sink(influx, stream_name, database="somstream", **credentials):
    return InfluxSink(InfluxConfig(url=influx.url, database=database, **credentials), stream_name)


def test_special_characters_and_extreme_numbers_round_trip(influx):
    stations = ["a b,c=d", 'q"', "line\nbreak", "end\\", "", "µ"]
    states = ['say "hi"', "back\\", "x,y=1 2", "", "low", "low"]
    table = build_results(6, station=stations, state=states, chl=[7, np.nan, np.inf, 1e-30, -1e30, 0.1])
    assert create_influx_v1_sink(influx, "special", 'odd "name').write_tables({"results": table}) == []
    rows = influx.query_rows("SELECT * FROM special", 'odd "name')
    assert [row["station"] for row in rows] == ["a b,c=d", 'q"', "line%0Abreak", "end%5C", None, "µ"]
    assert [row["state"] or "" for row in rows] == states
    assert [row["chl"] for row in rows] == [7, None, None, 1e-30, -1e30, 0.1]


def deliver_through_store(sink, store, table_name, table):
    store.add_output(PipelineOutput({table_name: table}))
    store.commit(0, b"")
    sink.deliver_tables({table_name: table}, store.database)


@pytest.mark.parametrize("station", ["a", 'o\'b \\ "x"; --'])
def test_replaced_row_loses_old_fields_and_deleted_row_disappears(influx, store, station):
    stream_name = f"revised{len(station)}"
    sink = create_influx_v1_sink(influx, stream_name)
    table = build_results(4, station=[station, "other", station, station], note=["old"] * 4)
    replacements = select_rows(table, [0, 3]) | {"note": np.full(2, "", object), REPLACEMENT_COLUMN: np.ones(2, bool)}
    deliver_through_store(sink, store, "results", table)
    deliver_through_store(sink, store, "results", replacements)
    assert [row["note"] for row in influx.query_rows(f"SELECT * FROM {stream_name}")] == [None, "old", "old", None]
    deliver_through_store(sink, store, "alerts", table)
    deliver_through_store(sink, store, "alerts", build_tombstones(select_rows(table, [0, 3])))
    assert [row["chl"] for row in influx.query_rows(f"SELECT * FROM {stream_name}_alerts")] == [1, 2]


def test_refused_deletion_is_recorded_and_does_not_block_delivery(store):
    with serve_scripted_http(lambda path, headers, body: 404 if "delete" in path else 204) as address:
        deliver_through_store(create_influx_v2_sink(address), store, "alerts", build_tombstones(build_results(1)))
    assert "refused to delete the revised points of bay_alerts" in store.get_first_rejection()


def test_oversize_request_is_split(influx):
    assert create_influx_v1_sink(influx, "large").write_tables({"results": build_results(20_000)}) == []
    assert influx.count_points("large", "chl") == 20_000


def test_partial_write_is_recorded_as_rejected(influx, store):
    sink = create_influx_v1_sink(influx, "partial")
    sink.deliver_tables({"results": build_results(1, note=[1.5])}, store.database)
    sink.deliver_tables({"results": build_results(10, note=["", "text", *[""] * 8])}, store.database)
    assert influx.count_points("partial", "chl") == 9
    assert store.get_counters()["influxdb_refused"] == 1
    assert "field type conflict" in store.get_first_rejection()


def test_points_outside_retention_policy_are_counted(influx, store):
    influx.query_rows("CREATE DATABASE brief WITH DURATION 1h")
    create_influx_v1_sink(influx, "old", "brief").deliver_tables({"results": build_results(10)}, store.database)
    assert store.get_counters()["influxdb_refused"] == 10


def test_bucket_on_v1_server_suggests_database_setting(influx):
    with pytest.raises(RetryableError, match="takes `database`"):
        create_influx_v2_sink(f"127.0.0.1:{influx.port}").write_tables({"results": build_results()})


def test_v1_server_authenticates_with_password(tmp_path):
    tables = {"results": build_results()}
    with InfluxDB(tmp_path, http="auth-enabled = true") as influx:
        influx.query_rows("CREATE USER admin WITH PASSWORD 'p:w' WITH ALL PRIVILEGES")
        assert create_influx_v1_sink(influx, "bay", username="admin", password="p:w").write_tables(tables) == []
        with pytest.raises(RetryableError, match=r"401.*Check the token or password"):
            create_influx_v1_sink(influx, "bay", username="admin", password="wrong").write_tables(tables)


def test_v2_request_has_token_and_one_measurement_per_table():
    requests = []

    def handle_request(path, headers, body):
        requests.append((path, headers["Authorization"], body))
        return 204

    with serve_scripted_http(handle_request) as address:
        create_influx_v2_sink(address).write_tables({"results": build_results(1), "alerts": build_results(1)})
    expected_body = b"bay,station=a chl=0.0 1782864000000000\nbay_alerts,station=a chl=0.0 1782864000000000\n"
    assert requests == [("/api/v2/write?org=o&bucket=b+c&precision=us", "Token secret", expected_body)]


@pytest.mark.parametrize("invalid_count", [1, 50])
def test_invalid_lines_are_isolated_by_bisection(invalid_count):
    invalid_fields = {b"chl=%d.0" % value for value in range(37, 50 * invalid_count, 50)}
    written_lines = []

    def handle_request(path, headers, body):
        if not invalid_fields.isdisjoint(body.split()):
            return 400, '{"code":"invalid","message":"unable to parse line"}', {}
        written_lines.extend(body.splitlines())
        return 204

    with serve_scripted_http(handle_request) as address:
        failures = create_influx_v2_sink(address).write_tables({"results": build_results(50 * invalid_count)})
    assert len(written_lines) == 49 * invalid_count
    assert sum(failure.point_count for failure in failures) == invalid_count
    assert {failure.rejection.raw.split()[1] for failure in failures} == invalid_fields


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (422, "failure writing points to database: partial write: dropped=3"),
        (400, "partial write of line protocol occurred"),
    ],
)
def test_partial_write_on_v2_and_v3_is_not_retried(status, message):
    request_bodies = []

    def handle_request(path, headers, body):
        request_bodies.append(body)
        return status, message, {}

    with serve_scripted_http(handle_request) as address:
        (failure,) = create_influx_v2_sink(address).write_tables({"results": build_results()})
    assert len(request_bodies) == 1
    assert message in failure.rejection.reason


def test_http_200_is_not_treated_as_success():
    with serve_scripted_http(lambda *_: 200) as address, pytest.raises(RetryableError, match="another service"):
        create_influx_v2_sink(address).write_tables({"results": build_results()})
