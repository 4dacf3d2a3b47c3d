"""The base class of panels: a dock with a title bar, a legend, and a placeholder for when there is no data."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QDockWidget, QFrame, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from somstream.console.model.data_source import DataSource
from somstream.console.widgets.controls import ElidedLabel, LayerSelector, create_button, create_label
from somstream.console.widgets.export_menu import ExportMenu
from somstream.console.widgets.legend import LegendWidget
from somstream.console.widgets.style import ALIGN_CENTER, ScaledTheme
from somstream.core.table import Table


class Panel(QDockWidget):
    """A subclass sets the attributes below, calls `set_content_widget` and implements `refresh_content`.

    It implements `build_export_table` to offer its data in the export menu.

    Attributes
    ----------
    layout_key
        The dock's Qt object name. It is stored in users' saved layouts, so it must never change.
    placeholder_text
        Displayed while `refresh_content` returns False.
    watched_revisions
        The keys of `ConsoleState.revisions` whose change triggers `refresh_content`.
    """

    layout_key: ClassVar[str]
    title: ClassVar[str]
    placeholder_text = ""
    watched_revisions: ClassVar[tuple[str, ...]] = ()

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(self.title)
        self.data_source = data_source
        self.state = data_source.state
        self.scaled_theme = scaled_theme
        self.theme = scaled_theme.theme
        self.setObjectName(self.layout_key)
        self.setPalette(scaled_theme.build_palette())
        self._last_refresh_key: object = None
        self.setTitleBarWidget(self._create_title_bar())
        self.setWidget(self._create_body())

    def _create_title_bar(self) -> QFrame:
        to_px = self.scaled_theme.to_px
        self.title_label = create_label("title", self.title)
        self.title_label.setMinimumHeight(to_px(22))
        self.subtitle_label = ElidedLabel()

        title_bar = QFrame()
        title_bar.setObjectName("title_bar")
        self.export_menu = ExportMenu(self, self.state, self.title, self.grab_picture, self._get_displayed_table)
        self.export_button = create_button("⋮", "Copy or save the picture or the data")
        self.export_button.setObjectName("export")
        self.export_button.setMenu(self.export_menu)

        self._title_bar_layout = QHBoxLayout()
        outer_layout = QHBoxLayout(title_bar)
        outer_layout.setContentsMargins(to_px(12), to_px(7), to_px(8), to_px(3))
        outer_layout.addLayout(self._title_bar_layout, 1)
        outer_layout.addWidget(self.export_button)
        self._title_bar_layout.addWidget(self.title_label)
        self._title_bar_layout.addWidget(self.subtitle_label, 1)
        return title_bar

    def _create_body(self) -> QFrame:
        to_px = self.scaled_theme.to_px
        self.placeholder_label = create_label("placeholder", self.placeholder_text)
        self.placeholder_label.setAlignment(ALIGN_CENTER)
        self.placeholder_label.setWordWrap(True)

        self.legend = LegendWidget(self.scaled_theme)
        self._content = QWidget()
        self._content.hide()
        self._content_layout = QVBoxLayout(self._content)
        self._content_layout.setContentsMargins(0, 0, 0, 0)
        self._content_layout.setSpacing(to_px(4))
        self._content_layout.addWidget(self.legend)

        body = QFrame()
        body.setObjectName("body")
        body.setMinimumSize(120, 90)
        self.body_layout = QVBoxLayout(body)
        self.body_layout.setContentsMargins(to_px(12), to_px(2), to_px(12), to_px(7))
        self.body_layout.addWidget(self.placeholder_label, 1)
        self.body_layout.addWidget(self._content, 1)
        return body

    def set_content_widget(self, widget: QWidget) -> None:
        self._content_layout.insertWidget(0, widget, 1)

    def set_toolbar(self, widget: QWidget) -> None:
        """Place `widget` above the content. Call this after `set_content_widget`."""
        self._content_layout.insertWidget(0, widget)

    def add_button(self, text: str, tooltip: str, on_click: Callable[[], object] | None = None) -> QPushButton:
        button = create_button(text, tooltip, on_click)
        self._title_bar_layout.addWidget(button)
        return button

    def add_title_widget(self, widget: QWidget) -> None:
        self._title_bar_layout.addWidget(widget)

    def add_selector(self, tooltip: str) -> LayerSelector:
        selector = LayerSelector(self.state, self.layout_key, tooltip)
        self._title_bar_layout.addWidget(selector)
        return selector

    def update_frame(self, elapsed_s: float) -> None:
        """Refresh the panel if its state changed, and animate it. Called once per frame. A hidden panel is skipped."""
        if self.visibleRegion().isEmpty():
            return
        refresh_key = self.get_refresh_key()
        if refresh_key != self._last_refresh_key:
            self._last_refresh_key = refresh_key
            has_content = self.refresh_content()
            self.placeholder_label.setText(self.placeholder_text)
            self.placeholder_label.setVisible(not has_content)
            self._content.setVisible(has_content)
        if self._content.isVisible():
            self.advance_animation(elapsed_s)

    def get_refresh_key(self) -> object:
        """Return a value that changes whenever `refresh_content` must run."""
        return [self.state.revisions[key] for key in self.watched_revisions]

    @abstractmethod
    def refresh_content(self) -> bool:
        """Update the panel from the state, and return whether there is anything to display."""

    def advance_animation(self, elapsed_s: float) -> None:
        """Update whatever moves between state changes."""

    def grab_picture(self) -> QPixmap:
        """Return the panel as displayed, with its title and legend."""
        return self.grab()

    def build_export_table(self) -> Table:
        """Return the displayed data as columns of equal length. Called only after `refresh_content` returned True.

        Text has dtype object and times have dtype datetime64[us]. NaN and negative integers become empty cells.
        """
        return {}

    def _get_displayed_table(self) -> Table:
        return {} if self._content.isHidden() else self.build_export_table()
