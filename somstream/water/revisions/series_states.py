"""The state of one series in all revised stages, as one vector, and its snapshots in the store.

The vector holds every field of every `StateTable` that the stages declare in `STATE`. State that a stage adds later is
therefore revised without any change here. Fields are matched by name, so a snapshot outlives a change of the config.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState
from somstream.core.table import TIME_DTYPE, Table
from somstream.water.series import SeriesRegistry

SNAPSHOT_TABLE = "_series_states"


class SeriesSnapshot(NamedTuple):
    """The encoded state of a series after all its rows up to and including `time_us`."""

    series_index: int
    time_us: int
    state: str


class SeriesStates(Checkpointable):
    """Reads and writes the state of single series in `stages`, whose keys are stored as part of the field names."""

    STATE = {"layouts": "_packed_layouts"}

    def __init__(self, stages: Mapping[str, Checkpointable], series_registry: SeriesRegistry) -> None:
        self._stages = stages
        self._series_registry = series_registry
        self._tables = {
            path: table
            for name, stage in stages.items()
            for path, table in stage.iter_state_tables(name)
            if table.revised_columns
        }
        initial_values = {
            f"{path}/{name}": value
            for path, table in self._tables.items()
            for name, value in table.get_initial_revised_values().items()
        }
        self._field_names = list(initial_values)
        self.initial_vector = np.array(list(initial_values.values()), float)
        packed_layout = zlib.compress("\n".join(self._field_names).encode())
        self._layout_id = f"{zlib.crc32(packed_layout):08x}"
        # The field names of every layout that a stored snapshot may have.
        self._packed_layouts = {self._layout_id: packed_layout}

    def get_vector(self, series_index: int) -> np.ndarray:
        return np.concatenate([table.get_revised_values(series_index) for table in self._tables.values()])

    def set_vector(self, series_index: int, vector: np.ndarray) -> None:
        for table in self._tables.values():
            vector = vector[table.set_revised_values(series_index, vector) :]

    @contextmanager
    def preserve_live_state(self) -> Iterator[None]:
        """Let the stages run on past rows, and restore their complete state afterward."""
        states = {name: deepcopy(stage.get_state()) for name, stage in self._stages.items()}
        try:
            yield
        finally:
            for name, stage in self._stages.items():
                stage.load_state(states[name])

    def encode_vector(self, vector: np.ndarray) -> str:
        return f"{self._layout_id}:{b64encode(zlib.compress(vector.astype('<f8').tobytes(), 1)).decode()}"

    def decode_vector(self, state: str) -> np.ndarray:
        """Invert `encode_vector`. A field that the state's layout lacks has its initial value."""
        layout_id, data = state.split(":")
        vector = np.frombuffer(zlib.decompress(b64decode(data)), "<f8")
        if layout_id == self._layout_id:
            return vector
        stored_names = zlib.decompress(self._packed_layouts[layout_id]).decode().split("\n")
        values = dict(zip(stored_names, vector.tolist(), strict=True))
        return np.array(list(map(values.get, self._field_names, self.initial_vector)))

    def build_snapshot_tables(self, snapshots: Sequence[SeriesSnapshot]) -> dict[str, Table]:
        if not snapshots:
            return {}
        registry = self._series_registry
        series_indices, times_us, states = zip(*snapshots, strict=True)
        table = {
            "time": np.array(times_us, TIME_DTYPE),
            "station": np.array([registry.stations[index] for index in series_indices], object),
            "depth": np.array([registry.depths[index] for index in series_indices], float),
            "replicate": np.array([registry.layers[index] for index in series_indices], object),
            "state": np.array(states, object),
        }
        return {SNAPSHOT_TABLE: table}

    def parse_snapshot_table(self, table: Table, series_index: int) -> list[SeriesSnapshot]:
        """Return the snapshots of one series in time order. Of several at one time, the last one written applies."""
        if not table:
            return []
        registry = self._series_registry
        depth = registry.depths[series_index]
        is_selected = np.isnan(table["depth"]) if depth is None else table["depth"] == depth
        is_selected &= table["station"] == registry.stations[series_index]
        is_selected &= table["replicate"] == registry.layers[series_index]
        states = dict(zip(table["time"][is_selected].view(np.int64).tolist(), table["state"][is_selected], strict=True))
        return [
            SeriesSnapshot(series_index, time_us, state)
            for time_us, state in states.items()
            if state.partition(":")[0] in self._packed_layouts
        ]

    def load_state(self, state: CheckpointState) -> None:
        self._packed_layouts = state["layouts"] | {self._layout_id: self._packed_layouts[self._layout_id]}
