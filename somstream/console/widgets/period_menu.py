"""The menu that selects the plotted period: two typed dates, or a span that follows the newest reading."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFormLayout, QLineEdit, QMenu, QWidget, QWidgetAction

from somstream.console.model.history import SPAN_PRESETS_S
from somstream.console.model.local_time import describe_zone, format_local_time
from somstream.console.model.state import ConsoleState
from somstream.console.widgets.controls import create_button, create_label
from somstream.core.errors import ConfigError
from somstream.core.periods import parse_period
from somstream.core.time_units import MICROSECONDS_PER_SECOND


class PeriodMenu(QMenu):
    def __init__(self, state: ConsoleState, parent: QWidget) -> None:
        super().__init__(parent)
        self._state = state
        self.start_field = QLineEdit(placeholderText="2026-09-01", maxLength=40)
        self.end_field = QLineEdit(placeholderText="2026-09-07 18:00", maxLength=40)
        self.zone_label = create_label("subtitle")
        apply_button = create_button("Show this period", "A date includes its whole day", self._apply_fields)
        apply_button.setObjectName("primary")
        form = _Form()
        layout = QFormLayout(form)
        layout.addRow(create_label("subtitle", "From"), self.start_field)
        layout.addRow(create_label("subtitle", "To"), self.end_field)
        for widget in (self.zone_label, apply_button):
            layout.addRow(widget)
        self._form_action = QWidgetAction(self)
        self._form_action.setDefaultWidget(form)
        self.addAction(self._form_action)
        self.addSeparator()
        for preset in SPAN_PRESETS_S:
            self.addAction(preset, partial(self._select_preset, preset))
        self.start_field.returnPressed.connect(self._focus_end_field)
        self.end_field.returnPressed.connect(self._apply_fields)
        self.aboutToShow.connect(self._fill_fields)

    def _fill_fields(self) -> None:
        zone = self._state.zone
        if query := self._state.build_series_query():
            self.start_field.setText(format_local_time(query.start, zone))
            self.end_field.setText(format_local_time(query.end, zone))
            self.zone_label.setText(f"Times are in {describe_zone(zone)}")
        self.setActiveAction(self._form_action)
        self.start_field.setFocus()
        self.start_field.selectAll()

    def _focus_end_field(self) -> None:
        self.end_field.setFocus()
        self.end_field.selectAll()

    def _apply_fields(self) -> None:
        try:
            start, end = parse_period(self.start_field.text(), self.end_field.text(), zone=self._state.zone)
        except ConfigError as error:
            self._state.show_notification(str(error), is_error=True)
            return
        assert start is not None and end is not None
        start_s, end_s = (round(int(time.astype(int)) / MICROSECONDS_PER_SECOND) for time in (start, end))
        self._state.set_period((start_s, end_s))
        self.close()

    def _select_preset(self, preset: str) -> None:
        self._state.history.preset = preset
        self._state.set_period(None)


class _Form(QWidget):
    """Keeps Enter and Tab among its fields. The menu would otherwise close, or move to its next action."""

    def keyPressEvent(self, event: QKeyEvent) -> None:
        event.setAccepted(event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter))

    def focusNextPrevChild(self, is_forward: bool) -> bool:
        field = next(field for field in self.findChildren(QLineEdit) if not field.hasFocus())
        field.setFocus(Qt.FocusReason.TabFocusReason)
        return True
