"""The menu that copies or saves a panel's picture and data."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QBuffer
from PySide6.QtGui import QGuiApplication, QPixmap
from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from somstream.console.model.state import ConsoleState
from somstream.core.errors import SomstreamError
from somstream.core.table import Table
from somstream.files.atomic_write import open_atomic_write


class ExportMenu(QMenu):
    """`grab_picture` and `get_table` are called when an action is triggered, so the export is what is displayed."""

    def __init__(
        self,
        parent: QWidget,
        state: ConsoleState,
        title: str,
        grab_picture: Callable[[], QPixmap],
        get_table: Callable[[], Table],
    ) -> None:
        super().__init__(title, parent)
        self._state = state
        self._grab_picture = grab_picture
        self._get_table = get_table
        self.addAction("Copy the picture", self.copy_picture)
        self.addAction("Save the picture…", self.save_picture)
        self.addSeparator()
        self.addAction("Copy the data", self.copy_table)
        self.addAction("Save the data as CSV…", self.save_table)

    def copy_picture(self) -> None:
        QGuiApplication.clipboard().setPixmap(self._grab_picture())
        self._state.show_notification(f"Copied the picture of {self.title()}")

    def save_picture(self) -> None:
        buffer = QBuffer()
        self._grab_picture().save(buffer, "png")
        self._save_content(bytes(buffer.data().data()), "png", "Pictures")

    def copy_table(self) -> None:
        if content := self._serialize_table():
            QGuiApplication.clipboard().setText(content.decode())
            self._state.show_notification(f"Copied the data of {self.title()} as CSV")

    def save_table(self) -> None:
        if content := self._serialize_table():
            self._save_content(content, "csv", "Tables")

    def _serialize_table(self) -> bytes:
        """Return the table as CSV. If it has no columns, show a notification and return no bytes."""
        # The import loads Numba, which would delay the start of the console.
        from somstream.files.tables.serializers import serialize_csv, serialize_csv_line

        try:
            table = self._get_table()
        except SomstreamError as error:
            self._state.show_notification(str(error), is_error=True)
            return b""
        if not table:
            self._state.show_notification(f"{self.title()} has no data to export.", is_error=True)
            return b""
        return serialize_csv_line(list(table)) + serialize_csv(table)

    def _save_content(self, content: bytes, extension: str, file_type_name: str) -> None:
        """Ask for a path and write `content`, which was captured before the dialog opened."""
        stem = re.sub(r"\W+", "-", f"{self._state.source_name} {self.title().lower()} {time.strftime('%Y%m%d %H%M%S')}")
        dialog = QFileDialog(self.parentWidget(), f"Save {self.title()}", "", f"{file_type_name} (*.{extension})")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(extension)
        dialog.selectFile(f"{stem}.{extension}")
        selected_paths = dialog.selectedFiles() if dialog.exec() else []
        dialog.deleteLater()
        for path in selected_paths:
            try:
                with open_atomic_write(Path(path)) as file:
                    file.write(content)
                self._state.show_notification(f"Saved {path}")
            except OSError as error:
                self._state.show_notification(f"{path}: cannot write the file: {error.strerror}.", is_error=True)
