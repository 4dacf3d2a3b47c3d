"""Write tables to InfluxDB 1.x, 2.x and 3.x.

The outbox retries a failed write, so requests are synchronous and have no retries of their own.
"""

import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import urlencode

import orjson
import urllib3

from somstream.core.pipeline import RejectedInput
from somstream.core.service_config import InfluxConfig
from somstream.core.table import (
    Table,
    drop_empty_columns,
    get_row_count,
    is_internal_name,
    select_current_rows,
    select_latest_by_key,
    select_public_columns,
    select_rows,
)
from somstream.files.tables.serializers import serialize_line_protocol
from somstream.runtime.sinks.influxdb_deletions import ObsoletePeriod, iter_obsolete_periods, quote_text
from somstream.runtime.sinks.outbox import RetryableError
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.store import ResultStore

log = logging.getLogger(__name__)

_MAX_LINES_PER_REQUEST = 2500
_MAX_CONCURRENT_REQUESTS = 2
_TIMEOUT_S = 60
_MAX_RETRY_AFTER_S = 3600
_MAX_RESPONSE_LENGTH = 500
_HINTS_BY_STATUS = {
    200: "InfluxDB responds with 204, so another service is at this URL",
    401: "Check the token or password",
    403: "Check that the credentials have write permission",
    404: "Check the bucket and org; InfluxDB 1.x takes `database` instead",
}


class RejectedPoints(NamedTuple):
    """A request of which InfluxDB permanently rejected `point_count` points."""

    rejection: RejectedInput
    point_count: int


class _Response(NamedTuple):
    status: int
    text: str
    headers: Any


