"""The row of controls above the traces: pause, window, the gain of each channel type, and marking a channel."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QHBoxLayout, QMenu, QPushButton, QWidget

from somstream.console.model.data_source import DataSource
from somstream.console.model.signal_display import MAX_GAIN_STEPS, WINDOW_DURATIONS_S, ChannelGroup, Gain
from somstream.console.widgets.controls import create_button, escape_menu_text
from somstream.core.commands import Command

MAX_GAIN_BUTTONS = 8


class SignalControls(QWidget):
    """A gain has a button while its channels are on the displayed page."""

    def __init__(self, data_source: DataSource) -> None:
        super().__init__()
        self._data_source = data_source
        self._state = data_source.state
        self._display = self._state.signal_display
        self._gains: dict[ChannelGroup, Gain] = {}
        self.gain_buttons: dict[ChannelGroup, QPushButton] = {}

        self.pause_button = create_button("", "Hold the picture; the stream goes on (P)", self.toggle_pause)
        self.window_button = create_button("", "The displayed duration ([ and ])")
        self.window_button.setMenu(QMenu(self.window_button))
        for duration_s in WINDOW_DURATIONS_S:
            set_duration = partial(self._display.set_window_duration, duration_s)
            self.window_button.menu().addAction(f"{duration_s} s", partial(self._apply_change, set_duration))
        self.mark_button = create_button("", "Leave the selected channel out, or use it again (X)", self.toggle_mark)

        self._gain_layout = QHBoxLayout()
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.pause_button)
        layout.addWidget(self.window_button)
        layout.addLayout(self._gain_layout)
        layout.addStretch()
        layout.addWidget(self.mark_button)
        # Otherwise a page with many channel types would widen the panel.
        self.setMinimumWidth(1)

    def update_buttons(self, gains: dict[ChannelGroup, Gain]) -> None:
        """Display the present settings, with a button for each of `gains`."""
        self._gains = dict(list(gains.items())[:MAX_GAIN_BUTTONS])
        if list(self._gains) != list(self.gain_buttons):
            for button in self.gain_buttons.values():
                button.hide()
                button.deleteLater()
            self.gain_buttons = {group: self._add_gain_button(gain) for group, gain in self._gains.items()}
        for group, gain in self._gains.items():
            text = f"{escape_menu_text(f'{group.channel_type} {gain.format_spacing(gain.step)}')} ▾"
            self.gain_buttons[group].setText(text.lstrip())
        self.pause_button.setText("Resume" if self._display.is_paused else "Pause")
        self.window_button.setText(f"{self._display.window_duration_s} s ▾")
        self.mark_button.setText("Restore" if self._is_selected_channel_bad() else "Mark bad")
        self.mark_button.setEnabled(self._state.selected_channel is not None)

    def toggle_pause(self) -> None:
        self._apply_change(self._display.toggle_pause)

    def shift_window_duration(self, step_count: int) -> None:
        self._apply_change(partial(self._display.shift_window_duration, step_count))

    def shift_gains(self, step_count: int) -> None:
        """Enlarge the traces of the displayed page if `step_count` is positive, or reduce them."""
        for gain in self._gains.values():
            self._apply_change(partial(gain.shift_step, -step_count))

    def toggle_mark(self) -> None:
        """Ask the stream to restore the selected channel if it is left out, or else to leave it out."""
        channel = self._state.selected_channel
        if channel is None:
            self._state.show_notification("Click a channel first.", is_error=True)
        else:
            action = "restore" if self._is_selected_channel_bad() else "mark"
            self._data_source.send_command(Command(action=action, channel=channel))

    def _is_selected_channel_bad(self) -> bool:
        signal = self._state.signal
        return signal is not None and self._state.selected_channel in signal.bad_channels

    def _apply_change(self, change: Callable[[], None]) -> None:
        change()
        self._state.increment_revision("option")

    def _add_gain_button(self, gain: Gain) -> QPushButton:
        button = create_button("", "The amplitude between adjacent rows (+ and -)")
        button.setMenu(QMenu(button))
        button.menu().aboutToShow.connect(lambda: self._fill_gain_menu(button.menu(), gain))
        self._gain_layout.addWidget(button)
        return button

    def _fill_gain_menu(self, menu: QMenu, gain: Gain) -> None:
        steps = range(gain.automatic_step - MAX_GAIN_STEPS, gain.automatic_step + MAX_GAIN_STEPS + 1)
        menu.clear()
        for step in (None, *steps):
            text = "Automatic" if step is None else escape_menu_text(gain.format_spacing(step))
            action = menu.addAction(text, partial(self._apply_change, partial(gain.set_manual_step, step)))
            action.setCheckable(True)
            action.setChecked(step == gain.manual_step)
