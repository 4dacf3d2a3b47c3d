"""The contract of a payload converter, and helpers for writing one.

A converter takes a parsed JSON payload and its arrival time in Unix seconds, and returns one item per reading:

- a flat dict in the native format, such as `{"time": ..., "station": ..., "chl": 3.1}`, in which any value may be a
  `ValueWithUnit`; or
- an `InvalidRecord`, which rejects that reading only.

A converter raises `InputError` to reject the whole payload. It must not raise any other exception.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

PayloadConverter = Callable[[Any, float], list[Any]]


class ValueWithUnit(NamedTuple):
    """A value whose unit the payload declares. It is converted to the configured unit."""

    value: Any
    unit: str


class InvalidRecord(NamedTuple):
    """A rejected part of a payload. `content` is stored as JSON together with `reason`."""

    reason: str
    content: Any


class StrictPayloadModel(BaseModel):
    """Base class of payload schemas. Extra keys are ignored, and no type is coerced."""

    model_config = ConfigDict(strict=True, extra="ignore", allow_inf_nan=False, defer_build=True)


def format_validation_error(error: ValidationError) -> str:
    """Return the key path and the cause of the first error in `error`."""
    details = error.errors(include_input=False, include_url=False)[0]
    reason = "input should be an object" if details["type"] == "model_type" else details["msg"].lower()
    key_path = ".".join(map(str, details["loc"]))
    return f"{key_path}: {reason}" if key_path else reason
