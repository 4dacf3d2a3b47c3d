"""Answer the modal file dialog that an action opens."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLineEdit


def save_through_dialog(open_dialog, path, inspect_dialog=lambda dialog: None):
    """Call `open_dialog`, then type `path` into the dialog and press Enter."""

    def enter_path():
        dialog = QApplication.activeModalWidget()
        try:
            inspect_dialog(dialog)
            name_field = dialog.findChild(QLineEdit, "fileNameEdit")
            name_field.setText(str(path))
            QTest.keyClick(name_field, Qt.Key.Key_Return)
        finally:
            if dialog.isVisible():
                dialog.reject()

    QTimer.singleShot(0, enter_path)
    open_dialog()
