"""Answer history queries on a separate thread and connection, so that they never delay live results."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from queue import Full, Queue
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from somstream.core import topics
from somstream.core.commands import Identifier
from somstream.core.config_base import ConfigSection
from somstream.core.errors import InputError, SomstreamError
from somstream.core.history_schemas import SeriesQuery
from somstream.core.packing import pack
from somstream.core.periods import convert_to_datetime
from somstream.core.table import Table, concatenate_tables, get_row_count, select_rows
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.mqtt.client import StreamClient
from somstream.runtime.storage.database import Database, open_existing_database
from somstream.runtime.storage.store import ResultStore
from somstream.runtime.stream_types import get_stream_traits

log = logging.getLogger(__name__)

UnixSeconds = Annotated[float, Field(ge=-1e11, le=1e12)]

_MAX_PENDING_QUERIES = 32
_MAX_QUERY_BYTES = 16_384
# Shorter than the time that the console waits for a reply.
MAX_SERIES_READ_S = 10


class HistoryQuery(ConfigSection):
    """The payload of the `query` topic. It requests the views `at` a time, or `series`, or else rows of `table`."""

    id: Identifier
    table: str = "results"
    start: UnixSeconds | None = None
    end: UnixSeconds | None = None
    station: str | None = None
    limit: Annotated[int, Field(ge=1, le=100_000)] = 5000
    at: UnixSeconds | None = None
    series: SeriesQuery | None = None


class _QueryId(BaseModel):
    id: Identifier


class _TimeLimitedStore(ResultStore):
    """Ends a read after `MAX_SERIES_READ_S`, so that one query cannot hold up those behind it."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._deadline_s = time.monotonic() + MAX_SERIES_READ_S

    def iter_chunks(self, *arguments: Any, **options: Any) -> Iterator[tuple[Table, float]]:
        for item in super().iter_chunks(*arguments, **options):
            if time.monotonic() > self._deadline_s:
                raise InputError(
                    f"The request is too large: reading it takes more than {MAX_SERIES_READ_S} s. "
                    "Select a shorter period or fewer stations."
                )
            yield item


class QueryServer(threading.Thread):
    def __init__(self, client: StreamClient) -> None:
        super().__init__(name="queries", daemon=True)
        self._client = client
        self._pending_queries: Queue[HistoryQuery] = Queue(_MAX_PENDING_QUERIES)
        # A private copy of the pipeline at the last commit, for views of past times.
        self._runner: PipelineRunner | None = None

    def enqueue_query(self, topic_suffix: str, payload: bytes) -> None:
        """Queue the query in `payload`. A query without a valid id is ignored, because it cannot be answered."""
        payload = payload[:_MAX_QUERY_BYTES]
        try:
            query_id = _QueryId.model_validate_json(payload).id
        except ValidationError:
            return
        try:
            self._pending_queries.put_nowait(HistoryQuery.model_validate_json(payload))
        except ValidationError as error:
            details = error.errors()[0]
            self._publish_reply(query_id, {"error": f"{'.'.join(map(str, details['loc']))}: {details['msg']}"})
        except Full:
            self._publish_reply(query_id, {"error": f"{_MAX_PENDING_QUERIES} queries are already pending. Retry later"})

    def run(self) -> None:
        while query := self._pending_queries.get():
            try:
                reply = self._query_store(query) if query.at is None else self._query_views(query.at)
                self._publish_reply(query.id, reply)
            except Exception as error:
                log.warning("a query failed: %s", error, exc_info=not isinstance(error, SomstreamError))
                self._publish_reply(query.id, {"error": str(error)})

    def _publish_reply(self, query_id: str, content: dict[str, Any]) -> None:
        connection = self._client.connection
        topic = topics.build_topic(self._client.name, topics.REPLY, query_id)
        payload = pack(content, compress=True)
        if not connection.is_within_size_limit(topic, payload):
            error_message = (
                f"The reply is too large: its {len(payload):,} bytes exceed the broker's maximum packet size. "
                "Request fewer stations or variables."
            )
            payload = pack({"error": error_message})
        connection.try_publish_message(topic, payload)

    def _open_database(self) -> Database:
        return open_existing_database(self._client.config, self._client.name)

    def _query_views(self, time_s: float) -> dict[str, Any]:
        if not self._runner or self._runner.committed_offset != self._runner.store.database.get_committed_offset():
            self._runner = PipelineRunner(self._client.config, self._client.name, self._open_database())
        return {"views": self._runner.pipeline.get_views_at(self._runner.store, convert_to_datetime(time_s))}

    def _query_store(self, query: HistoryQuery) -> dict[str, Any]:
        with closing(self._open_database()) as database:
            store = ResultStore(database)
            first_s = None
            last_s = None
            if time_range := store.get_time_range("results"):
                first_s = time_range[0].astype(np.int64) / MICROSECONDS_PER_SECOND
                last_s = time_range[1].astype(np.int64) / MICROSECONDS_PER_SECOND
            reply = (
                self._read_series(database, query.series)
                if query.series
                else {"table": select_query_rows(store, query)}
            )
            return reply | {"first": first_s, "last": last_s}

    def _read_series(self, database: Database, query: SeriesQuery) -> dict[str, Any]:
        stream_config = self._client.config.streams[self._client.name]
        read_series = get_stream_traits(stream_config).read_series
        if read_series is None:
            raise InputError(f"series: a stream of kind {stream_config.kind} has no stations.")
        return read_series(stream_config, _TimeLimitedStore(database), query)


def select_query_rows(store: ResultStore, query: HistoryQuery) -> Table:
    """Return at most `query.limit` rows: every nth row of the time range, or the newest rows if it has no start."""
    start = None if query.start is None else convert_to_datetime(query.start)
    end = None if query.end is None else convert_to_datetime(query.end)
    chunks = (
        _filter_by_station(chunk, query.station)
        for chunk, _ in store.iter_chunks(query.table, start, end, reverse=start is None)
    )
    if start is None:
        return _select_newest_rows(chunks, query.limit)
    return _downsample_rows(chunks, query.limit)


def _filter_by_station(table: Table, station: str | None) -> Table:
    if station is None or "station" not in table:
        return table
    return select_rows(table, table["station"] == station)


def _select_newest_rows(newest_first_chunks: Iterable[Table], max_row_count: int) -> Table:
    selected: Table = {}
    for chunk in newest_first_chunks:
        combined = concatenate_tables([chunk, selected] if selected else [chunk])
        selected = select_rows(combined, slice(-max_row_count, None))
        if get_row_count(selected) == max_row_count:
            break
    return selected


def _downsample_rows(chunks: Iterable[Table], max_row_count: int) -> Table:
    """Return every nth row, where n is the smallest power of two that yields at most `max_row_count` rows."""
    selected: Table = {}
    stride = 1
    input_row_count = 0
    for chunk in chunks:
        sampled = select_rows(chunk, slice(-input_row_count % stride, None, stride))
        selected = concatenate_tables([selected, sampled] if selected else [sampled])
        input_row_count += get_row_count(chunk)
        while get_row_count(selected) > max_row_count:
            selected = select_rows(selected, slice(None, None, 2))
            stride *= 2
    return selected
