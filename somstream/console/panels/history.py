"""The stored readings of several stations and variables for any period, with their alerts and edits."""

from functools import partial

import numpy as np
from PySide6.QtGui import QCursor
from PySide6.QtWidgets import QMenu

from somstream.console.model.data_source import DataSource
from somstream.console.model.event_lanes import EventBar, build_edit_bars, build_event_lanes
from somstream.console.model.export_tables import build_series_table
from somstream.console.model.field_layers import FLAG_FAILED, FLAG_NAMES, FLAG_SUSPECT
from somstream.console.model.formatting import format_count
from somstream.console.model.history import LoadedHistory, PendingEdit, Period
from somstream.console.model.local_time import describe_zone, format_local_time, format_period
from somstream.console.model.palette import LegendEntry, LegendItem, get_series_color
from somstream.console.model.triage import format_station_name, get_alert_rows
from somstream.console.model.view_models import get_sorted_variables
from somstream.console.widgets.controls import escape_menu_text
from somstream.console.widgets.flag_form import FlagForm
from somstream.console.widgets.history_plot import HistoryPlot
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.period_menu import PeriodMenu
from somstream.console.widgets.style import ScaledTheme
from somstream.core.commands import Command, get_operator_name
from somstream.core.errors import SomstreamError
from somstream.core.history_schemas import MAX_QUERY_VARIABLES, SeriesQuery, SeriesView
from somstream.core.table import Table
from somstream.core.time_units import SECONDS_PER_MINUTE
from somstream.core.view_schemas import BayView

_MAX_ERROR_LENGTH = 300
_MAX_MENU_VARIABLES = 200


