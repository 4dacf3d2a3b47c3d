"""Sort rows by time through a temporary file, so that memory does not grow with the number of rows."""

import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somstream.core.table import find_distinct_values

Columns = dict[str, np.ndarray]

_ROWS_PER_RUN = 50_000
_ROWS_PER_BLOCK = 500
_ROWS_PER_OUTPUT = 20_000


class _Block(NamedTuple):
    """Consecutive rows of one sorted run."""

    first_time: np.datetime64
    offset: int
    byte_count: int


class ExternalSorter:
    """Accept columns with the keys `time` and `row_number`, and return them sorted by both.

    Text is stored as an index into a list of the distinct strings.
    """

    def __init__(self) -> None:
        self.row_count = 0
        self._file = tempfile.TemporaryFile(prefix="somstream-")  # noqa: SIM115 - closed by `close`
        self._pending: list[np.ndarray] = []
        self._blocks: list[_Block] = []
        self._codes_by_text: dict[str, int] = {}
        self._text_columns: set[str] = set()
        self._dtype = np.dtype([])

    def close(self) -> None:
        self._file.close()

    def add_rows(self, columns: Columns) -> None:
        self._text_columns = {name for name, column in columns.items() if column.dtype == object}
        columns = columns | {name: self._encode_texts(columns[name].tolist()) for name in self._text_columns}
        self._dtype = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
        rows = np.empty(len(columns["time"]), self._dtype)
        for name, column in columns.items():
            rows[name] = column
        self.row_count += len(rows)
        self._pending.append(rows)
        if sum(map(len, self._pending)) >= _ROWS_PER_RUN:
            self._write_run()

    def iter_sorted(self) -> Iterator[Columns]:
        """Yield the rows in chunks. Rows with equal times are in the same chunk."""
        self._write_run()
        texts = np.array(list(self._codes_by_text), object)
        blocks = sorted(self._blocks)
        loaded: list[np.ndarray] = []
        new_row_count = 0
        for block, next_block in zip(blocks, [*blocks[1:], None], strict=False):
            self._file.seek(block.offset)
            loaded.append(np.frombuffer(self._file.read(block.byte_count), self._dtype))
            new_row_count += len(loaded[-1])
            if next_block and new_row_count < _ROWS_PER_OUTPUT:
                continue
            # No block that is still in the file has a row before `next_block.first_time`.
            rows = self._sort_rows(loaded)
            stop = np.searchsorted(rows["time"], next_block.first_time) if next_block else len(rows)
            loaded = [rows[stop:]]
            new_row_count = 0
            if stop:
                yield {
                    name: texts[rows[name][:stop]] if name in self._text_columns else rows[name][:stop].copy()
                    for name in self._dtype.names or ()
                }

    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        distinct_texts = find_distinct_values(texts)
        for text in distinct_texts:
            self._codes_by_text.setdefault(text, len(self._codes_by_text))
        if len(distinct_texts) == 1:
            return np.full(len(texts), self._codes_by_text[texts[0]], np.int32)
        return np.fromiter(map(self._codes_by_text.__getitem__, texts), np.int32, len(texts))

    def _write_run(self) -> None:
        if not self._pending:
            return
        rows = self._sort_rows(self._pending)
        self._pending = []
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            block = rows[start : start + _ROWS_PER_BLOCK]
            self._blocks.append(_Block(block["time"][0], self._file.tell(), block.nbytes))
            self._file.write(block.tobytes())

    def _sort_rows(self, parts: list[np.ndarray]) -> np.ndarray:
        # Rows are moved as opaque bytes, which is several times faster than field by field.
        opaque_rows = np.concatenate([part.view(f"V{self._dtype.itemsize}") for part in parts])
        rows = opaque_rows.view(self._dtype)
        return opaque_rows[np.lexsort((rows["row_number"], rows["time"]))].view(self._dtype)
