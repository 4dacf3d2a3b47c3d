"""Serialize tables as JSON, CSV and InfluxDB line protocol.

Each column is serialized in one call, and a kernel interleaves the columns into rows. Building a dict or a `Point` per
row would cost more than all the other work that the daemon does for a reading.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import orjson

from somstream.core.jit import compile_kernel
from somstream.core.table import KEY_COLUMNS, Table, find_distinct_values, get_row_count

_ORJSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

_CONTROL_ESCAPES = {code: f"\\x{code:02x}" for code in range(32)}
_CSV_ESCAPES = {code: escape for code, escape in _CONTROL_ESCAPES.items() if chr(code) not in "\t\r\n"}
_FIELD_ESCAPES = {ord('"'): '\\"', ord("\\"): "\\\\"} | _CONTROL_ESCAPES
# No backslash escape for a backslash or a line break works in a tag on every InfluxDB version.
_TAG_PERCENT_ESCAPES = {code: f"%{code:02X}" for code in [*range(32), ord("\\")]}
_TAG_ESCAPES = {ord(character): f"\\{character}" for character in ", ="} | _TAG_PERCENT_ESCAPES

# The order of each column's segments in `_RowFormat.texts`.
_PREFIX_SEGMENT, _SUFFIX_SEGMENT, _MISSING_SEGMENT = range(3)
_SEGMENTS_PER_COLUMN = 3
_TEXT_TERMINATOR = b"\0"
# The byte that ends a cell, and the first byte of a missing value. For floats and times that is the "n" of "null".
_MARKERS_BY_DTYPE_KIND = {"O": 2 * _TEXT_TERMINATOR, "i": b",-", "u": b",,"}

# The name and the NumPy dtype kind of each column.
_ColumnKinds = tuple[tuple[str, str], ...]


class _ColumnFormat(NamedTuple):
    """A cell is written between `prefix` and `suffix`. If it is missing, `missing_text` replaces all three.

    `dtype_kind` is NumPy's code. "u" stands for integers that are never missing.
    """

    dtype_kind: str
    prefix: bytes
    suffix: bytes = b""
    missing_text: bytes = b""


class _RowFormat(NamedTuple):
    """The arguments of `_interleave_columns` that do not depend on the rows."""

    texts: np.ndarray
    segment_offsets: np.ndarray
    markers: np.ndarray
    first_field_index: int


def serialize_json(table: Table) -> bytes:
    """Return a JSON array with one object per row. `time` is the first key, and missing values are omitted."""
    table = {"time": table["time"]} | table
    row_format = _build_json_format(_describe_columns(table))
    objects = _join_columns(_serialize_columns(table.values(), orjson.dumps), get_row_count(table), row_format)
    return b"[%s]" % objects[:-1]


def serialize_csv_line(texts: list[str]) -> bytes:
    """Return one CSV line, such as a header."""
    return b",".join(map(_encode_csv_text, texts)) + b"\n"


def serialize_csv(table: Table) -> bytes:
    """Return one CSV line per row, without a header."""
    delimiters = [b""] + [b","] * (len(table) - 1)
    column_formats = [
        _ColumnFormat(column.dtype.kind, delimiter, missing_text=delimiter)
        for delimiter, column in zip(delimiters, table.values(), strict=True)
    ]
    row_count = len(next(iter(table.values())))
    cells = _serialize_columns(table.values(), _encode_csv_text)
    return bytes(_join_columns(cells, row_count, _build_row_format(column_formats, b"\n")))


def serialize_line_protocol(measurement: str, table: Table) -> bytes:
    """Return one line per row that has at least one field. Key columns become tags, and timestamps are in µs."""
    row_count = get_row_count(table)
    tags = {name: table[name] for name in sorted(KEY_COLUMNS) if name in table}
    fields = {name: column for name, column in table.items() if name != "time" and name not in tags}
    cells = [
        _TEXT_TERMINATOR * row_count,
        *_serialize_columns(tags.values(), _encode_tag),
        *_serialize_columns([*fields.values(), table["time"].view(np.int64)], _encode_field_text),
    ]
    row_format = _build_line_format(measurement, _describe_columns(tags), _describe_columns(fields))
    return bytes(_join_columns(cells, row_count, row_format))


def _describe_columns(table: Table) -> _ColumnKinds:
    return tuple([(name, column.dtype.kind) for name, column in table.items()])


@lru_cache(256)
def _build_json_format(columns: _ColumnKinds) -> _RowFormat:
    value_formats = [_ColumnFormat(dtype_kind, b",%s:" % orjson.dumps(name)) for name, dtype_kind in columns[1:]]
    return _build_row_format([_ColumnFormat("M", b'{"time":"', b'"'), *value_formats], b"},")


@lru_cache(256)
def _build_line_format(measurement: str, tags: _ColumnKinds, fields: _ColumnKinds) -> _RowFormat:
    column_formats = [
        # Every cell of this column is missing, so every row starts with its `missing_text`.
        _ColumnFormat("O", b"", missing_text=_encode_tag(measurement)),
        *(_ColumnFormat(kind, b",%s=" % _encode_tag(name)) for name, kind in tags),
        *(_ColumnFormat(kind, b",%s=" % _encode_tag(name), b"i" if kind == "i" else b"") for name, kind in fields),
        _ColumnFormat("u", b" "),
    ]
    return _build_row_format(column_formats, b"\n", first_field_index=1 + len(tags))


def _build_row_format(columns: list[_ColumnFormat], row_terminator: bytes, first_field_index: int = -1) -> _RowFormat:
    segments: list[bytes] = []
    markers = b""
    for column in columns:
        segments += (column.prefix, column.suffix, column.missing_text)
        markers += _MARKERS_BY_DTYPE_KIND.get(column.dtype_kind, b",n")
    segments.append(row_terminator)
    return _RowFormat(
        np.frombuffer(b"".join(segments), np.uint8),
        np.array([0, *accumulate(map(len, segments))], np.uint64),
        np.frombuffer(markers, np.uint8),
        first_field_index,
    )


def _serialize_columns(columns: Collection[np.ndarray], encode_text: Callable[[str], bytes]) -> list[bytes]:
    """Return each column's concatenated cells. A text ends in `_TEXT_TERMINATOR`, and a number or time in a comma."""
    cells = []
    for column in columns:
        if column.dtype.kind == "O":
            cells.append(_serialize_texts(column.tolist(), encode_text))
            continue
        json_array = orjson.dumps(np.ascontiguousarray(column), option=_ORJSON_OPTIONS)
        cells.append((json_array.replace(b'"', b"") if column.dtype.kind == "M" else json_array)[1:-1] + b",")
    return cells


