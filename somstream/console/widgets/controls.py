"""Labels, buttons, the search field and the layer selector."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QHBoxLayout, QLabel, QLineEdit, QMenu, QPushButton, QWidget

from somstream.console.model.state import ConsoleState
from somstream.console.widgets.style import ALIGN_LEFT

_MAX_MENU_TEXT_LENGTH = 40
_MAX_MENU_OPTIONS = 500


def create_label(style_name: str = "", text: str = "") -> QLabel:
    """Return a label for plain text, since a station name may contain HTML. `style_name` selects its style rule."""
    label = QLabel(text)
    label.setObjectName(style_name)
    label.setTextFormat(Qt.TextFormat.PlainText)
    return label


def create_button(text: str, tooltip: str, on_click: Callable[[], object] | None = None) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.setCursor(Qt.CursorShape.PointingHandCursor)
    if on_click:
        # The lambda drops the signal's `checked` argument.
        button.clicked.connect(lambda: on_click())
    return button


def escape_menu_text(text: str) -> str:
    """Truncate `text` and escape `&`, which marks a shortcut in menus and buttons."""
    return text[:_MAX_MENU_TEXT_LENGTH].replace("&", "&&")


class ElidedLabel(QLabel):
    """One line of plain text that is elided instead of widening its panel."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("subtitle")
        self.setTextFormat(Qt.TextFormat.PlainText)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, self.fontMetrics().height())

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
            painter.drawText(self.rect(), ALIGN_LEFT | Qt.TextFlag.TextSingleLine, text)


class LayerSelector(QPushButton):
    """A drop-down menu whose selection is kept in `ConsoleState.selected_options` under `layout_key`."""

    def __init__(self, state: ConsoleState, layout_key: str, tooltip: str) -> None:
        super().__init__()
        self.options: list[str] = []
        self._state = state
        self._layout_key = layout_key
        self.setToolTip(tooltip)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setMenu(QMenu(self))
        self.hide()

    @property
    def current_option(self) -> str:
        """The selected option, or the first one while the selected option is unavailable."""
        selected_option = self._state.selected_options.get(self._layout_key, "")
        if self.options and selected_option not in self.options:
            return self.options[0]
        return selected_option

    def update_options(self, options: Sequence[str]) -> str:
        """Set the available options, and return the current one."""
        if list(options) != self.options:
            self.options = list(options)
            self.menu().clear()
            for option in self.options[:_MAX_MENU_OPTIONS]:
                select_option = partial(self._state.select_option, self._layout_key, option)
                self.menu().addAction(escape_menu_text(option), select_option)
        self.setText(f"{escape_menu_text(self.current_option)} ▾")
        self.setVisible(len(self.options) > 1)
        return self.current_option

    def shift_selection(self, step: int) -> None:
        """Select the option `step` positions after the current one, cyclically."""
        if self.options:
            index = (self.options.index(self.current_option) + step) % len(self.options)
            self._state.select_option(self._layout_key, self.options[index])


def create_search_field(state: ConsoleState, layout_key: str, placeholder_text: str) -> QLineEdit:
    """Return a field whose text is kept in `ConsoleState.search_texts` under `layout_key`."""

    def store_text(text: str) -> None:
        state.search_texts[layout_key] = text
        state.increment_revision("option")

    field = QLineEdit(state.search_texts.get(layout_key, ""), placeholderText=placeholder_text, maxLength=200)
    field.setObjectName("search")
    field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
    field.textChanged.connect(store_text)
    field.returnPressed.connect(field.clearFocus)
    return field


def create_row_layout(parent: QWidget, *widgets: QWidget) -> QHBoxLayout:
    """Lay out `widgets` side by side in `parent`, without margins."""
    layout = QHBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return layout
