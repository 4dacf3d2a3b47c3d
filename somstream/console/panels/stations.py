"""A searchable, sortable table of the stations, with their full names, worst alerts and newest values."""

from typing import Any, NamedTuple

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPointF, QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QApplication, QStyledItemDelegate, QTableView

from somstream.console.model import triage
from somstream.console.model.data_source import DataSource
from somstream.console.model.export_tables import format_column_name
from somstream.console.model.field_layers import FLAG_FAILED, describe_station
from somstream.console.model.formatting import format_age, format_number, format_tooltip, format_unit
from somstream.console.model.view_models import (
    get_numeric_column,
    get_sorted_variables,
    get_station_colors,
    get_times_s,
)
from somstream.console.widgets.canvas import EXTEND_SELECTION_MODIFIERS
from somstream.console.widgets.controls import create_search_field
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.severity import draw_severity_symbol, get_severity_color
from somstream.console.widgets.style import ALIGN_LEFT, ALIGN_RIGHT, ScaledTheme, create_color
from somstream.console.widgets.text_layout import LEFT, RIGHT, draw_text
from somstream.core.table import Table
from somstream.core.view_schemas import BayView

_NAME_COLUMN, _STATUS_COLUMN = range(2)
_MIN_NAME_WIDTH = 110
_STATUS_WIDTH = 108
_MIN_VALUE_WIDTH = 48


class _Column(NamedTuple):
    """`sort_keys` has one item for each row of `BayView.stations`."""

    title: str
    sort_keys: np.ndarray


class StationsPanel(Panel):
    layout_key = "StationsPanel"
    title = "Stations"
    placeholder_text = "Stations appear here once they report."
    watched_revisions = ("bay", "selection", "history", "option")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.model = _StationModel(self)
        self.search_field = create_search_field(self.state, self.layout_key, "Search ( / )")
        self.search_field.setMaximumWidth(scaled_theme.to_px(150))
        self.add_title_widget(self.search_field)
        view = QTableView()
        self.table_view = view
        view.setModel(self.model)
        view.setItemDelegate(_CellDelegate(self))
        view.setShowGrid(False)
        view.setWordWrap(False)
        view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        view.setSelectionMode(QTableView.SelectionMode.NoSelection)
        view.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        view.verticalHeader().hide()
        view.verticalHeader().setDefaultSectionSize(scaled_theme.to_px(22))
        view.horizontalHeader().sectionClicked.connect(self._sort_by_column)
        view.pressed.connect(self._on_cell_pressed)
        self.set_content_widget(view)

    def get_refresh_key(self) -> object:
        return super().get_refresh_key(), self.width()

    def refresh_content(self) -> bool:
        bay = self.state.bay
        if bay is None or not bay.station_rows:
            self.placeholder_text = StationsPanel.placeholder_text
            return False
        search_text = self.state.search_texts.get(self.layout_key, "")
        self.model.show_stations(bay, search_text, self.state.station_sort_order)
        shown_count = len(self.model.stations)
        self.subtitle_label.setText(
            f"{shown_count:,} of {len(bay.station_rows):,}" if search_text else f"{shown_count:,}"
        )
        self.placeholder_text = "No station matches the search."
        self._resize_columns()
        return shown_count > 0

    def build_export_table(self) -> Table:
        bay = self.model.bay
        rows = [bay.station_rows[station] for station in self.model.stations]
        table = {name: bay.stations[name][rows] for name in ("station", "name", "group", "time", "lat", "lon", "state")}
        table["alert"] = np.array([self.model.get_alert_label(station) for station in self.model.stations], object)
        for variable, unit in zip(bay.variables, bay.units, strict=True):
            table[format_column_name(variable, unit)] = get_numeric_column(bay.stations, variable)[rows]
            table[f"{variable}_flag"] = get_numeric_column(bay.stations, f"{variable}_flag")[rows]
        return table

    def focus_search_field(self) -> None:
        self.show()
        self.raise_()
        self.search_field.setFocus()
        self.search_field.selectAll()

    def _resize_columns(self) -> None:
        """Give the names the space that the status and the first value columns leave. A heading is never cut."""
        to_px = self.scaled_theme.to_px
        header = self.table_view.horizontalHeader()
        name_width = self.width() - to_px(24 + _STATUS_WIDTH) - 8
        has_room = True
        for column in range(_STATUS_COLUMN + 1, self.model.columnCount()):
            width = max(header.sectionSizeHint(column), to_px(_MIN_VALUE_WIDTH))
            header.resizeSection(column, width)
            has_room = has_room and name_width - width >= to_px(_MIN_NAME_WIDTH)
            name_width -= width if has_room else 0
        header.resizeSection(_NAME_COLUMN, name_width)
        header.resizeSection(_STATUS_COLUMN, to_px(_STATUS_WIDTH))

    def _sort_by_column(self, column: int) -> None:
        self.state.station_sort_order = (column, self.state.station_sort_order == (column, False))
        self.state.increment_revision("option")

    def _on_cell_pressed(self, index: QModelIndex) -> None:
        extend_selection = bool(QApplication.keyboardModifiers() & EXTEND_SELECTION_MODIFIERS)
        self.state.select_station(self.model.stations[index.row()], extend_selection=extend_selection)


