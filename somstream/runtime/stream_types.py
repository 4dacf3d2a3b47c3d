"""Look up the package that implements a stream's `kind`. This is the runtime's only link to a stream type."""

from importlib import import_module
from typing import cast

from somstream.config import StreamConfig
from somstream.core.stream_type import StreamTraits, StreamType


def get_stream_type(stream_config: StreamConfig) -> StreamType:
    """Import and return the stream type's `stream` module. This may load Numba."""
    return cast(StreamType, import_module(f"somstream.{stream_config.kind}.stream"))


def get_stream_traits(stream_config: StreamConfig) -> StreamTraits:
    """Return the stream type's traits, without loading its pipeline."""
    return import_module(f"somstream.{stream_config.kind}.traits").TRAITS
