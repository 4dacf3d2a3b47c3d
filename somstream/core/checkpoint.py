"""Declared state that is saved and loaded by name.

A class lists its state in `STATE`, which maps each stored key to an attribute. Attributes can therefore be renamed
and reordered freely. Only a change to a stored key, or to the field names of a record, changes the stored format.
Each stream type has one format version and one list of migrations: see `migrate_state`.

    class Counter(Checkpointable):
        STATE = {"total": "_total", "samples": Stored("_samples", RESIZABLE)}
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from somstream.core.errors import ConfigError, InputError

CheckpointState = dict[str, Any]
Migration = Callable[[CheckpointState], CheckpointState]


def create_state_record(**initial_values: float) -> np.ndarray:
    """Return a structured array of one record. Each field is a float64, int64 or bool, as its initial value is.

    Compiled kernels use such records as named, mutable state. The field names are stored keys.
    """
    dtype = [(name, type(value)) for name, value in initial_values.items()]
    return np.array([tuple(initial_values.values())], dtype)


def encode_records(records: np.ndarray) -> CheckpointState:
    """Return a structured array together with its field names and types, which `packing.pack` does not keep."""
    return {"fields": _describe_fields(records.dtype), "data": records}


@cache
def _describe_fields(dtype: np.dtype) -> list[Any]:
    return dtype.descr


def decode_records(state: CheckpointState, dtype: np.dtype) -> np.ndarray:
    """Return the records of `encode_records` as a new array of `dtype`, with fields matched by name."""
    stored = state["data"].view([tuple(field) for field in state["fields"]])
    if set(stored.dtype.names) != set(dtype.names or ()):
        raise InputError(f"the stored records have the fields {stored.dtype.names}; expected {dtype.names}")
    records = np.empty(stored.shape, dtype)
    for name in stored.dtype.names:
        records[name] = stored[name]
    return records


def _encode_value(value: Any) -> Any:
    if hasattr(value, "get_state"):
        return value.get_state()
    if isinstance(value, np.ndarray) and value.dtype.names:
        return encode_records(value)
    return value


def _decode_array(stored: Any, current: np.ndarray) -> np.ndarray:
    return decode_records(stored, current.dtype) if current.dtype.names else np.array(stored, current.dtype)


def _decode_value(stored: Any, current: Any) -> Any:
    if hasattr(current, "load_state"):
        current.load_state(stored)
        return current
    if not isinstance(current, np.ndarray):
        return stored
    array = _decode_array(stored, current)
    if array.shape != current.shape:
        raise InputError(f"a stored array has shape {array.shape}; expected {current.shape}")
    current[...] = array
    return current


class Codec(NamedTuple):
    """How an attribute is stored: `encode(value)`, and `decode(stored, current_value)`, which returns the new value."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any, Any], Any]


# An array whose shape is part of the state.
RESIZABLE = Codec(_encode_value, _decode_array)


class Stored(NamedTuple):
    """An entry of `STATE`.

    The default codec handles plain values, objects with their own state, and arrays of a fixed shape. It loads
    objects and arrays in place, so other references to them stay valid.
    """

    attribute: str
    codec: Codec = Codec(_encode_value, _decode_value)


