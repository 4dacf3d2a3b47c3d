import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core import topics
from somstream.core.errors import InputError
from somstream.core.packing import pack, pack_checkpoint, unpack, unpack_checkpoint

CONTENT = {
    "time": np.array(["2026-07-01T12:00:00.000001"], "datetime64[us]"),
    "nested": {"weights": np.arange(6, dtype=np.float32).reshape(2, 3).T, "count": np.int64(3)},
    "names": np.array(["b", "", "µ", "b"], object),
}


@pytest.mark.parametrize("compress", [False, True])
def test_round_trip_is_exact(compress):
    np.testing.assert_equal(unpack(pack(CONTENT, compress=compress)), CONTENT)


def test_newer_version_is_rejected():
    with pytest.raises(InputError, match="version 2"):
        unpack(b"SOMS\2" + pack({})[5:])


@settings(max_examples=1000)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupt_data_unpacks_or_raises_input_error(compress, corruptions):
    data = bytearray(pack(CONTENT, compress=compress))
    for index, byte in corruptions:
        data[index % len(data)] = byte
    try:
        assert isinstance(unpack(bytes(data)), dict)
    except InputError as error:
        assert "pack" in str(error)


@given(st.text())
def test_any_text_is_one_topic_level(text):
    level = topics.encode_topic_level(text)
    assert topics.decode_topic_level(level) == text
    assert not set(level) & set("/+#\0\n")


def test_checkpoint_keeps_large_arrays_at_fixed_offset():
    weights = np.random.default_rng(0).normal(size=(2**10, 4)).T
    states = [{"names": ["a"] * count, "weights": weights, "small": np.arange(count)} for count in (1, 9)]
    first, second = map(pack_checkpoint, states)
    assert first.index(weights.tobytes()) == second.index(weights.tobytes())
    np.testing.assert_equal([unpack_checkpoint(first), unpack_checkpoint(second)], states)
