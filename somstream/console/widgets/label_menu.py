"""The menu that assigns a class label to the selected neurons."""

from functools import partial

from PySide6.QtWidgets import QLineEdit, QMenu, QWidget, QWidgetAction

from somstream.console.model.data_source import DataSource
from somstream.console.widgets.controls import escape_menu_text
from somstream.core.commands import Command

MAX_LABEL_LENGTH = 256


class LabelMenu(QMenu):
    def __init__(self, data_source: DataSource, parent: QWidget) -> None:
        super().__init__(parent)
        self._data_source = data_source
        self.aboutToShow.connect(self._populate_menu)

    def _populate_menu(self) -> None:
        state = self._data_source.state
        # The neurons are bound now, because a selected station may change its neuron while the menu is open.
        assign_label = partial(self._assign_label, sorted(state.get_selected_neurons()))
        self.clear()

        line_edit = QLineEdit(placeholderText="Type a class, then Enter", maxLength=MAX_LABEL_LENGTH)
        line_edit.setMinimumWidth(200)

        def submit_text() -> None:
            if label := line_edit.text().strip():
                assign_label(label)

        line_edit.returnPressed.connect(submit_text)
        line_edit_action = QWidgetAction(self)
        line_edit_action.setDefaultWidget(line_edit)
        self.addAction(line_edit_action)

        for class_name in state.map.classes if state.map else ():
            self.addAction(escape_menu_text(class_name), partial(assign_label, class_name[:MAX_LABEL_LENGTH]))
        self.addSeparator()
        self.addAction("Remove the name" if state.source_kind == "model" else "Unpin", partial(assign_label, None))
        self.setActiveAction(line_edit_action)
        line_edit.setFocus()

    def _assign_label(self, neurons: list[int], label: str | None) -> None:
        self._data_source.send_command(Command(action="label", neurons=neurons, label=label))
        self._data_source.state.set_selection()
        self.close()
