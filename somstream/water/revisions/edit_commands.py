"""The commands `flag`, `correct` and `undo`. Each records an edit and marks the period that it changes as stale.

A command first counts its values, one page in each step, so that a long period does not delay live readings. Commands
wait in a queue meanwhile, and take effect in the order of arrival.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from datetime import datetime

import numpy as np

from somstream.core.checkpoint import Checkpointable, Stored, create_list_codec
from somstream.core.commands import Command
from somstream.core.errors import InputError, format_suggestions
from somstream.core.pipeline import CommandResult, HistoryReader, PipelineOutput
from somstream.core.table import TIME_DTYPE, Table, select_rows
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.water.quality.flags import FLAG_FAIL, FLAG_GOOD, FLAG_SUSPECT
from somstream.water.revisions.edit_log import EditLog, PeriodEdit, format_time
from somstream.water.revisions.reviser import PAGE_ROW_COUNT, Reviser
from somstream.water.revisions.stale_periods import MIN_TIME_US
from somstream.water.revisions.stored_readings import find_pruned_days

MAX_PERIOD_EDITS = 10_000
# A larger correction could overflow to infinity.
_MAX_CORRECTION = 1e12
_FLAGS_BY_NAME = {"good": FLAG_GOOD, "suspect": FLAG_SUSPECT, "fail": FLAG_FAIL}
_CORRECTION_KINDS = ("offset", "gain", "drift")


@dataclass
class _QueuedCommand:
    """A command as JSON, and the number of values that it changes before `cursor_us`."""

    command: str
    wall_time_s: float
    cursor_us: int = MIN_TIME_US
    value_count: int = 0


_QUEUE_CODEC = create_list_codec(_QueuedCommand, {item.name: item.name for item in fields(_QueuedCommand)})


@dataclass
class EditCommandHandler(Checkpointable):
    STATE = {"queue": Stored("queue", _QUEUE_CODEC)}

    variables: list[str]
    resolve_station: Callable[[str], str]
    edit_log: EditLog
    reviser: Reviser
    queue: list[_QueuedCommand] = field(default_factory=list)

    def enqueue_command(self, command: Command, wall_time_s: float) -> None:
        self.queue.append(_QueuedCommand(command.model_dump_json(), wall_time_s))

    def process_next_page(self, history: HistoryReader) -> PipelineOutput:
        """Advance the oldest command. If that finishes it, the output has its result. A refusal changes nothing."""
        queued = self.queue[0]
        command = Command.model_validate_json(queued.command)
        try:
            if not self._count_next_page(command, queued, history):
                return PipelineOutput()
            outcome = self._execute_command(command, queued.wall_time_s, history, queued.value_count)
            result = CommandResult(command, queued.wall_time_s, outcome)
        except InputError as error:
            result = CommandResult(command, queued.wall_time_s, str(error), is_refused=True)
        del self.queue[0]
        return PipelineOutput(self.edit_log.pop_new_rows(), command_results=[result])

    def _execute_command(self, command: Command, wall_time_s: float, history: HistoryReader, value_count: int) -> str:
        if command.action == "undo":
            return self._undo_edit(command, wall_time_s, history, value_count)
        edit, change = self._parse_edit(command)
        if len(self.edit_log.period_edits) >= MAX_PERIOD_EDITS:
            raise InputError(f"the stream already has its limit of {MAX_PERIOD_EDITS:,} edits. Undo some.")
        _check_not_pruned(history, edit.station, edit.start_us, edit.end_us)
        if not value_count:
            raise InputError(f"there is no stored value {_format_target(edit)}.")
        edit = self.edit_log.add_period_edit(edit)
        self._record_edit(command, wall_time_s, edit.id, edit, change, value_count)
        return f"Edit {edit.id}: {change}, for {_format_value_count(value_count)} {_format_target(edit)}."

    def _parse_edit(self, command: Command) -> tuple[PeriodEdit, str]:
        """Return the edit of a `flag` or `correct` command, and its description."""
        station = self.resolve_station(command.station or "")
        variable = command.variable or ""
        if variable not in self.variables and (variable or command.action == "correct"):
            raise InputError(f'there is no variable "{variable}".{format_suggestions(variable, self.variables)}')
        if not (command.reason or "").strip():
            raise InputError("reason is empty. State why the values are changed.")
        if command.start is None or command.end is None:
            raise InputError("an edit needs both start and end.")
        start_us = _convert_to_microseconds(command.start)
        end_us = _convert_to_microseconds(command.end)
        if end_us < start_us or (end_us == start_us and command.drift is not None):
            raise InputError(f"end ({format_time(end_us)}) must be after start ({format_time(start_us)}).")
        if command.action == "flag":
            if command.flag is None:
                raise InputError("flag must be good, suspect or fail.")
            flag = _FLAGS_BY_NAME[command.flag]
            return PeriodEdit("flag", station, variable, start_us, end_us, flag), f"flag {command.flag}"
        amounts = {kind: amount for kind in _CORRECTION_KINDS if (amount := getattr(command, kind)) is not None}
        if len(amounts) != 1:
            raise InputError(f"a correction needs exactly one of offset, gain and drift, but has {len(amounts)}.")
        ((kind, amount),) = amounts.items()
        if abs(amount) > _MAX_CORRECTION or (kind == "gain" and amount <= 0):
            raise InputError(f"{kind} is {amount:g}; it must be within ±{_MAX_CORRECTION:g}, and a gain above 0.")
        return PeriodEdit(kind, station, variable, start_us, end_us, amount), f"{kind} {amount:g}"

    def _undo_edit(self, command: Command, wall_time_s: float, history: HistoryReader, period_value_count: int) -> str:
        edit_id = command.edit_id
        edits = history.get_rows_between("edits")
        rows = edits and select_rows(edits, edits["id"] == edit_id)
        if edit_id is None or not rows or not len(rows["id"]):
            raise InputError(f"there is no edit {edit_id}. `somstream export CONFIG edits` lists them.")
        if rows["action"][0] == "undo":
            raise InputError(f"edit {edit_id} is an undo. To reverse it, make the original edit again.")
        if edit_id in self.edit_log.undone_ids:
            raise InputError(f"edit {edit_id} has already been undone.")
        changes = [(edit, period_value_count) for edit in self.edit_log.period_edits if edit.id == edit_id]
        changes = changes or list(_iter_superseded_periods(rows))
        for edit, _ in changes:
            _check_not_pruned(history, edit.station, edit.start_us, edit.end_us)
        self.edit_log.undo_edit(edit_id)
        undo_id = self.edit_log.allocate_id()
        for edit, value_count in changes:
            self._record_edit(command, wall_time_s, undo_id, edit, f"undo {edit_id}", value_count)
        return f"Edit {undo_id}: undid edit {edit_id}, for {_format_value_count(sum(count for _, count in changes))}."

    def _record_edit(
        self, command: Command, wall_time_s: float, edit_id: int, edit: PeriodEdit, change: str, value_count: int
    ) -> None:
        self.reviser.mark_stations_stale([edit.station], edit.start_us, edit.end_us)
        self.edit_log.add_row(
            wall_time_s,
            edit.start_us,
            edit.end_us,
            id=edit_id,
            by=command.by,
            reason=command.reason or "",
            action=command.action,
            station=edit.station,
            variable=edit.variable,
            change=change,
            value_count=value_count,
        )

    def _count_next_page(self, command: Command, queued: _QueuedCommand, history: HistoryReader) -> bool:
        """Add one page to the count of `queued`, and return whether the count is complete."""
        if command.action == "undo":
            edit = next((edit for edit in self.edit_log.period_edits if edit.id == command.edit_id), None)
        else:
            edit, _change = self._parse_edit(command)
        if edit is None:
            return True
        start, end = np.array([max(edit.start_us, queued.cursor_us), edit.end_us], TIME_DTYPE)
        boundary = history.find_page_boundary("results", start, PAGE_ROW_COUNT)
        page_end = end if boundary is None else min(boundary, end)
        rows = history.get_rows_between("results", start, page_end, stations=[edit.station])
        for variable in rows.keys() & ([edit.variable] if edit.variable else self.variables):
            queued.value_count += int(np.count_nonzero(~np.isnan(rows[variable])))
        queued.cursor_us = int(page_end.astype(np.int64)) + 1
        return queued.cursor_us > edit.end_us


def _iter_superseded_periods(edit_rows: Table) -> Iterator[tuple[PeriodEdit, int]]:
    """Yield, for each station, the period in which `edit_rows` superseded values, and the number of those values."""
    for station in dict.fromkeys(edit_rows["station"]):
        texts = edit_rows["start"][edit_rows["station"] == station]
        times_us = np.array([text.removesuffix("Z") for text in texts], TIME_DTYPE).view(np.int64)
        # The texts are truncated to seconds.
        end_us = int(times_us.max()) + MICROSECONDS_PER_SECOND - 1
        yield PeriodEdit("supersede", station, "", int(times_us.min()), end_us), len(times_us)


def _check_not_pruned(history: HistoryReader, station: str, start_us: int, end_us: int) -> None:
    if days := find_pruned_days(history, station, *np.array([start_us, end_us], TIME_DTYPE)):
        raise InputError(
            f"retention.results_days has replaced the results of {station} from {days[0]} to {days[-1]} by daily "
            "rollups, so they cannot be edited."
        )


def _convert_to_microseconds(time: datetime) -> int:
    return round(time.replace(microsecond=0).timestamp()) * MICROSECONDS_PER_SECOND + time.microsecond


def _format_target(edit: PeriodEdit) -> str:
    sensor = f"of {edit.variable} " if edit.variable else ""
    return f"{sensor}at {edit.station} from {format_time(edit.start_us)} to {format_time(edit.end_us)}"


def _format_value_count(count: int) -> str:
    return f"{count} value{'' if count == 1 else 's'}"
