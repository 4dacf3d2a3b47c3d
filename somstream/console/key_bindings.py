"""The keys of each source kind. The menu lists all of them, so it also serves as the help.

A callback looks up its panel when it is called, because the window replaces its panels when the theme or size changes.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from somstream.console.model.state import ConsoleState
from somstream.console.panels.bay import BayPanel
from somstream.console.panels.history import HistoryPanel
from somstream.console.panels.incidents import IncidentsPanel
from somstream.console.panels.lattice import MapPanel
from somstream.console.panels.learning_curves import LearningCurvesPanel
from somstream.console.panels.rasters import RastersPanel
from somstream.console.panels.stations import StationsPanel
from somstream.console.panels.traces import TracesPanel
from somstream.console.widgets.panel import Panel

PanelType = TypeVar("PanelType", bound=Panel)


class KeyBinding(NamedTuple):
    text: str
    shortcut: str
    callback: Callable[[], object]


class PanelLookup(Protocol):
    def __call__(self, panel_type: type[PanelType]) -> PanelType: ...


def get_key_bindings(state: ConsoleState, get_panel: PanelLookup) -> list[list[KeyBinding]]:
    """Return the sections of the menu that act on the panels."""
    map_bindings = [
        KeyBinding("Next layer of the map", "M", lambda: get_panel(MapPanel).selector.shift_selection(1)),
        KeyBinding("Next learning curve", "C", lambda: get_panel(LearningCurvesPanel).selector.shift_selection(1)),
    ]
    if state.source_kind == "meg":
        return [_get_signal_bindings(get_panel), map_bindings]
    map_bindings.append(KeyBinding("Name the selected neurons", "N", lambda: get_panel(MapPanel).show_label_menu()))
    if state.source_kind == "model":
        return [_get_model_file_bindings(get_panel), map_bindings]
    return [_get_triage_bindings(state, get_panel), _get_history_bindings(state, get_panel), map_bindings]


def _get_signal_bindings(get_panel: PanelLookup) -> list[KeyBinding]:
    return [
        KeyBinding("Next channels", "PgDown", lambda: get_panel(TracesPanel).selector.shift_selection(1)),
        KeyBinding("Previous channels", "PgUp", lambda: get_panel(TracesPanel).selector.shift_selection(-1)),
        KeyBinding("Pause or resume the signal", "P", lambda: get_panel(TracesPanel).controls.toggle_pause()),
        KeyBinding("Larger traces", "+", lambda: get_panel(TracesPanel).controls.shift_gains(1)),
        KeyBinding("Smaller traces", "-", lambda: get_panel(TracesPanel).controls.shift_gains(-1)),
        KeyBinding("Longer window", "]", lambda: get_panel(TracesPanel).controls.shift_window_duration(1)),
        KeyBinding("Shorter window", "[", lambda: get_panel(TracesPanel).controls.shift_window_duration(-1)),
        KeyBinding("Mark or restore the channel", "X", lambda: get_panel(TracesPanel).controls.toggle_mark()),
    ]


def _get_model_file_bindings(get_panel: PanelLookup) -> list[KeyBinding]:
    return [
        KeyBinding("Undo the last name", "Ctrl+Z", lambda: get_panel(RastersPanel).file_source.undo_label_change()),
        KeyBinding("Classify rasters…", "Ctrl+O", lambda: get_panel(RastersPanel).show_classify_dialog()),
    ]


def _get_triage_bindings(state: ConsoleState, get_panel: PanelLookup) -> list[KeyBinding]:
    return [
        KeyBinding("Select all listed alerts", "Ctrl+A", lambda: get_panel(IncidentsPanel).select_all_alerts()),
        KeyBinding("Acknowledge the selected alerts", "A", lambda: get_panel(IncidentsPanel).acknowledge_alerts()),
        KeyBinding("Silence them for 24 hours", "S", lambda: get_panel(IncidentsPanel).send_commands("silence")),
        KeyBinding("Search the stations", "/", lambda: get_panel(StationsPanel).focus_search_field()),
        KeyBinding("Next station", "Down", lambda: state.select_adjacent_station(1)),
        KeyBinding("Previous station", "Up", lambda: state.select_adjacent_station(-1)),
    ]


def _get_history_bindings(state: ConsoleState, get_panel: PanelLookup) -> list[KeyBinding]:
    return [
        KeyBinding("Choose the period…", "D", lambda: get_panel(HistoryPanel).period_button.showMenu()),
        KeyBinding("Next variable of the history", "V", lambda: get_panel(HistoryPanel).select_next_variable()),
        KeyBinding("Flag a range…", "E", lambda: get_panel(HistoryPanel).start_edit()),
        KeyBinding("Undo your newest edit in the plot", "Ctrl+Z", lambda: get_panel(HistoryPanel).undo_own_edit()),
        KeyBinding("Previous reading", "Left", lambda: state.step_history_time(-1)),
        KeyBinding("Next reading", "Right", lambda: state.step_history_time(1)),
        KeyBinding("Play or pause", "Space", state.toggle_playback),
        KeyBinding("Back to the present", "End", lambda: state.set_history_time(None)),
        KeyBinding("Next layer of the bay", "B", lambda: get_panel(BayPanel).selector.shift_selection(1)),
    ]
