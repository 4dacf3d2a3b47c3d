"""A button for each stream of the config, which names its worst state and switches to it."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QSize
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QPushButton, QSizePolicy, QWidget

from somstream.console.model.stream_directory import StreamSummary
from somstream.console.model.triage import CRITICAL, INFO, WARNING
from somstream.console.widgets.controls import create_button, create_row_layout, escape_menu_text
from somstream.console.widgets.severity import create_severity_pixmap
from somstream.console.widgets.style import ScaledTheme

_SYMBOL_LEVELS = {"danger": CRITICAL, "warning": WARNING}


class StreamBar(QWidget):
    def __init__(self, scaled_theme: ScaledTheme, on_select: Callable[[str], None]) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self._scaled_theme = scaled_theme
        self._on_select = on_select
        self._summaries: list[StreamSummary] = []
        self._layout = create_row_layout(self)
        self._layout.addStretch()
        # Many streams must not widen the window.
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.hide()

    def show_summaries(self, summaries: list[StreamSummary], current_stream_name: str) -> None:
        if summaries == self._summaries:
            return
        self._summaries = summaries
        for summary in summaries:
            name = summary.stream_name
            if name not in self.buttons:
                self.buttons[name] = create_button("", "Show this stream (Ctrl+Tab)", partial(self._on_select, name))
                self.buttons[name].setObjectName("current_stream" if name == current_stream_name else "stream")
                self._layout.insertWidget(len(self.buttons) - 1, self.buttons[name])
            symbol = self._create_symbol(summary)
            self.buttons[name].setIcon(symbol)
            self.buttons[name].setIconSize(QSize(symbol.size()))
            self.buttons[name].setText(f"{escape_menu_text(name)}: {summary.text}")
        self.setVisible(bool(summaries))

    def _create_symbol(self, summary: StreamSummary) -> QPixmap:
        color = getattr(self._scaled_theme.theme, summary.level)
        return create_severity_pixmap(_SYMBOL_LEVELS.get(summary.level, INFO), color, self._scaled_theme.to_px(11))