class Checkpointable:
    """Base of every class with state. Extend `load_state` to rebuild derived values or to adapt to a new config."""

    __slots__ = ()

    STATE: ClassVar[dict[str, str | Stored]] = {}
    _declared_state: ClassVar[dict[str, Stored]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._declared_state = {
            key: Stored(entry) if isinstance(entry, str) else entry for key, entry in cls.STATE.items()
        }

    def get_state(self) -> CheckpointState:
        """Return the state for `packing.pack`. It may share arrays with this object."""
        return {key: entry.codec.encode(getattr(self, entry.attribute)) for key, entry in self._declared_state.items()}

    def load_state(self, state: CheckpointState) -> None:
        """Replace the declared attributes with the values of `state`."""
        for key, entry in self._declared_state.items():
            setattr(self, entry.attribute, entry.codec.decode(state[key], getattr(self, entry.attribute)))

    def iter_state_tables(self, path: str) -> Iterator[tuple[str, "StateTable"]]:
        """Yield every `StateTable` in the declared state, at any depth, with its stored keys appended to `path`."""
        for key, entry in self._declared_state.items():
            yield from _iter_state_tables(f"{path}/{key}", getattr(self, entry.attribute))


def _iter_state_tables(path: str, value: Any) -> Iterator[tuple[str, "StateTable"]]:
    if isinstance(value, StateTable):
        yield path, value
    elif isinstance(value, Checkpointable):
        yield from value.iter_state_tables(path)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_state_tables(f"{path}/{key}", item)


def create_list_codec(item_type: Callable[..., Any], attributes_by_key: dict[str, str]) -> Codec:
    """Return the codec for a list of dataclasses or named tuples. An item may be None."""

    def encode_items(items: Sequence[Any]) -> list[Any]:
        return [item and {key: getattr(item, name) for key, name in attributes_by_key.items()} for item in items]

    def decode_items(stored: Sequence[Any], _current: Any) -> list[Any]:
        return [item and item_type(**{name: item[key] for key, name in attributes_by_key.items()}) for item in stored]

    return Codec(encode_items, decode_items)


class StateTable:
    """One state record for each series and column, such as a variable or a rule.

    `rows` has shape (series_count, column_count). Columns are stored by name. A new series, or a column that a
    changed config adds, starts as `initial_record`.

    A revision recomputes `revised_columns`, by default all. Omit the columns that depend on anything but the stored
    rows of their series, such as the order of arrival or a learned model.
    """

    def __init__(
        self,
        initial_record: np.ndarray,
        column_names: Sequence[str] = ("",),
        *,
        revised_columns: Sequence[str] | None = None,
    ) -> None:
        self.revised_columns = list(column_names if revised_columns is None else revised_columns)
        self._initial_record = initial_record
        self._column_names = list(column_names)
        self._revised_indices = [self._column_names.index(name) for name in self.revised_columns]
        self.rows = self._buffer = self._create_rows(0)

    def ensure_row_count(self, row_count: int) -> np.ndarray:
        """Return `rows`, extended to at least `row_count` rows."""
        if row_count > len(self.rows):
            if row_count > len(self._buffer):
                self._buffer = self._create_rows(max(row_count, 5 * len(self._buffer) // 4))
                self._buffer[: len(self.rows)] = self.rows
            self.rows = self._buffer[:row_count]
        return self.rows

    def get_initial_revised_values(self) -> dict[str, float]:
        """Return the name and the initial value of each item of `get_revised_values`."""
        fields = list(zip(self._initial_record.dtype.names or (), self._initial_record[0].tolist(), strict=True))
        return {f"{column}/{name}": value for column in self.revised_columns for name, value in fields}

    def get_revised_values(self, row: int) -> np.ndarray:
        """Return the fields of one row's revised columns as a flat float array."""
        return np.array(self.ensure_row_count(row + 1)[row, self._revised_indices].tolist(), float).ravel()

    def set_revised_values(self, row: int, values: np.ndarray) -> int:
        """Invert `get_revised_values` with the leading items of `values`, and return how many were used."""
        field_count = len(self._initial_record.dtype.names or ())
        value_count = len(self._revised_indices) * field_count
        records = values[:value_count].reshape(-1, field_count).tolist()
        self.ensure_row_count(row + 1)[row, self._revised_indices] = list(map(tuple, records))
        return value_count

    def get_state(self) -> CheckpointState:
        return {"columns": self._column_names, "rows": encode_records(self.rows)}

    def load_state(self, state: CheckpointState) -> None:
        stored_rows = decode_records(state["rows"], self._initial_record.dtype)
        self.rows = self._buffer = self._create_rows(len(stored_rows))
        for stored_index, name in enumerate(state["columns"]):
            if name in self._column_names:
                self.rows[:, self._column_names.index(name)] = stored_rows[:, stored_index]

    def _create_rows(self, row_count: int) -> np.ndarray:
        return np.tile(self._initial_record, (row_count, len(self._column_names)))


def get_format_version(migrations: Sequence[Migration]) -> int:
    """Return the version that a state has after all `migrations`."""
    return len(migrations) + 1


def migrate_state(state: CheckpointState, migrations: Sequence[Migration]) -> CheckpointState:
    """Return `state` in the current format. `migrations[i]` converts version `i + 1` to version `i + 2`."""
    stored_version = state["version"]
    current_version = get_format_version(migrations)
    if stored_version not in range(1, current_version + 1):
        raise ConfigError(
            f"the stored state has format version {stored_version}; this somstream reads versions 1 to "
            f"{current_version}. Upgrade somstream."
        )
    for migration in migrations[stored_version - 1 :]:
        state = migration(state)
    return state | {"version": current_version}
