"""The incidents with their firing alerts, and the actions on the selected alerts."""

from functools import partial
from typing import Any, Literal

import numpy as np
from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtWidgets import QApplication, QLineEdit, QMenu, QSizePolicy, QVBoxLayout, QWidget

from somstream.console.model import triage
from somstream.console.model.data_source import DataSource
from somstream.console.model.formatting import format_count
from somstream.console.model.triage import CRITICAL, SONDE_RULES, WARNING, AlertRow, IncidentGroup
from somstream.console.widgets.controls import (
    LayerSelector,
    create_button,
    create_label,
    create_row_layout,
    create_search_field,
)
from somstream.console.widgets.incident_list import TOGGLE_WIDTH, IncidentList, ListRow, describe_alert
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import ScaledTheme
from somstream.core.commands import Command
from somstream.core.service_config import SEVERITIES
from somstream.core.table import Table, select_rows
from somstream.core.view_schemas import BayView

# An incident with more alerts than this is collapsed at first, unless it is the last one.
MAX_EXPANDED_ALERTS = 10
_MAX_COMMENT_LENGTH = 256
_SILENCE_DURATIONS_H = {"For 1 hour": 1, "For 24 hours": 24, "For 7 days": 168, "Lift the silence": 0}
_FILTERS = {
    "All": lambda alert: True,
    "Open": lambda alert: alert.is_open,
    "Critical": lambda alert: alert.level >= CRITICAL,
    "Warning or worse": lambda alert: alert.level >= WARNING,
}


