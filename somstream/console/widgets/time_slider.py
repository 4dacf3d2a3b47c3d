"""A slider over the stored history, with buttons that step and play. Its right end selects the live state."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QSlider, QStyle, QWidget

from somstream.console.model.local_time import format_local_time
from somstream.console.model.state import ConsoleState
from somstream.console.widgets.controls import create_button, create_label, create_row_layout
from somstream.console.widgets.style import SLIDER_HANDLE_WIDTH, ScaledTheme

STEP_COUNT = 10_000


class _JumpSlider(QSlider):
    """A press on the track moves the handle there and starts a drag. Qt would move it by one page."""

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            position = round(event.position().x()) - SLIDER_HANDLE_WIDTH // 2
            self.setValue(QStyle.sliderValueFromPosition(0, STEP_COUNT, position, self.width() - SLIDER_HANDLE_WIDTH))
        super().mousePressEvent(event)


class TimeSlider(QWidget):
    def __init__(self, state: ConsoleState, scaled_theme: ScaledTheme) -> None:
        super().__init__()
        self._state = state
        self._start_date_label = create_label("subtitle")
        self.slider = _JumpSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(0, STEP_COUNT)
        self.slider.setValue(STEP_COUNT)
        self.slider.setToolTip("Look back over stored history")
        self.slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.slider.valueChanged.connect(self._on_value_changed)
        self.play_button = create_button("▶", "Play the period of the History panel (Space)", state.toggle_playback)
        self.live_button = create_button("Now", "Back to the present (End)", lambda: state.set_history_time(None))
        previous_button = create_button("‹", "The previous reading (←)", partial(state.step_history_time, -1))
        next_button = create_button("›", "The next reading (→)", partial(state.step_history_time, 1))
        buttons = (previous_button, self.play_button, next_button)
        for button in buttons:
            button.setObjectName("compact")
            button.setFixedWidth(scaled_theme.to_px(22))
        layout = create_row_layout(self, self._start_date_label, self.slider, *buttons, self.live_button)
        layout.setSpacing(scaled_theme.to_px(4))

    def update_from_state(self) -> None:
        time_range_s = self._state.stored_time_range_s
        history_time_s = self._state.history_time_s
        self.live_button.setEnabled(history_time_s is not None)
        self.play_button.setText("▮▮" if self._state.history.is_playing else "▶")
        if time_range_s is None:
            self.slider.setEnabled(False)
            self._start_date_label.setText("")
            return
        start_s, end_s = time_range_s
        self.slider.setEnabled(end_s > start_s)
        self._start_date_label.setText(format_local_time(start_s, self._state.zone)[: len("YYYY-MM-DD")])
        if not self.slider.isSliderDown():
            fraction = 1 if history_time_s is None else (history_time_s - start_s) / max(end_s - start_s, 1)
            self.slider.blockSignals(True)
            self.slider.setValue(round(min(max(fraction, 0), 1) * STEP_COUNT))
            self.slider.blockSignals(False)

    def _on_value_changed(self, step: int) -> None:
        if self._state.stored_time_range_s is None:
            return
        start_s, end_s = self._state.stored_time_range_s
        self._state.set_history_time(None if step == STEP_COUNT else start_s + (end_s - start_s) * step / STEP_COUNT)