class HistoryPanel(Panel):
    layout_key = "SeriesPanel"
    title = "History"
    placeholder_text = "Click a station to see its readings."
    watched_revisions = ("series",)

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.history = self.state.history
        self.plot = HistoryPlot(scaled_theme)
        self.plot.on_period_change = self.state.set_period
        self.plot.on_range_select = self._select_range
        self.plot.on_click = self._on_click
        self.set_content_widget(self.plot)
        # The plot's own minimum height applies.
        self.widget().setMinimumHeight(0)
        self.flag_form = FlagForm(data_source)
        self.body_layout.addWidget(self.flag_form)

        self.undo_button = self.add_button("", "Undo your newest edit in this plot (Ctrl+Z)", self.undo_own_edit)
        self.undo_button.hide()
        self.flag_button = self.add_button("Flag…", "Flag a range (E, or Shift and drag)", self.start_edit)
        self.variable_button = self.add_button("", "The variables to stack (V for the next one)")
        self.variable_menu = QMenu(self)
        self.variable_menu.aboutToShow.connect(self._populate_variable_menu)
        self.variable_button.setMenu(self.variable_menu)
        self.period_button = self.add_button("", "The period (D). The wheel zooms, and a drag pans")
        self.period_menu = PeriodMenu(self.state, self)
        self.period_button.setMenu(self.period_menu)
        self.edit_menu = QMenu(self)
        self._own_edit: EventBar | None = None
        self._summary = ""

    def update_frame(self, elapsed_s: float) -> None:
        super().update_frame(elapsed_s)
        query = self.state.build_series_query()
        bay = self.state.live_bay
        self.flag_form.update_from_state(query)
        self.plot.show_pending_edit(self.history.pending_edit)
        for button in (self.flag_button, self.variable_button, self.period_button):
            button.setVisible(query is not None)
        if query and bay:
            self.plot.set_period((query.start, query.end))
            self._update_title_bar(query, bay)
            self._update_time_markers()

    def refresh_content(self) -> bool:
        bay = self.state.live_bay
        loaded = self.history.loaded
        self._own_edit = None
        if bay is None or loaded is None or not set(loaded.query.variables) <= set(bay.variables):
            error_message = self.history.error_message[:_MAX_ERROR_LENGTH]
            self.placeholder_text = (
                f"The history cannot be shown.\n{error_message}" if error_message else HistoryPanel.placeholder_text
            )
            self._summary = ""
            return False
        zone = self.state.zone
        stations = loaded.query.stations
        # Each station has a color, and so has each further depth of a station.
        curve_keys = list(dict.fromkeys(self._get_curve_keys(loaded)))
        curve_colors = {key: get_series_color(index, self.theme) for index, key in enumerate(curve_keys)}
        colors = {series: curve_colors[series.station, series.layer] for series in loaded.view.series}
        self.plot.set_variables(loaded.query.variables)
        for plot in self.plot.plots:
            plot.show_series(colors, bay.get_scale(stations[0]), bay.get_unit(plot.variable), stations)
        self.plot.show_events(build_event_lanes(loaded.view, get_alert_rows(bay)), colors, zone)

        legend_items: list[LegendItem] = [
            LegendEntry(f"{format_station_name(bay, station)} {layer}".strip(), color, "line")
            for (station, layer), color in curve_colors.items()
        ]
        legend_items += self._build_marker_entries(loaded.view.series)
        if len({id(bay.get_scale(station)) for station in stations}) > 1:
            legend_items.append(f"classes and limits of {stations[0]}")
        self.legend.set_items([*legend_items, f"times in {describe_zone(zone)}"])
        own_edits = [bar for bar in build_edit_bars(loaded.view) if bar.author == get_operator_name()]
        self._own_edit = own_edits[-1] if own_edits else None
        count_text = format_count(sum(series.row_count for series in loaded.view.series), "value")
        self._summary = f"peaks of {count_text}" if any(series.bin_s for series in loaded.view.series) else count_text
        return True

    def build_export_table(self) -> Table:
        assert self.history.loaded and self.state.live_bay
        if self.history.is_updating:
            raise SomstreamError("Nothing was exported: the last edit is still being applied. Try again in a moment.")
        return build_series_table(self.history.loaded.view.series, self.state.live_bay, self.state.zone)

    # Actions

    def select_next_variable(self) -> None:
        """Replace the first variable by the next one that is not plotted."""
        query = self.state.build_series_query()
        if query and self.state.live_bay:
            variables = get_sorted_variables(self.state.live_bay)
            index = variables.index(query.variables[0])
            candidates = [name for name in variables[index:] + variables[:index] if name not in query.variables]
            self.history.variables = (candidates or query.variables)[:1] + query.variables[1:]

    def start_edit(self) -> None:
        """Select the middle third of the period, for the user to adjust."""
        if query := self.state.build_series_query():
            third_s = (query.end - query.start) / 3
            self._select_range(query.variables[0], (query.start + third_s, query.end - third_s))

    def undo_own_edit(self) -> None:
        if self._own_edit:
            self._undo_edit(self._own_edit)
            return
        station = self.history.last_edited_station
        is_elsewhere = station and station not in self.state.get_plotted_stations()
        hint = f"Your last edit was at {station}: select it first." if is_elsewhere else "Click an edit to undo it."
        self.state.show_notification(f"This plot has no edit of yours. {hint}", is_error=True)

    def _undo_edit(self, bar: EventBar) -> None:
        self.data_source.send_command(Command(action="undo", edit_id=bar.edit_id))

    def _select_range(self, variable: str, period: Period) -> None:
        query = self.state.build_series_query()
        if query is None:
            return
        # The plot must stand still under the selection.
        self.state.set_period((query.start, query.end))
        # The form shows minutes, and the edit covers exactly what it shows.
        start_s, end_s = (round(time_s / SECONDS_PER_MINUTE) * SECONDS_PER_MINUTE for time_s in period)
        edit = self.history.pending_edit or PendingEdit(query.stations[0], variable, period)
        self.history.pending_edit = PendingEdit(edit.station, edit.variable and variable, (start_s, end_s))

    def _on_click(self, time_s: float, y: float, extend_selection: bool) -> None:
        bar = self.plot.find_bar(time_s, y)
        if bar and bar.edit_id is not None:
            self.edit_menu.clear()
            self.edit_menu.addAction(
                f"Undo edit {bar.edit_id}: {escape_menu_text(bar.text)}", partial(self._undo_edit, bar)
            )
            self.edit_menu.popup(QCursor.pos())

    def _populate_variable_menu(self) -> None:
        self.variable_menu.clear()
        query = self.state.build_series_query()
        if query is None or self.state.live_bay is None:
            return
        for variable in get_sorted_variables(self.state.live_bay)[:_MAX_MENU_VARIABLES]:
            is_plotted = variable in query.variables
            variables = [name for name in query.variables if name != variable] + ([] if is_plotted else [variable])
            action = self.variable_menu.addAction(escape_menu_text(variable), partial(self._set_variables, variables))
            action.setCheckable(True)
            action.setChecked(is_plotted)
            action.setEnabled(1 <= len(variables) <= MAX_QUERY_VARIABLES or is_plotted)

    def _set_variables(self, variables: list[str]) -> None:
        self.history.variables = variables or self.history.variables

    # Display

    def _update_title_bar(self, query: SeriesQuery, bay: BayView) -> None:
        loaded = self.history.loaded
        is_loading = loaded and (loaded.query.stations, loaded.query.variables) != (query.stations, query.variables)
        is_loading = is_loading or (loaded and self.history.fixed_period and loaded.query != query)
        prefix = "" if self.state.get_selected_stations() else "worst station · "
        subtitle = "loading…" if is_loading else prefix + self._summary
        self.subtitle_label.setText("applying the edit…" if self.history.is_updating else subtitle)
        variables_text = ", ".join(query.variables) if len(query.variables) < 3 else f"{len(query.variables)} variables"
        self.variable_button.setText(f"{escape_menu_text(variables_text)} ▾")
        is_following = self.history.fixed_period is None and self.state.is_live
        period_text = (
            self.history.get_preset(bay) if is_following else format_period(query.start, query.end, self.state.zone)
        )
        self.period_button.setText(f"{period_text} ▾")
        self.undo_button.setVisible(self._own_edit is not None)
        if self._own_edit:
            self.undo_button.setText(f"Undo edit {self._own_edit.edit_id}")

    def _update_time_markers(self) -> None:
        markers = {}
        alert = self.history.focused_alert
        bars = (bar for lane in self.plot.lanes for bar in lane.bars)
        # An alert that an edit has retracted has no bar. Nor has an alert on the whole bay.
        if alert and (not alert.station or any(bar.start_s == alert.start_time_s for bar in bars)):
            markers[alert.start_time_s] = f"{alert.short_label} fired"
        if self.state.history_time_s is not None:
            markers[self.state.history_time_s] = format_local_time(self.state.history_time_s, self.state.zone)
        if markers != self.plot.time_markers:
            self.plot.time_markers = markers
            self.plot.request_repaint()

    @staticmethod
    def _get_curve_keys(loaded: LoadedHistory) -> list[tuple[str, str]]:
        """Return each station and layer in the order of selection, including stations without readings."""
        return [
            (station, layer)
            for station in loaded.query.stations
            for layer in [series.layer for series in loaded.view.series if series.station == station] or [""]
        ]

    def _build_marker_entries(self, all_series: list[SeriesView]) -> list[LegendEntry]:
        flags = {flag for series in all_series for flag in np.unique(series.table["flag"]).tolist()}
        entries = []
        if FLAG_SUSPECT in flags:
            entries.append(LegendEntry(FLAG_NAMES[FLAG_SUSPECT], self.theme.muted, "ring"))
        if FLAG_FAILED in flags:
            entries.append(LegendEntry(FLAG_NAMES[FLAG_FAILED], self.theme.danger, "cross"))
        if any(np.isfinite(series.table["estimate"]).any() for series in all_series):
            entries.append(LegendEntry("estimate, 90% interval", self.theme.muted, "band"))
        return entries
