from dataclasses import dataclass

import numpy as np
import pytest

from somstream.core.checkpoint import (
    RESIZABLE,
    Checkpointable,
    StateTable,
    Stored,
    create_list_codec,
    create_state_record,
    migrate_state,
)
from somstream.core.errors import ConfigError, InputError
from somstream.core.packing import pack, unpack


@dataclass
class Event:
    time_s: float


class Stage(Checkpointable):
    STATE = {
        "count": "row_count",
        "weights": "weights",
        "samples": Stored("samples", RESIZABLE),
        "events": Stored("events", create_list_codec(Event, {"time": "time_s"})),
    }

    def __init__(self, weight_count=2):
        self.row_count = 0
        self.weights = np.zeros(weight_count)
        self.samples = np.zeros(0)
        self.events = []


def copy_state(source):
    return unpack(pack(source.get_state()))


def test_declared_state_round_trips_under_stored_keys():
    source = Stage()
    source.row_count = 3
    source.weights[:] = [1, 2]
    source.samples = np.arange(5.0)
    source.events = [Event(7.0), None]
    state = copy_state(source)
    target = Stage()
    weights = target.weights
    target.load_state(state)
    assert state["count"] == 3
    assert state["events"] == [{"time": 7.0}, None]
    np.testing.assert_equal(vars(target), vars(source))
    assert target.weights is weights


def test_fixed_array_rejects_other_shape():
    with pytest.raises(InputError, match=r"shape \(2,\); expected \(3,\)"):
        Stage(weight_count=3).load_state(copy_state(Stage()))


def test_state_table_matches_fields_and_columns_by_name():
    source = StateTable(create_state_record(low=0.0, high=0.0), ["chl", "do"])
    source.ensure_row_count(1)[0] = [(1, 2), (3, 4)]
    target = StateTable(create_state_record(high=-1.0, low=-1.0), ["do", "temp"])
    target.load_state(copy_state(source))
    assert target.rows["low"].tolist() == [[3, -1]]
    assert target.rows["high"].tolist() == [[4, -1]]


def test_state_table_rejects_renamed_field():
    state = copy_state(StateTable(create_state_record(low=0.0)))
    with pytest.raises(InputError, match=r"low.*minimum"):
        StateTable(create_state_record(minimum=0.0)).load_state(state)


MIGRATIONS = [lambda state: state | {"second": True}, lambda state: state | {"third": True}]


def test_migrations_start_at_stored_version():
    assert migrate_state({"version": 2}, MIGRATIONS) == {"version": 3, "third": True}


def test_newer_state_version_is_rejected():
    with pytest.raises(ConfigError, match="version 4"):
        migrate_state({"version": 4}, MIGRATIONS)