def _serialize_texts(texts: list[str], encode_text: Callable[[str], bytes]) -> bytes:
    cells_by_text = {text: _encode_cell(text, encode_text) for text in find_distinct_values(texts)}
    if len(cells_by_text) == 1:
        return cells_by_text[texts[0]] * len(texts)
    return b"".join(map(cells_by_text.__getitem__, texts))


def _encode_cell(text: str, encode_text: Callable[[str], bytes]) -> bytes:
    return encode_text(text) + _TEXT_TERMINATOR if text else _TEXT_TERMINATOR


def _join_columns(cells: list[bytes], row_count: int, row_format: _RowFormat) -> memoryview:
    source = np.frombuffer(b"".join(cells), np.uint8)
    cell_offsets = np.array([0, *accumulate(map(len, cells[:-1]))], np.uint64)
    output = np.empty(len(source) + row_count * len(row_format.texts), np.uint8)
    return output.data[: _interleave_columns(source, cell_offsets, row_count, *row_format, output)]


@compile_kernel(nogil=True, _nrt=False)
def _interleave_columns(
    source: np.ndarray,
    cell_offsets: np.ndarray,
    row_count: int,
    texts: np.ndarray,
    segment_offsets: np.ndarray,
    markers: np.ndarray,
    first_field_index: int,
    output: np.ndarray,
) -> int:
    """Write the rows to `output`, and return the number of bytes written.

    `cell_offsets` holds the start of each column's cells in `source`, and is advanced. `segment_offsets` delimits, in
    `texts`, the segments of each column and then the row terminator. `markers` is from `_MARKERS_BY_DTYPE_KIND`.

    For line protocol, `first_field_index` is not negative, and the fields are the columns from there up to the last
    one, exclusive. The comma before a row's first field becomes a space, and a row with no field is omitted.
    """
    # Offsets are unsigned, so that Numba omits its check for negative indices.
    one = np.uint64(1)
    output_size = np.uint64(0)
    row_terminator_segment = len(segment_offsets) - 2

    def copy_segment(segment: int, output_offset: np.uint64) -> np.uint64:
        for source_offset in range(segment_offsets[segment], segment_offsets[segment + 1]):
            output[output_offset] = texts[source_offset]
            output_offset += one
        return output_offset

    for _ in range(row_count):
        row_start = fields_start = last_column_start = output_size
        for column in range(len(cell_offsets)):
            last_column_start = output_size
            if column == first_field_index:
                fields_start = output_size
            first_segment = _SEGMENTS_PER_COLUMN * column
            offset = cell_offsets[column]
            terminator = markers[2 * column]
            if source[offset] == terminator or source[offset] == markers[2 * column + 1]:
                output_size = copy_segment(first_segment + _MISSING_SEGMENT, output_size)
                while source[offset] != terminator:
                    offset += one
            else:
                output_size = copy_segment(first_segment + _PREFIX_SEGMENT, output_size)
                while source[offset] != terminator:
                    output[output_size] = source[offset]
                    output_size += one
                    offset += one
                output_size = copy_segment(first_segment + _SUFFIX_SEGMENT, output_size)
            cell_offsets[column] = offset + one
        output_size = copy_segment(row_terminator_segment, output_size)
        if first_field_index >= 0:
            output[fields_start] = ord(" ")
            if fields_start == last_column_start:
                output_size = row_start
    return int(output_size)


def _encode_csv_text(text: str) -> bytes:
    # The apostrophe prevents a spreadsheet from evaluating the cell as a formula.
    if text.lstrip(" ").startswith(_FORMULA_PREFIXES) and not _NUMBER_PATTERN.fullmatch(text):
        text = f"'{text}"
    text = text.translate(_CSV_ESCAPES)
    if re.search(r'[",;\r\n\t]', text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()


@lru_cache(4096)
def get_stored_tag_value(text: str) -> str:
    """Return the value that InfluxDB holds for a tag that `serialize_line_protocol` wrote."""
    return text.translate(_TAG_PERCENT_ESCAPES)


def _encode_tag(text: str) -> bytes:
    return text.translate(_TAG_ESCAPES).encode()


def _encode_field_text(text: str) -> bytes:
    return b'"%s"' % text.translate(_FIELD_ESCAPES).encode()
