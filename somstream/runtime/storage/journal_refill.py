"""Refill lost results from the journal: their readings are journaled again, and are processed as late input."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache

import msgpack
import numpy as np

from somstream.core.pipeline import MessageBatch, OutgoingMessage
from somstream.core.stream_type import RowSelector
from somstream.core.table import Table, get_row_count
from somstream.runtime.storage.chunks import LostChunk
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.journal import Journal, ReceivedMessages, compute_arrival_times
from somstream.runtime.storage.store import ResultStore

_PAGE_BYTES = 2**20
_CACHED_CHUNK_COUNT = 8

# `StreamTraits.extract_input`, with the stream's name and config bound.
InputExtractor = Callable[[MessageBatch, RowSelector], list[OutgoingMessage]]
_ResultKey = tuple[int, str, str]


def refill_from_journal(
    database: Database, lost_chunks: list[LostChunk], extract_input: InputExtractor
) -> Counter[int]:
    """Return the number of recovered rows by chunk id. The caller holds a transaction."""
    result_chunks = [chunk for chunk in lost_chunks if chunk.table_name == "results"]
    recovered_keys: dict[_ResultKey, int] = {}

    @lru_cache(_CACHED_CHUNK_COUNT)
    def get_stored_keys(chunk: LostChunk) -> set[_ResultKey]:
        period = np.array([chunk.first_us, chunk.last_us], "datetime64[us]")
        return set(_build_keys(ResultStore(database).get_rows_between("results", *period)))

    def select_lost_rows(table: Table) -> np.ndarray:
        times_us = table["time"].view(np.int64)
        keys = _build_keys(table)
        is_lost = np.zeros(len(keys), bool)
        for chunk in result_chunks:
            for row in np.flatnonzero((times_us >= chunk.first_us) & (times_us <= chunk.last_us)).tolist():
                if keys[row] not in get_stored_keys(chunk):
                    is_lost[row] = True
                    recovered_keys.setdefault(keys[row], chunk.id)
        return is_lost

    for page in _iter_processed_input(database) if result_chunks else ():
        messages = ReceivedMessages()
        for message in extract_input(page, select_lost_rows):
            messages.add_message(message.topic, message.payload)
        if messages.topics:
            Journal(database).write_group([messages.topics, messages.payloads, messages.packet_ids])
    return Counter(recovered_keys.values())


def _build_keys(table: Table) -> list[_ResultKey]:
    row_count = get_row_count(table)
    if not row_count:
        return []
    depths = table.get("depth", np.full(row_count, np.nan)).tolist()
    return list(zip(table["time"].view(np.int64).tolist(), table["station"], map(str, depths), strict=True))


def _iter_processed_input(database: Database) -> Iterator[MessageBatch]:
    """Yield the input up to the committed offset in pages. Unlike `Journal.read_messages`, this allows gaps."""
    committed_offset = database.get_committed_offset()
    offset = 0
    while offset < committed_offset:
        entries = []
        byte_count = 0
        groups = database.iter_verified_rows("journal", "WHERE last > ?", offset)
        offset = committed_offset
        for last_offset, _, arrival_time, packed_group in groups:
            topics, payloads, _ = msgpack.unpackb(packed_group)
            group = zip(topics, payloads, compute_arrival_times(arrival_time, len(topics)), strict=True)
            processed_count = len(topics) - max(last_offset - committed_offset, 0)
            entries += [entry for entry in list(group)[: max(processed_count, 0)] if not entry[0].startswith("#")]
            byte_count += len(packed_group)
            if byte_count >= _PAGE_BYTES or last_offset >= committed_offset:
                offset = last_offset
                break
        if entries:
            yield MessageBatch(*zip(*entries, strict=True))
