"""A list of incidents, each followed by its alerts unless it is collapsed."""

import math
from typing import Any

from PySide6.QtCore import QAbstractListModel, QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate

from somstream.console.model.formatting import (
    format_age,
    format_count,
    format_number,
    format_tooltip,
    format_units_in_text,
)
from somstream.console.model.triage import AlertRow, IncidentGroup, format_station_name
from somstream.console.widgets.severity import draw_severity_symbol, get_severity_color
from somstream.console.widgets.style import ALIGN_CENTER, NO_PEN, ScaledTheme, create_color
from somstream.console.widgets.text_layout import LEFT, RIGHT, draw_text
from somstream.core.service_config import SEVERITIES
from somstream.core.view_schemas import BayView

# A click this near the left edge of an incident collapses or expands it.
TOGGLE_WIDTH = 22
_INCIDENT_HEIGHT = 44
_ALERT_HEIGHT = 22
_MAX_LISTED_STATIONS = 30
_MAX_REASON_LENGTH = 300

ListRow = IncidentGroup | AlertRow


class _RowModel(QAbstractListModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[ListRow] = []

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def data(self, index: Any, role: int = 0) -> str | None:
        row = self.rows[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole and isinstance(row, AlertRow):
            return format_tooltip(describe_alert(row))
        return None


def describe_alert(alert: AlertRow) -> str:
    """Return the reason of `alert`, and who has acknowledged it."""
    text = format_units_in_text(alert.reason[:_MAX_REASON_LENGTH])
    if alert.is_acknowledged:
        text += "\nAcknowledged" + (f" by {alert.acknowledged_by}" if alert.acknowledged_by else "")
        text += f": {alert.comment[:_MAX_REASON_LENGTH]}" if alert.comment else ""
    return text


class IncidentList(QListView):
    def __init__(self, scaled_theme: ScaledTheme) -> None:
        super().__init__()
        self.pressed_x = 0.0
        self._model = _RowModel()
        self._delegate = _RowDelegate(self, scaled_theme)
        self.setModel(self._model)
        self.setItemDelegate(self._delegate)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSelectionMode(QListView.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setMouseTracking(True)

    @property
    def rows(self) -> list[ListRow]:
        return self._model.rows

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.pressed_x = event.position().x()
        super().mousePressEvent(event)

    def show_rows(self, rows: list[ListRow], selected_alerts: list[AlertRow], bay: BayView, *, is_live: bool) -> None:
        self._delegate.is_live = is_live
        has_same_layout = list(map(type, rows)) == list(map(type, self.rows))
        self._delegate.bay = bay
        self._delegate.selected_keys = {alert.key for alert in selected_alerts}
        self._model.rows = rows
        if not has_same_layout:
            self.doItemsLayout()
        self.viewport().update()


class _RowDelegate(QStyledItemDelegate):
    bay: BayView
    is_live: bool

    def __init__(self, view: IncidentList, scaled_theme: ScaledTheme) -> None:
        super().__init__(view)
        self.selected_keys: set[tuple[int, str, str]] = set()
        self._view = view
        self._scaled_theme = scaled_theme
        self._theme = scaled_theme.theme

    def sizeHint(self, option: Any, index: Any) -> QSize:
        is_incident = isinstance(self._view.rows[index.row()], IncidentGroup)
        return QSize(100, self._scaled_theme.to_px(_INCIDENT_HEIGHT if is_incident else _ALERT_HEIGHT))

    def paint(self, painter: QPainter, option: Any, index: Any) -> None:
        rows = self._view.rows
        row = rows[index.row()]
        is_hovered = bool(option.state & QStyle.StateFlag.State_MouseOver)
        rect = QRectF(option.rect).adjusted(0, 0, -3, 0)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if isinstance(row, IncidentGroup):
            is_expanded = index.row() + 1 < len(rows) and isinstance(rows[index.row() + 1], AlertRow)
            self._draw_background(painter, rect.adjusted(0, 3, 0, -1), row.alerts, opacity=1 if is_hovered else 0.7)
            self._draw_incident(painter, rect.adjusted(0, 3, 0, -1), row, is_expanded=is_expanded)
        else:
            self._draw_background(painter, rect, [row], opacity=0.7 if is_hovered else 0)
            self._draw_alert(painter, rect, row)

    def _draw_background(self, painter: QPainter, rect: QRectF, alerts: list[AlertRow], *, opacity: float) -> None:
        is_selected = all(alert.key in self.selected_keys for alert in alerts)
        if not (is_selected or opacity):
            return
        painter.setPen(NO_PEN)
        painter.setBrush(
            create_color(self._theme.accent, 0.24) if is_selected else create_color(self._theme.raised, opacity)
        )
        painter.drawRoundedRect(rect, 5, 5)

    def _draw_text(
        self,
        painter: QPainter,
        rect: QRectF,
        text: str,
        color: str,
        size: float,
        *,
        bold: bool = False,
        at_right: bool = False,
    ) -> None:
        """Draw `text` at one end of `rect`, and shrink `rect` to the remaining space."""
        font = self._scaled_theme.get_font(size, bold=bold)
        width = draw_text(painter, rect, text, font, color, RIGHT if at_right else LEFT) + self._scaled_theme.to_px(6)
        rect.adjust(0 if at_right else width, 0, -width if at_right else 0, 0)

    def _draw_incident(self, painter: QPainter, rect: QRectF, incident: IncidentGroup, *, is_expanded: bool) -> None:
        to_px = self._scaled_theme.to_px
        theme = self._theme
        level = incident.alerts[0].level
        open_count = sum(alert.is_open for alert in incident.alerts)
        color = get_severity_color(level, theme)
        painter.setPen(NO_PEN)
        painter.setBrush(QColor(color if open_count else theme.outline))
        painter.drawRoundedRect(QRectF(rect.left(), rect.top(), 3, rect.height()), 1.5, 1.5)
        painter.setFont(self._scaled_theme.get_font(12))
        painter.setPen(QColor(theme.muted))
        painter.drawText(
            QRectF(rect.left() + 2, rect.top(), to_px(TOGGLE_WIDTH), rect.height()),
            ALIGN_CENTER,
            "▾" if is_expanded else "▸",
        )

        line = QRectF(rect.left() + to_px(TOGGLE_WIDTH + 2), rect.top() + to_px(2), 0, to_px(20))
        line.setRight(rect.right() - to_px(7))
        second_line = line.translated(0, to_px(17))
        self._draw_text(painter, line, SEVERITIES[level].upper(), color, 9.5, bold=True, at_right=True)
        draw_severity_symbol(painter, level, QPointF(line.right() - to_px(4), line.center().y()), to_px(4.5), color)
        line.adjust(0, 0, -to_px(14), 0)
        self._draw_text(painter, line, incident.title, theme.text, 12, bold=True)
        if incident.alerts[0].incident_id > 0:
            self._draw_text(painter, line, f"#{incident.alerts[0].incident_id}", theme.muted, 10)

        start_time_s = min(alert.start_time_s for alert in incident.alerts)
        status = f"{open_count:,} open" if open_count else "none open"
        if not self.is_live:
            # Acknowledgements are not stored by time.
            status = format_count(len(incident.alerts), "alert")
        self._draw_text(
            painter, second_line, f"{status} · {self._format_age(start_time_s)}", theme.muted, 10, at_right=True
        )
        stations = incident.stations
        summary = format_count(len(stations), "station") if stations else "Whole bay"
        if stations and not is_expanded:
            summary += f": {', '.join(stations[:_MAX_LISTED_STATIONS])}"
        self._draw_text(painter, second_line, summary, theme.muted, 10)

    def _draw_alert(self, painter: QPainter, rect: QRectF, alert: AlertRow) -> None:
        to_px = self._scaled_theme.to_px
        theme = self._theme
        color = get_severity_color(alert.level, theme) if alert.is_open else theme.outline
        draw_severity_symbol(painter, alert.level, QPointF(rect.left() + to_px(13), rect.center().y()), to_px(4), color)
        line = rect.adjusted(to_px(TOGGLE_WIDTH + 2), 0, -to_px(7), 0)
        status = (
            "silenced"
            if alert.is_silenced
            else "acked"
            if alert.is_acknowledged
            else self._format_age(alert.start_time_s)
        )
        status_right = line.right()
        self._draw_text(painter, line, status, theme.muted, 10, at_right=True)
        line.setRight(min(line.right(), status_right - to_px(52)))
        text_color = theme.text if alert.is_open else theme.muted
        if alert.variable in self.bay.variables and math.isfinite(alert.current_value):
            value_text = format_number(alert.current_value, self.bay.get_unit(alert.variable))
            self._draw_text(painter, line, value_text, text_color, 10.5, at_right=True)
        station = alert.station or "Whole bay"
        self._draw_text(painter, line, station, text_color, 11, bold=True)
        details = [alert.short_label, format_station_name(self.bay, alert.station).removeprefix(station).strip()]
        self._draw_text(painter, line, " · ".join(filter(None, details)), theme.muted, 10)

    def _format_age(self, start_time_s: float) -> str:
        age_s = (self.bay.time or 0) - start_time_s
        return format_age(age_s) if age_s >= 1 else "new"
