from math import nan

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal

from somstream.core.pipeline import MessageBatch
from somstream.water.batch import Readings
from somstream.water.input.json_decoder import JsonDecoder
from somstream.water.input.json_encoder import encode_readings
from somstream.water.payload_formats.registry import PAYLOAD_FORMATS
from tests.support.water_input import create_input_config

ROW_COUNT = 300


def generate_readings(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(ROW_COUNT, 2)) * 10.0 ** rng.integers(-9, 9, (ROW_COUNT, 2))
    values[:20] = 1.234  # As text, this could be misread as having a thousands separator.
    values[rng.random(ROW_COUNT) < 0.3, 0] = nan
    has_position = rng.random(ROW_COUNT) < 0.5
    resolution_us = rng.choice([1, 10**6])
    times_us = rng.integers(-(10**15), 4 * 10**15, ROW_COUNT) // resolution_us * resolution_us
    return Readings.from_columns(
        times_us.view("M8[us]"),
        rng.choice(["6", "a/b+#", "Bahía 100%"], ROW_COUNT).astype(object),
        values,
        below=(rng.random((ROW_COUNT, 2)) < 0.2) & ~np.isnan(values),
        depth=rng.choice([nan, 0.1], ROW_COUNT),
        replicate=rng.choice(["", "2"], ROW_COUNT).astype(object),
        lat=np.where(has_position, rng.uniform(-90, 90, ROW_COUNT), nan),
        lon=np.where(has_position, rng.uniform(-180, 180, ROW_COUNT), nan),
        date_only=rng.random(ROW_COUNT) < 0.2,
    )


@given(st.integers(0, 2**32), st.sampled_from(list(PAYLOAD_FORMATS)), st.booleans())
def test_encoded_readings_decode_unchanged(seed, format_name, one_per_message):
    config = create_input_config(
        payload=format_name,
        variables={"chl": {"unit": "RFU", "from": "sonde_depth"}, "sonde_depth": {"unit": "m", "from": "depth"}},
        timezone="Asia/Tokyo",
        decimal=",",
        columns={"depth": "nominal"},
    )
    readings = generate_readings(seed)
    messages = list(encode_readings("bay", config, readings, one_per_message))
    topics = [message.topic for message in messages]
    payloads = [message.payload for message in messages]
    batch = MessageBatch(topics, payloads, [0.0] * len(messages))
    decoded_readings, rejections = JsonDecoder("bay", config).decode_messages(batch)
    assert len(messages) == (ROW_COUNT if one_per_message else 2)
    assert rejections == []
    assert_equal(vars(decoded_readings), vars(readings))
