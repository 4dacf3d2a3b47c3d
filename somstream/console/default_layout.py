"""The panels of each source kind, and their initial arrangement."""

from collections.abc import Mapping
from itertools import chain, pairwise
from types import MappingProxyType
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMainWindow

from somstream.console.model.state import ConsoleState
from somstream.console.panels.bay import BayPanel
from somstream.console.panels.class_averages import ClassAveragesPanel
from somstream.console.panels.component_planes import ComponentPlanesPanel
from somstream.console.panels.history import HistoryPanel
from somstream.console.panels.incidents import IncidentsPanel
from somstream.console.panels.lattice import MapPanel
from somstream.console.panels.learning_curves import LearningCurvesPanel
from somstream.console.panels.prediction import PredictionPanel
from somstream.console.panels.rasters import RastersPanel
from somstream.console.panels.stations import StationsPanel
from somstream.console.panels.topomap import TopomapPanel
from somstream.console.panels.traces import ChannelsPanel, TracesPanel
from somstream.console.widgets.panel import Panel

OVERVIEW_PAGE = "Overview"
HISTORY_PAGE = "Investigate"


class DockColumn(NamedTuple):
    """A column of panels, from top to bottom. Sizes are percentages of the window.

    Each key of `tab_hosts` is a tab behind the panel that is its value.
    """

    width_percent: int
    height_percents: dict[type[Panel], int]
    tab_hosts: Mapping[type[Panel], type[Panel]] = MappingProxyType({})


_COLUMNS_BY_SOURCE_KIND = {
    "water": [
        DockColumn(47, {BayPanel: 58, HistoryPanel: 42}),
        DockColumn(26, {MapPanel: 58, ComponentPlanesPanel: 42}, {LearningCurvesPanel: ComponentPlanesPanel}),
        DockColumn(27, {IncidentsPanel: 58, StationsPanel: 42}),
    ],
    "meg": [
        DockColumn(39, {TracesPanel: 70, ChannelsPanel: 30}),
        DockColumn(38, {MapPanel: 60, ClassAveragesPanel: 40}),
        DockColumn(23, {PredictionPanel: 36, LearningCurvesPanel: 26, TopomapPanel: 38}),
    ],
    "model": [
        DockColumn(62, {MapPanel: 66, ComponentPlanesPanel: 34}),
        DockColumn(38, {RastersPanel: 66, LearningCurvesPanel: 34}),
    ],
}
_TALL_BAY_COLUMNS = [
    DockColumn(30, {BayPanel: 100}),
    DockColumn(43, {HistoryPanel: 52, MapPanel: 48}, {ComponentPlanesPanel: MapPanel, LearningCurvesPanel: MapPanel}),
    DockColumn(27, {IncidentsPanel: 58, StationsPanel: 42}),
]
_HISTORY_PAGE_COLUMNS = [
    DockColumn(73, {HistoryPanel: 100}),
    DockColumn(27, {IncidentsPanel: 45, StationsPanel: 55}, {BayPanel: StationsPanel}),
]


def get_default_columns(state: ConsoleState, page: str) -> list[DockColumn]:
    if page == HISTORY_PAGE:
        return _HISTORY_PAGE_COLUMNS
    is_tall_bay = state.grid is not None and state.grid.shape[0] > 0.9 * state.grid.shape[1]
    return _TALL_BAY_COLUMNS if is_tall_bay else _COLUMNS_BY_SOURCE_KIND[state.source_kind]


def get_panel_types(state: ConsoleState) -> list[type[Panel]]:
    """Return all panels of the source. A page hides those that it does not arrange."""
    columns = _COLUMNS_BY_SOURCE_KIND[state.source_kind]
    return [panel_type for column in columns for panel_type in (*column.height_percents, *column.tab_hosts)]


def arrange_panels(window: QMainWindow, panels: dict[type[Panel], Panel], columns: list[DockColumn]) -> None:
    """Add `panels` to `window` as docks, at the positions and sizes of `columns`."""
    panel_columns = [[panels[panel_type] for panel_type in column.height_percents] for column in columns]
    top_panels = [column_panels[0] for column_panels in panel_columns]
    for panel in top_panels:
        window.addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, panel, Qt.Orientation.Horizontal)
    for column_panels in panel_columns:
        for upper_panel, lower_panel in pairwise(column_panels):
            window.splitDockWidget(upper_panel, lower_panel, Qt.Orientation.Vertical)
    tab_hosts = {panels[tab]: panels[host] for column in columns for tab, host in column.tab_hosts.items()}
    shown_panels = {*tab_hosts, *chain.from_iterable(panel_columns)}
    for panel in panels.values():
        if panel not in chain.from_iterable(panel_columns):
            window.tabifyDockWidget(tab_hosts.get(panel, top_panels[0]), panel)
        panel.setVisible(panel in shown_panels)
    for host in tab_hosts.values():
        host.raise_()

    widths = [column.width_percent * window.width() // 100 for column in columns]
    window.resizeDocks(top_panels, widths, Qt.Orientation.Horizontal)
    for column_panels, column in zip(panel_columns, columns, strict=True):
        heights = [percent * window.height() // 100 for percent in column.height_percents.values()]
        window.resizeDocks(column_panels, heights, Qt.Orientation.Vertical)