class InfluxSink:
    """Writes `results` to the measurement `<stream>`, and every other table to `<stream>_<table>`."""

    table_name: str | None = None
    batch_delay_s = 0.0

    def __init__(self, influx_config: InfluxConfig, stream_name: str) -> None:
        self._config = influx_config
        self._stream_name = stream_name
        self._executor = ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS, "influxdb")
        self._connection_pool = urllib3.PoolManager(
            maxsize=_MAX_CONCURRENT_REQUESTS, timeout=_TIMEOUT_S, retries=False, ca_certs=influx_config.ca_file
        )
        self.label = f"InfluxDB at {influx_config.url}"
        self.destination = f"{influx_config.url} {influx_config.org} {influx_config.bucket or influx_config.database}"

    def deliver_tables(self, tables: dict[str, Table], database: Database) -> None:
        """Write `tables`. Points that InfluxDB permanently rejects are recorded as rejected, and stay in the store."""
        tables = {name: table for name, table in tables.items() if not is_internal_name(name)}
        failures = self.write_tables(tables)
        for table_name, table in tables.items():
            for period in iter_obsolete_periods(table):
                failures += self._rewrite_period(table_name, period, ResultStore(database))
        if not failures:
            return
        with database.begin_transaction():
            ResultStore(database).write_rejections([(time.time(), failure.rejection) for failure in failures])
            database.increment_counters({"influxdb_refused": sum(failure.point_count for failure in failures)})
        log.warning("%s: %s", self.label, failures[0].rejection.reason)

    def write_tables(self, tables: dict[str, Table]) -> list[RejectedPoints]:
        """Write `tables` and return the permanent failures. Raise `RetryableError` for any other failure."""
        chunks = []
        for table_name, table in tables.items():
            measurement = self._get_measurement(table_name)
            table = drop_empty_columns(table)
            if table_name == "results":
                # Requests are concurrent, so an updated row must not race with its earlier version. InfluxDB also
                # needs a quarter less time for requests that each hold few series.
                rows = select_latest_by_key(table, by_series=True)
            else:
                rows = select_current_rows(table_name, table)
            rows = select_public_columns(rows)
            for start in range(0, get_row_count(rows), _MAX_LINES_PER_REQUEST):
                chunks.append((measurement, select_rows(rows, slice(start, start + _MAX_LINES_PER_REQUEST))))
        if len(chunks) <= len(tables):
            return self._write_chunks(chunks)
        return list(chain.from_iterable(self._executor.map(self._write_chunks, ([chunk] for chunk in chunks))))

    def _get_measurement(self, table_name: str) -> str:
        return self._stream_name if table_name == "results" else f"{self._stream_name}_{table_name}"

    def _rewrite_period(self, table_name: str, period: ObsoletePeriod, store: ResultStore) -> list[RejectedPoints]:
        """Delete the points of `period`, and write its current rows again."""
        config = self._config
        measurement = self._get_measurement(table_name)
        if config.database:
            statement = period.format_influxql_statement(measurement)
            response = self._send_request("/query", {"db": config.database, "q": statement}, b"")
        else:
            parameters = {"org": config.org, "bucket": str(config.bucket)}
            response = self._send_request("/api/v2/delete", parameters, period.format_delete_body(measurement))
        if response.status == 429 or response.status in (500, 502, 503, 504):
            raise RetryableError(f"HTTP status {response.status} {response.text}", _parse_retry_after(response.headers))
        if response.status >= 300:
            reason = (
                f"refused to delete the revised points of {measurement} from {period.start}Z to {period.end}Z, so it "
                f"may keep obsolete fields or points there: HTTP status {response.status} {response.text}"
            )
            return [RejectedPoints(RejectedInput("influxdb", reason, period.station.encode()), 0)]
        chunks = store.iter_chunks(table_name, period.start, period.end)
        tables = ({table_name: period.select_station_rows(chunk)} for chunk, _ in chunks)
        return list(chain.from_iterable(map(self.write_tables, tables)))

    def _write_chunks(self, chunks: list[tuple[str, Table]]) -> list[RejectedPoints]:
        """Write (measurement, rows) pairs in one request, and bisect the request if it is rejected as a whole."""
        line_protocol = b"".join(serialize_line_protocol(measurement, rows) for measurement, rows in chunks)
        pending_bodies = [line_protocol] if line_protocol else []
        failures = []
        while pending_bodies:
            body = pending_bodies.pop()
            response = self._post_points(body)
            if response is None:
                continue
            lines = body.splitlines(keepends=True)
            if len(lines) > 1 and not _is_partial_write(response):
                middle = len(lines) // 2
                pending_bodies += [b"".join(lines[middle:]), b"".join(lines[:middle])]
            else:
                failures.append(_build_rejected_points(response, body, len(lines)))
        return failures

    def _post_points(self, body: bytes, *, may_create_database: bool = True) -> _Response | None:
        """Return None if the points were written, or the response if a retry would not change it."""
        config = self._config
        if config.database:
            response = self._send_request("/write", {"db": config.database, "precision": "u"}, body)
        else:
            parameters = {"org": config.org, "bucket": str(config.bucket), "precision": "us"}
            response = self._send_request("/api/v2/write", parameters, body)
        status = response.status
        if status == 204:
            return None
        if status == 404 and config.database and may_create_database:
            self._create_database(config.database)
            return self._post_points(body, may_create_database=False)
        # Other 400 responses, such as an unknown org or a proxy error, concern the request and not its points.
        concerns_points = re.search(r"partial write|pars(e|ing)|line|field|point|retention", response.text)
        if status in (413, 422) or (status == 400 and concerns_points):
            return response
        hint = f". {_HINTS_BY_STATUS[status]}" if status in _HINTS_BY_STATUS else ""
        raise RetryableError(f"HTTP status {status} {response.text}{hint}", _parse_retry_after(response.headers))

    def _create_database(self, database_name: str) -> None:
        # With the default shard duration of one week, an archive of decades would create thousands of shards.
        query = f'CREATE DATABASE {quote_text(database_name)} WITH SHARD DURATION 52w NAME "autogen"'
        self._send_request("/query", {"q": query}, b"")

    def _send_request(self, path: str, parameters: dict[str, str], body: bytes | dict[str, str]) -> _Response:
        is_json = isinstance(body, dict)
        try:
            response = self._connection_pool.request(
                "POST",
                f"{self._config.url.rstrip('/')}{path}?{urlencode(parameters)}",
                body=orjson.dumps(body) if is_json else body,
                headers={"Content-Type": "application/json" if is_json else "text/plain; charset=utf-8"}
                | _build_authorization_header(self._config),
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise RetryableError(f"no response ({_describe_connection_error(error)})") from None
        text = " ".join(response.data.decode(errors="replace").split()) or response.reason or ""
        return _Response(response.status, text[:_MAX_RESPONSE_LENGTH], response.headers)


def _build_authorization_header(config: InfluxConfig) -> dict[str, str]:
    if config.token:
        return {"Authorization": f"Token {config.token.get_secret_value()}"}
    if config.username:
        password = config.password.get_secret_value() if config.password else ""
        return urllib3.make_headers(basic_auth=f"{config.username}:{password}", basic_auth_encoding="utf-8")
    return {}


def _describe_connection_error(error: Exception) -> str:
    """Only a TLS error is quoted. The text of the others may contain the URL, and with it a password."""
    name = type(error).__name__
    return f"{name}: {error}" if isinstance(error, urllib3.exceptions.SSLError) else name


def _is_partial_write(response: _Response) -> bool:
    """Return whether InfluxDB wrote the valid points of the request."""
    return "partial write" in response.text


def _build_rejected_points(response: _Response, body: bytes, line_count: int) -> RejectedPoints:
    dropped_match = re.search(r"dropped=([1-9]\d*)", response.text)
    point_count = int(dropped_match[1]) if dropped_match else line_count
    qualifier = "up to " if _is_partial_write(response) and not dropped_match else ""
    reason = f"refused {qualifier}{point_count} of {line_count} points: {response.text}"
    return RejectedPoints(RejectedInput("influxdb", reason, body), point_count)


def _parse_retry_after(headers: Any) -> float:
    """Return the Retry-After header in seconds, or 0 if it is missing or invalid."""
    try:
        return min(urllib3.Retry().parse_retry_after(headers.get("Retry-After", "0")), _MAX_RETRY_AFTER_S)
    except urllib3.exceptions.InvalidHeader:
        return 0