class _StationModel(QAbstractTableModel):
    bay: BayView

    def __init__(self, panel: StationsPanel) -> None:
        super().__init__(panel)
        self.stations: list[str] = []
        self._state = panel.state
        self._scaled_theme = panel.scaled_theme
        self._columns: list[_Column] = []
        self._sort_order = (0, False)

    def show_stations(self, bay: BayView, search_text: str, sort_order: tuple[int, bool]) -> None:
        previous_layout = self._get_layout_key()
        self.bay = bay
        self._sort_order = sort_order
        self._colors = get_station_colors(bay, self._scaled_theme.theme.outline)
        # The variables of the scale and of the limits come first.
        limited_variables = [limit.variable for limit in bay.limits] + list(bay.bounds)
        self._variables = sorted(get_sorted_variables(bay), key=lambda variable: variable not in limited_variables)
        table = bay.stations
        names = table["station"].tolist()
        ranks = {station: rank for rank, station in enumerate(triage.rank_stations(bay))}
        self._columns = [
            _Column("Station", np.array([name.casefold() for name in names], object)),
            _Column("Status", np.array([ranks[name] for name in names])),
            *(
                _Column(f"{name}\n{format_unit(bay.get_unit(name))}", get_numeric_column(table, name))
                for name in self._variables
            ),
            _Column("Age", (bay.time or 0) - get_times_s(table)),
        ]
        column, is_descending = sort_order
        sort_keys = self._columns[min(column, len(self._columns) - 1)].sort_keys
        order = np.argsort(sort_keys, kind="stable")
        if is_descending:
            # Missing values stay last.
            order = order[::-1] if sort_keys.dtype == object else np.argsort(-sort_keys, kind="stable")
        self.stations = [
            names[row] for row in order.tolist() if not search_text or self._matches_search(row, search_text)
        ]
        if self._get_layout_key() == previous_layout:
            self.dataChanged.emit(self.index(0, 0), self.index(self.rowCount() - 1, self.columnCount() - 1))
        else:
            self.layoutChanged.emit()

    def _get_layout_key(self) -> object:
        """Return a value that changes with the row count and the headings."""
        return len(self.stations), [column.title for column in self._columns], self._sort_order

    def get_alert_label(self, station: str) -> str:
        alert = triage.get_worst_alerts(self.bay).get(station)
        return alert.short_label if alert else ""

    def _matches_search(self, row: int, search_text: str) -> bool:
        texts = [self.bay.stations[name][row] for name in ("station", "name", "group", "state")]
        return triage.matches_search(search_text, *texts, self.get_alert_label(texts[0]))

    def rowCount(self, parent: Any = None) -> int:
        return len(self.stations)

    def columnCount(self, parent: Any = None) -> int:
        return len(self._columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self._columns):
            return None
        if role == Qt.ItemDataRole.DisplayRole:
            column, is_descending = self._sort_order
            title, separator, unit = self._columns[section].title.partition("\n")
            arrow = (" ▾" if is_descending else " ▴") if section == column else ""
            return title + arrow + separator + unit
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return ALIGN_LEFT if section <= _STATUS_COLUMN else ALIGN_RIGHT
        return None

    def data(self, index: Any, role: int = 0) -> Any:
        station = self.stations[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return self.format_cell(station, index.column())
        if role == Qt.ItemDataRole.ToolTipRole:
            return format_tooltip("\n".join(describe_station(self.bay, station, self._state.zone)))
        return None

    def get_status_symbol(self, station: str) -> tuple[int, str]:
        """Return the severity and the color of the station's worst alert, or else the color of its class."""
        if alert := triage.get_worst_alerts(self.bay).get(station):
            return alert.level, get_severity_color(alert.level, self._scaled_theme.theme)
        return triage.INFO, self._colors[self.bay.station_rows[station]]

    def format_cell(self, station: str, column: int) -> str:
        row = self.bay.station_rows[station]
        if column == _NAME_COLUMN:
            return triage.format_station_name(self.bay, station)
        if column == _STATUS_COLUMN:
            class_name = self.bay.stations["state"][row]
            label = self.get_alert_label(station)
            # An alert on a class keeps firing for a while after the station has left that class.
            if label != class_name and label in self.bay.get_scale(station).classes:
                return f"alert: {label}"
            return label or class_name or "unknown"
        value = self._columns[column].sort_keys[row]
        if column == len(self._columns) - 1:
            return format_age(value)
        flags = self.bay.stations.get(f"{self._variables[column - 2]}_flag")
        return "failed" if flags is not None and flags[row] == FLAG_FAILED else format_number(value)


class _CellDelegate(QStyledItemDelegate):
    """Paints a cell directly. Qt's own delegate calls the model seven times for each cell."""

    def __init__(self, panel: StationsPanel) -> None:
        super().__init__(panel)
        self._panel = panel

    def paint(self, painter: QPainter, option: Any, index: Any) -> None:
        panel = self._panel
        model = panel.model
        to_px = panel.scaled_theme.to_px
        station = model.stations[index.row()]
        column = index.column()
        rect = QRectF(option.rect)
        if station in panel.state.get_selected_stations():
            painter.fillRect(rect, create_color(panel.theme.accent, 0.24))
        rect.adjust(3, 0, -3, 0)
        if column == _STATUS_COLUMN:
            level, color = model.get_status_symbol(station)
            draw_severity_symbol(painter, level, QPointF(rect.left() + to_px(6), rect.center().y()), to_px(4.5), color)
            rect.adjust(to_px(16), 0, 0, 0)
        is_value = column > _STATUS_COLUMN
        # The values of a silent station are old.
        is_outdated = is_value and model.bay.stations["silent"][model.bay.station_rows[station]]
        color = panel.theme.outline if is_outdated else panel.theme.text
        text = model.format_cell(station, column)
        draw_text(painter, rect, text, panel.scaled_theme.get_font(11), color, RIGHT if is_value else LEFT)
