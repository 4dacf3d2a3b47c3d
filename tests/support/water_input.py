"""Build a water stream's input config, and read files and payloads with it."""

import orjson

from somstream.core.pipeline import MessageBatch
from somstream.water.config.input import WaterInputConfig
from somstream.water.input.file_reader import read_readings
from somstream.water.input.json_decoder import JsonDecoder
from tests.support.input_files import write_input_file


def create_input_config(**config_keys):
    """Return a config with the variables `chl` and `temp`, unless `config_keys` replaces them."""
    return WaterInputConfig.model_validate({"variables": {"chl": "ug/L", "temp": "degC"}} | config_keys)


def read_file(config, path):
    """Return the readings and the rejected rows of one file."""
    return read_readings("bay", config, [path], lambda _: None)


def read_texts(*file_contents, **config_keys):
    """Write each of `file_contents` to a file, and return the readings and the rejected rows of all of them."""
    paths = [write_input_file(content) for content in file_contents]
    return read_readings("bay", create_input_config(**config_keys), paths, lambda _: None)


def decode_payloads(*payloads, topic="somstream/bay/in/A", arrival_time_s=1_782_907_200.0, **config_keys):
    """Decode one batch, and return its readings and rejections. A payload that is not bytes is serialized as JSON."""
    raw_payloads = [payload if isinstance(payload, bytes) else orjson.dumps(payload) for payload in payloads]
    messages = MessageBatch([topic] * len(payloads), raw_payloads, [arrival_time_s] * len(payloads))
    return JsonDecoder("bay", create_input_config(**config_keys)).decode_messages(messages)