class IncidentsPanel(Panel):
    """`alerts` are those that pass the filters, and actions apply only to the selected ones among them."""

    layout_key = "AlertsPanel"
    title = "Incidents"
    placeholder_text = "Incidents appear here, with their alerts."
    watched_revisions = ("bay", "selection", "history", "option")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.alerts: list[AlertRow] = []
        self.selected_alerts: list[AlertRow] = []
        self._is_expanded_by_key: dict[object, bool] = {}
        self._anchor_alert: AlertRow | None = None

        self.list_view = IncidentList(scaled_theme)
        self.list_view.pressed.connect(self._on_row_pressed)
        self.set_content_widget(self.list_view)
        self.search_field = create_search_field(self.state, self.layout_key, "Search")
        self.search_field.setMaximumWidth(scaled_theme.to_px(96))
        self.add_title_widget(self.search_field)
        self.selector: LayerSelector = self.add_selector("Which alerts are listed")
        self._action_bar = self._create_action_bar()
        self.body_layout.addWidget(self._action_bar)

    def _create_action_bar(self) -> QWidget:
        self.detail_label = create_label("subtitle")
        self.detail_label.setWordWrap(True)
        self.comment_field = QLineEdit(placeholderText="Comment", maxLength=_MAX_COMMENT_LENGTH)
        self.comment_field.setObjectName("search")
        self.comment_field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.comment_field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.comment_field.returnPressed.connect(self.acknowledge_alerts)
        self.acknowledge_button = create_button("", "Acknowledge the selected alerts (A)", self.acknowledge_alerts)
        self.acknowledge_button.setObjectName("primary")
        self.silence_button = create_button("Silence ▾", "Mute notifications of the selected alerts (S for 24 hours)")
        silence_menu = QMenu(self)
        for text, hours in _SILENCE_DURATIONS_H.items():
            silence_menu.addAction(text, partial(self.send_commands, "silence", hours=hours))
        self.silence_button.setMenu(silence_menu)
        self.trust_button = create_button("Trust the sonde where it is", "Use its values again", self._trust_sondes)
        button_row = QWidget()
        create_row_layout(button_row, self.comment_field, self.acknowledge_button, self.silence_button).setStretch(0, 1)
        action_bar = QWidget()
        layout = QVBoxLayout(action_bar)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(self.scaled_theme.to_px(4))
        for widget in (self.detail_label, self.trust_button, button_row):
            layout.addWidget(widget)
        action_bar.hide()
        return action_bar

    def refresh_content(self) -> bool:
        state = self.state
        bay = state.bay
        all_alerts = triage.get_alert_rows(bay) if bay else []
        is_listed = _FILTERS[self.selector.update_options(list(_FILTERS))]
        self.alerts = [alert for alert in all_alerts if bay and is_listed(alert) and self._matches_search(bay, alert)]
        self.selected_alerts = self._get_selected_alerts()
        if bay:
            self.list_view.show_rows(self._build_rows(), self.selected_alerts, bay, is_live=state.is_live)
        hidden_count = len(all_alerts) - len(self.alerts)
        notes = [f"{format_count(hidden_count, 'alert')} hidden by the filter" if hidden_count else ""]
        if not state.is_live and state.live_bay:
            notes.append(f"Looking back. Firing now: {format_count(len(state.live_bay.alerts['rule']), 'alert')}")
        self.legend.set_items([note for note in notes if note])
        self.subtitle_label.setText("" if state.is_live else "as they were")
        if bay and not all_alerts:
            notes[0] = "No alert is firing." if state.is_live else "No alert was firing at this time."
        self.placeholder_text = "\n".join(filter(None, notes)) or IncidentsPanel.placeholder_text
        self._update_action_bar()
        return bool(self.alerts)

    def build_export_table(self) -> Table:
        assert self.state.bay
        table = self.state.bay.alerts
        keys = {alert.key for alert in self.alerts}
        row_keys = zip(*(table[name].tolist() for name in ("alert_id", "station", "rule")), strict=True)
        table = table | {name: table[name].astype(np.int8) for name in ("acknowledged", "silenced")}
        return select_rows(table, np.array([key in keys for key in row_keys], bool))

    # Actions

    def acknowledge_alerts(self) -> None:
        self.send_commands("ack", comment=self.comment_field.text().strip())
        self.comment_field.clear()
        self.window().setFocus()

    def send_commands(self, action: Literal["ack", "silence"], **command_fields: Any) -> None:
        """Send one command for each distinct station and rule among the selected alerts."""
        selected_alerts = self._get_selected_alerts() if self.state.is_live else []
        if not selected_alerts:
            self.state.show_notification("Select an alert that is firing now.", is_error=True)
        for station, rule in dict.fromkeys((alert.station, alert.rule) for alert in selected_alerts):
            self.data_source.send_command(Command(action=action, station=station, rule=rule, **command_fields))

    def select_all_alerts(self) -> None:
        self._select_alerts(self.alerts)

    def _trust_sondes(self) -> None:
        for station in dict.fromkeys(alert.station for alert in self.selected_alerts if alert.rule in SONDE_RULES):
            self.data_source.send_command(Command(action="trust", station=station))

    # Selection

    def _get_selected_alerts(self) -> list[AlertRow]:
        if self.state.selected_alert_keys:
            return [alert for alert in self.alerts if alert.key in self.state.selected_alert_keys]
        selected_stations = self.state.get_selected_stations()
        return [alert for alert in self.alerts if alert.station in selected_stations]

    def _select_alerts(self, alerts: list[AlertRow]) -> None:
        if not alerts:
            self.state.set_selection()
        self.state.selected_alert_keys = {alert.key for alert in alerts}
        self.state.increment_revision("selection")

    def _on_row_pressed(self, index: QModelIndex) -> None:
        rows = self.list_view.rows
        row = rows[index.row()]
        alerts = row.alerts if isinstance(row, IncidentGroup) else [row]
        modifiers = QApplication.keyboardModifiers()
        if isinstance(row, IncidentGroup) and self.list_view.pressed_x < self.scaled_theme.to_px(TOGGLE_WIDTH):
            self._is_expanded_by_key[row.key] = not any(next_row is row.alerts[0] for next_row in rows)
            self.state.increment_revision("option")
        elif modifiers & Qt.KeyboardModifier.ControlModifier:
            keys = {alert.key for alert in self.selected_alerts} ^ {alert.key for alert in alerts}
            self._select_alerts([alert for alert in self.alerts if alert.key in keys])
        elif modifiers & Qt.KeyboardModifier.ShiftModifier and self._anchor_alert:
            anchor_key = self._anchor_alert.key
            anchor_index = next((index for index, other in enumerate(rows) if other.key == anchor_key), index.row())
            first_index, last_index = sorted((anchor_index, index.row()))
            self._select_alerts([other for other in rows[first_index : last_index + 1] if isinstance(other, AlertRow)])
        else:
            self.state.select_alert(alerts[0])
            self._select_alerts(alerts)
            self._anchor_alert = alerts[0]

    # Display

    def _matches_search(self, bay: BayView, alert: AlertRow) -> bool:
        search_text = self.state.search_texts.get(self.layout_key, "")
        return not search_text or triage.matches_search(
            search_text,
            triage.format_station_name(bay, alert.station),
            *(alert.rule, alert.label, alert.family, alert.group, SEVERITIES[alert.level]),
        )

    def _build_rows(self) -> list[ListRow]:
        incidents = triage.group_by_incident(self.alerts)
        rows: list[ListRow] = []
        for incident in incidents:
            rows.append(incident)
            is_expanded_at_first = len(incident.alerts) <= MAX_EXPANDED_ALERTS or incident is incidents[-1]
            if self._is_expanded_by_key.get(incident.key, is_expanded_at_first):
                rows += incident.alerts
        return rows

    def _update_action_bar(self) -> None:
        alerts = self.selected_alerts
        self._action_bar.setVisible(bool(alerts) and self.state.is_live)
        self.detail_label.setText(describe_alert(alerts[0]) if len(alerts) == 1 else "")
        self.detail_label.setVisible(len(alerts) == 1)
        self.acknowledge_button.setText("Acknowledge" + (f" {len(alerts):,}" if len(alerts) > 1 else ""))
        self.trust_button.setVisible(any(alert.rule in SONDE_RULES for alert in alerts))
