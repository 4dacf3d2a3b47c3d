"""The schema of operator commands. Commands are journaled like readings, so a restart replays them."""

from getpass import getuser
from typing import Annotated, Literal
from uuid import uuid4

from pydantic import AwareDatetime, Field, FiniteFloat

from somstream.core.config_base import ConfigSection

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
ShortText = Annotated[str, Field(max_length=256)]

# The actions that change stored values.
EDIT_ACTIONS = ("flag", "correct", "undo")


class Command(ConfigSection):
    """One operator command. The names and the order of the fields are part of its signature."""

    action: Literal[
        "ack",
        "trust",
        "silence",
        "test",
        "freeze",
        "resume",
        "rollback",
        "label",
        "flag",
        "correct",
        "undo",
        "mark",
        "restore",
    ]
    id: Identifier = Field(default_factory=lambda: uuid4().hex)
    by: ShortText = ""
    # ack, silence: the alerts to match. None matches every station or rule.
    station: ShortText | None = None
    rule: ShortText | None = None
    # silence: the duration. 0 removes the silence.
    hours: Annotated[float, Field(ge=0, le=24 * 366)] = 24
    # rollback: the minimum age of the snapshot.
    days: Annotated[float, Field(gt=0, le=36_600)] = 1
    # label: the neurons, and the class to pin on them. A label of None unpins them.
    neurons: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(max_length=10_000)] = []
    label: ShortText | None = None
    # flag, correct: the values of `station` to edit, from `start` to `end` inclusive. None is every variable.
    variable: ShortText | None = None
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None
    reason: ShortText | None = None
    flag: Literal["good", "suspect", "fail"] | None = None
    # correct: one of these. `drift` is an offset that grows linearly from 0 at `start` to its full size at `end`.
    offset: FiniteFloat | None = None
    gain: FiniteFloat | None = None
    drift: FiniteFloat | None = None
    # undo: the `id` in the table `edits`.
    edit_id: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    # ack: only the alerts of this incident, and a note for the other operators.
    incident: Annotated[int, Field(ge=1, lt=2**62)] | None = None
    comment: ShortText = ""
    # mark, restore: the channel of a MEG stream.
    channel: ShortText | None = None


def get_operator_name() -> str:
    """Return the user name for `Command.by`, or "" if the user has none, as in some containers."""
    try:
        return getuser()
    except (KeyError, OSError):
        return ""
