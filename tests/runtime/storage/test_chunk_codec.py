import numpy as np
import pytest

from somstream.core.packing import pack
from somstream.core.table import TIME_DTYPE, select_rows
from somstream.runtime.storage.chunk_codec import decode_chunk, encode_chunk


def generate_table(seed, row_count):
    """Return columns of every dtype, in which no, few or most rows differ from the first."""
    rng = np.random.default_rng(seed)
    table = {
        "time": np.arange(row_count).astype(TIME_DTYPE),
        "station": rng.choice(np.array([f"B{index}" for index in range(300)], object), row_count),
    }
    for exception_share in (0, 0.05, 0.9):
        is_exception = rng.random(row_count) < exception_share
        table[f"float {exception_share}"] = np.where(is_exception, rng.normal(size=row_count), np.nan)
        table[f"zero {exception_share}"] = np.where(is_exception, -0.0, 0.0)
        table[f"flag {exception_share}"] = np.where(is_exception, 4, 1).astype(np.int8)
        table[f"bool {exception_share}"] = is_exception
        table[f"text {exception_share}"] = np.array(["", "chl:spike"], object)[is_exception.astype(int)]
    return table


@pytest.mark.parametrize("encode", [encode_chunk, pack], ids=["current", "version 1"])
@pytest.mark.parametrize("row_count", [1, 15, 16, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_decoding_returns_the_encoded_rows(encode, row_count, seed):
    table = generate_table(seed, row_count)
    stations = {table["station"][0], table["station"][-1], "unknown"}
    data = encode(table)

    decoded = decode_chunk(data)
    assert pack(decoded) == pack(table)
    assert all(column.flags.writeable for column in decoded.values())
    assert pack(decode_chunk(data, stations)) == pack(select_rows(table, np.isin(table["station"], list(stations))))


def test_a_column_without_values_takes_no_space_per_row():
    times = np.arange(1000).astype(TIME_DTYPE)
    empty_columns = {"chl_estimate": np.full(1000, np.nan), "qc": np.full(1000, "", object)}
    assert len(encode_chunk({"time": times} | empty_columns)) < len(encode_chunk({"time": times})) + 100
