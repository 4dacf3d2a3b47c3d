"""The main window: the header, the panels as docks, the key bindings, and the frame timer that updates them."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QByteArray, QElapsedTimer, QSettings, Qt, QTimer
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMainWindow, QMenu

from somstream.console.default_layout import (
    HISTORY_PAGE,
    OVERVIEW_PAGE,
    arrange_panels,
    get_default_columns,
    get_panel_types,
)
from somstream.console.key_bindings import KeyBinding, PanelType, get_key_bindings
from somstream.console.model.data_source import DataSource
from somstream.console.model.palette import DARK_THEME, LIGHT_THEME, THEMES
from somstream.console.model.stream_directory import StreamDirectory
from somstream.console.model.summary_metrics import compute_summary_metrics
from somstream.console.widgets.controls import create_button, create_label
from somstream.console.widgets.header import HeaderWidget, apply_banner_style
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import ScaledTheme
from somstream.core.commands import Command
from somstream.core.errors import SomstreamError

FRAME_INTERVAL_MS = 30
NOTIFICATION_DURATION_MS = 6000
LAYOUT_VERSION = 1
_MAX_NOTIFICATION_LENGTH = 600


class MainWindow(QMainWindow):
    """The console's window. The geometry, layout and theme persist in `settings`, if it is given.

    With `streams`, whose `data_source` is the first one displayed, the window can switch to the other streams.
    """

    def __init__(
        self,
        data_source: DataSource,
        size: tuple[int, int],
        settings: QSettings | None = None,
        theme_name: str = "",
        streams: StreamDirectory | None = None,
    ) -> None:
        super().__init__()
        self.data_source = data_source
        self.state = data_source.state
        self.panels: dict[type[Panel], Panel] = {}
        self._settings = settings
        self._streams = streams
        self.page = OVERVIEW_PAGE
        # By setting key. It holds the layouts that are not displayed, and is written to `settings` on close.
        self._layouts: dict[str, QByteArray] = {}
        self.setDockOptions(self.DockOption.AllowNestedDocks | self.DockOption.AllowTabbedDocks)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.resize(*size)
        if geometry := self._load_setting("geometry"):
            self.restoreGeometry(geometry)

        self.notification_label = create_label()
        self.notification_label.setParent(self)
        self.notification_label.setWordWrap(True)
        self.notification_label.hide()
        self._notification_timer = QTimer(self, singleShot=True, interval=NOTIFICATION_DURATION_MS)
        self._notification_timer.timeout.connect(self.notification_label.hide)
        self._notification_revision = 0

        self._menu = QMenu(self)
        self._panels_menu = QMenu("Views", self)
        self._rebuild_menu()

        self._elapsed_timer = QElapsedTimer()
        self._elapsed_timer.start()
        theme = THEMES.get(theme_name or str(self._load_setting("theme")), DARK_THEME)
        self._rebuild_widgets(ScaledTheme(theme, self._compute_scale()), self._load_layout())
        self.frame_timer = QTimer(self, interval=FRAME_INTERVAL_MS, timerType=Qt.TimerType.PreciseTimer)
        self.frame_timer.timeout.connect(lambda: self.update_frame(self._elapsed_timer.restart() / 1000))
        self.frame_timer.start()

    def get_panel(self, panel_type: type[PanelType]) -> PanelType:
        panel = self.panels[panel_type]
        assert isinstance(panel, panel_type)
        return panel

    def update_frame(self, elapsed_s: float) -> None:
        """Apply new data to the state, and update the header and all panels from it."""
        self.data_source.update_state()
        self.state.advance_playback(elapsed_s)
        if self._provisional_columns and self._provisional_columns != get_default_columns(self.state, self.page):
            self.reset_layout()
        scale = self._compute_scale()
        if scale != self.scaled_theme.scale and not QApplication.mouseButtons():
            self._rebuild_widgets(ScaledTheme(self.scaled_theme.theme, scale), self.saveState(LAYOUT_VERSION))
        self._update_header()
        if self._notification_revision != self.state.revisions["notification"]:
            self._show_notification()
        for panel in self.panels.values():
            panel.update_frame(elapsed_s)

    # Actions

    def show_page(self, page: str) -> None:
        self._store_layout()
        self.page = page
        self._rebuild_widgets(self.scaled_theme, self._load_layout())

    def toggle_page(self) -> None:
        self.show_page(HISTORY_PAGE if self.page == OVERVIEW_PAGE else OVERVIEW_PAGE)

    def show_stream(self, stream_name: str) -> None:
        if self._streams is None or stream_name == self.state.source_name:
            return
        self._store_layout()
        self.data_source = self._streams.open_stream(stream_name)
        self.state = self.data_source.state
        self.page = OVERVIEW_PAGE
        self._notification_revision = 0
        self._rebuild_menu()
        self._rebuild_widgets(self.scaled_theme, self._load_layout())

    def show_next_stream(self) -> None:
        stream_names = self._streams.stream_names if self._streams else [self.state.source_name]
        self.show_stream(stream_names[(stream_names.index(self.state.source_name) + 1) % len(stream_names)])

    def clear_selection(self) -> None:
        """Cancel the innermost activity: a pending edit, or else typing in a field, or else the selection."""
        if self.state.history.pending_edit:
            self.state.history.pending_edit = None
        elif not isinstance(self.focusWidget(), QLineEdit):
            self.state.clear_selection()
        self.setFocus()

    def toggle_theme(self) -> None:
        theme = LIGHT_THEME if self.scaled_theme.theme is DARK_THEME else DARK_THEME
        self._rebuild_widgets(ScaledTheme(theme, self.scaled_theme.scale), self.saveState(LAYOUT_VERSION))

    def reset_layout(self) -> None:
        self._rebuild_widgets(self.scaled_theme, None)

    def toggle_full_screen(self) -> None:
        self.setWindowState(self.windowState() ^ Qt.WindowState.WindowFullScreen)

    def toggle_learning(self) -> None:
        self.data_source.send_command(Command(action="resume" if self._is_frozen() else "freeze"))

    def _is_frozen(self) -> bool:
        return self.state.map is not None and self.state.map.frozen

    def save_screenshot(self, path: Path) -> None:
        self.notification_label.hide()
        image_format = None if path.suffix else "png"
        if not self.grab().save(str(path), image_format):
            raise SomstreamError(f"{path}: cannot write the screenshot. Use a .png file in an existing directory.")

    def show_screenshot_dialog(self) -> None:
        default_name = f"{self.state.source_name}-{time.strftime('%Y%m%d-%H%M%S')}.png"
        path, _ = QFileDialog.getSaveFileName(self, "Save a picture", default_name, "Pictures (*.png)")
        if not path:
            return
        try:
            self.save_screenshot(Path(path))
            self.state.show_notification(f"Saved {path}")
        except SomstreamError as error:
            self.state.show_notification(str(error), is_error=True)

    # Key bindings

    def _rebuild_menu(self) -> None:
        for action in self.actions():
            self.removeAction(action)
        self._menu.clear()
        for section in [*get_key_bindings(self.state, self.get_panel), self._get_window_key_bindings()]:
            for text, shortcut, callback in section:
                action = self._menu.addAction(text)
                action.setShortcut(shortcut)
                action.triggered.connect(lambda checked=False, callback=callback: callback())
                self.addAction(action)
            self._menu.addSeparator()
        self._menu.addMenu(self._panels_menu)

    def _get_window_key_bindings(self) -> list[KeyBinding]:
        bindings = [KeyBinding("Select nothing", "Esc", self.clear_selection)]
        if self.state.source_kind != "model":
            bindings.append(KeyBinding("Freeze or resume learning", "F", self.toggle_learning))
        if self.state.source_kind == "water":
            bindings.append(KeyBinding("Overview or Investigate", "I", self.toggle_page))
        if self._streams and len(self._streams.stream_names) > 1:
            bindings.append(KeyBinding("Next stream", "Ctrl+Tab", self.show_next_stream))
        return [
            *bindings,
            KeyBinding("Save a picture…", "Ctrl+P", self.show_screenshot_dialog),
            KeyBinding("Light or dark", "T", self.toggle_theme),
            KeyBinding("Full screen", "F11", self.toggle_full_screen),
            KeyBinding("Reset the layout", "Ctrl+0", self.reset_layout),
            KeyBinding("Quit", "Ctrl+Q", self.close),
        ]

    # Persistent settings

    def closeEvent(self, event: QCloseEvent) -> None:
        self.frame_timer.stop()
        if self._settings:
            self._settings.setValue(self._get_setting_key("geometry"), self.saveGeometry())
            self._store_layout()
            for key, layout in self._layouts.items():
                self._settings.setValue(key, layout)
            self._settings.setValue(self._get_setting_key("theme"), self.scaled_theme.theme.name)
            self._settings.sync()

    def _get_setting_key(self, setting_name: str) -> str:
        """Each stream has its own settings, and all model files share theirs."""
        if self.state.source_kind == "model":
            return f"model/{setting_name}"
        return f"{self.state.source_kind}.{self.state.source_name}/{setting_name}"

    def _get_layout_name(self) -> str:
        """Each page of a water stream has its own layout."""
        return f"{self.page.lower()}_layout" if self.state.source_kind == "water" else "layout"

    def _store_layout(self) -> None:
        self._layouts[self._get_setting_key(self._get_layout_name())] = self.saveState(LAYOUT_VERSION)

    def _load_layout(self) -> QByteArray | None:
        layout_name = self._get_layout_name()
        return self._layouts.get(self._get_setting_key(layout_name)) or self._load_setting(layout_name)

    def _load_setting(self, setting_name: str) -> Any:
        return self._settings.value(self._get_setting_key(setting_name)) if self._settings else None

    # Widgets

    def _compute_scale(self) -> float:
        """Return 1 for a small laptop screen, and more in steps of 0.1 for larger windows."""
        relative_size = min(self.width() / 1366, self.height() / 740)
        return max(1, int(relative_size**0.85 * 10) / 10)

    def _rebuild_widgets(self, scaled_theme: ScaledTheme, saved_layout: QByteArray | None) -> None:
        """Replace the header and the panels. Nothing is lost, because the selection is in `state`."""
        self.scaled_theme = scaled_theme
        self.setWindowTitle(f"{self.state.source_name} – somstream")
        for panel in self.panels.values():
            self.removeDockWidget(panel)
            panel.setParent(None)
            panel.deleteLater()
        self.setPalette(scaled_theme.build_palette())
        self.setStyleSheet(scaled_theme.build_style_sheet())
        self._create_header()
        to_px = scaled_theme.to_px
        self.setContentsMargins(to_px(8), to_px(6), to_px(8), to_px(8))

        columns = get_default_columns(self.state, self.page)
        # A default layout depends on the bay's aspect ratio, so it is provisional until the grid has arrived.
        self._provisional_columns = None if saved_layout or self.state.grid else columns
        self.panels = {
            panel_type: panel_type(self.data_source, scaled_theme) for panel_type in get_panel_types(self.state)
        }
        self._panels_menu.clear()
        self._panels_menu.addActions([panel.toggleViewAction() for panel in self.panels.values()])
        arrange_panels(self, self.panels, columns)
        # Otherwise the first button would have the focus, and an accidental space key would press it.
        self.setFocus()
        if saved_layout:
            self.restoreState(saved_layout, LAYOUT_VERSION)

    def _create_header(self) -> None:
        self.header = HeaderWidget(self.state.source_name, self.scaled_theme, self.show_stream)
        self.page_buttons = {}
        for page in (OVERVIEW_PAGE, HISTORY_PAGE) if self.state.source_kind == "water" else ():
            button = create_button(page, f"Show the page {page} (I)", partial(self.show_page, page))
            button.setCheckable(True)
            button.setChecked(page == self.page)
            self.header.add_button(button)
            self.page_buttons[page] = button
        freeze_tooltip = "Stop or resume learning; readings are still classified (F)"
        self.freeze_button = create_button("", freeze_tooltip, self.toggle_learning)
        if self.state.source_kind != "model":
            self.header.add_button(self.freeze_button)
        menu_button = create_button("Menu ▾", "Every action, with its key")
        menu_button.setMenu(self._menu)
        self.header.add_button(menu_button)
        self.setMenuWidget(self.header)
        self._update_header()
        self.header.show()

    def _update_header(self) -> None:
        if self._streams:
            self.header.stream_bar.show_summaries(self._streams.get_summaries(), self.state.source_name)
        self.header.show_status(self.data_source.get_banner_status(), compute_summary_metrics(self.state))
        self.freeze_button.setText("Resume learning" if self._is_frozen() else "Freeze learning")

    def _show_notification(self) -> None:
        self._notification_revision = self.state.revisions["notification"]
        notification = self.state.notification
        theme = self.scaled_theme.theme
        to_px = self.scaled_theme.to_px
        label = self.notification_label
        background_color = theme.danger if notification.is_error else theme.text
        apply_banner_style(label, self.scaled_theme, background_color, theme.card, font_size=12)
        label.setText(notification.text[:_MAX_NOTIFICATION_LENGTH])
        label.ensurePolished()
        width = min(label.fontMetrics().horizontalAdvance(label.text()) + to_px(44), self.width() * 2 // 3)
        label.resize(width, label.heightForWidth(width))
        label.move((self.width() - width) // 2, self.height() - label.height() - to_px(28))
        label.show()
        label.raise_()
        self._notification_timer.start()
