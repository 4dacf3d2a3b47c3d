"""The form that flags the selected range of one station's readings, with a reason."""

import math
from datetime import UTC

from PySide6.QtWidgets import QComboBox, QLineEdit, QVBoxLayout, QWidget

from somstream.console.model.data_source import DataSource
from somstream.console.model.local_time import convert_to_local, format_local_time
from somstream.console.widgets.controls import ElidedLabel, create_button, create_label, create_row_layout
from somstream.core.commands import Command
from somstream.core.history_schemas import SeriesQuery

_ALL_VARIABLES = "all variables"
_FLAGS = ("fail", "suspect", "good")
_MAX_REASON_LENGTH = 256


class FlagForm(QWidget):
    """Visible while `HistoryState.pending_edit` is set."""

    def __init__(self, data_source: DataSource) -> None:
        super().__init__()
        self._data_source = data_source
        self._history = data_source.state.history
        self.station_box = QComboBox()
        self.variable_box = QComboBox()
        self.flag_box = QComboBox()
        self.period_label = ElidedLabel()
        self.reason_field = QLineEdit(placeholderText="Reason, such as: fouled sensor", maxLength=_MAX_REASON_LENGTH)
        self.apply_button = create_button("Apply", "Record the flag, and revise the alerts (Enter)", self._send_flag)
        self.apply_button.setObjectName("primary")
        self.apply_button.setEnabled(False)
        cancel_button = create_button("Cancel", "Change nothing (Esc)", self._close_form)

        target_row = QWidget()
        target_widgets = (create_label("subtitle", "Flag"), self.station_box, self.variable_box)
        create_row_layout(target_row, *target_widgets, create_label("subtitle", "as"), self.flag_box).addWidget(
            self.period_label, 1
        )
        reason_row = QWidget()
        create_row_layout(reason_row, self.reason_field, self.apply_button, cancel_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(target_row)
        layout.addWidget(reason_row)
        _set_options(self.flag_box, list(_FLAGS), _FLAGS[0])
        self.station_box.activated.connect(self._store_target)
        self.variable_box.activated.connect(self._store_target)
        self.reason_field.textChanged.connect(lambda text: self.apply_button.setEnabled(bool(text.strip())))
        self.reason_field.returnPressed.connect(self.apply_button.click)
        self.hide()

    def update_from_state(self, query: SeriesQuery | None) -> None:
        edit = self._history.pending_edit
        if edit and (query is None or edit.station not in query.stations):
            # The range was selected on the readings of a station that is no longer plotted.
            self._history.pending_edit = None
        if self._history.pending_edit is None or edit is None or query is None:
            if not self.isHidden():
                self.hide()
                self.reason_field.clear()
                self.window().setFocus()
            return
        variables = list(dict.fromkeys([*query.variables, edit.variable, ""]))
        _set_options(self.station_box, query.stations, edit.station)
        _set_options(self.variable_box, variables, edit.variable)
        zone = self._data_source.state.zone
        start_s, end_s = edit.period
        self.period_label.setText(
            f"{format_local_time(start_s, zone)} to {format_local_time(end_s, zone, with_zone=True)}"
        )
        if self.isHidden():
            self.show()
            self.reason_field.setFocus()

    def _store_target(self) -> None:
        if edit := self._history.pending_edit:
            target = {"station": self.station_box.currentData(), "variable": self.variable_box.currentData()}
            self._history.pending_edit = edit._replace(**target)
            self.reason_field.setFocus()

    def _send_flag(self) -> None:
        if edit := self._history.pending_edit:
            start_s, end_s = edit.period
            command = Command(
                action="flag",
                station=edit.station,
                variable=edit.variable or None,
                start=convert_to_local(math.ceil(start_s), UTC),
                end=convert_to_local(math.floor(end_s), UTC),
                flag=self.flag_box.currentData(),
                reason=self.reason_field.text().strip(),
            )
            self._data_source.send_command(command)
            self._history.last_edited_station = edit.station
            self._close_form()

    def _close_form(self) -> None:
        self._history.pending_edit = None


def _set_options(box: QComboBox, options: list[str], current_option: str) -> None:
    """Set the items' data to `options`, in which "" stands for all variables."""
    if [box.itemData(index) for index in range(box.count())] != options:
        box.clear()
        box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        for option in options:
            box.addItem(f"{option[:24] or _ALL_VARIABLES} ▾", option)
    if not box.view().isVisible():
        box.setCurrentIndex(options.index(current_option))
