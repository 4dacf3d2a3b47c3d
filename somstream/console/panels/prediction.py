"""The prediction for the latest trial, and the confusion matrix of all predictions."""

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from somstream.console.model.data_source import DataSource
from somstream.console.model.formatting import format_tooltip
from somstream.console.model.palette import get_contrast_color
from somstream.console.model.view_models import get_trial_colors
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import ALIGN_CENTER, ALIGN_LEFT, ALIGN_RIGHT, NO_PEN, ScaledTheme, elide_text
from somstream.core.colors import interpolate_colors, to_hex
from somstream.core.table import Table
from somstream.core.view_schemas import PredictionView, TrialsView

_MIN_CELL_SIZE_PX = 4


class PredictionPanel(Panel):
    layout_key = "DecisionPanel"
    title = "Decision"
    placeholder_text = "The first decision comes with the first trial."
    watched_revisions = ("trials",)

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.prediction_widget = _PredictionWidget(scaled_theme)
        self.set_content_widget(self.prediction_widget)

    def refresh_content(self) -> bool:
        trials = self.state.trials
        if trials is None or trials.latest is None:
            return False
        self.subtitle_label.setText(f"trial {trials.latest.trial:,}")
        self.legend.set_items(["rows: true class, columns: decided"])
        self.prediction_widget.trials = trials
        self.prediction_widget.setToolTip(format_tooltip(trials.verdict))
        self.prediction_widget.update()
        return True

    def build_export_table(self) -> Table:
        """Return the confusion matrix, with one row per true class."""
        trials = self.prediction_widget.trials
        assert trials is not None
        counts = {f"predicted_{name}": trials.confusion[:, index] for index, name in enumerate(trials.classes)}
        return {"label": np.array(trials.classes, object), **counts}


class _PredictionWidget(QWidget):
    def __init__(self, scaled_theme: ScaledTheme) -> None:
        super().__init__()
        self.trials: TrialsView | None = None
        self._scaled_theme = scaled_theme

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.trials is None or self.trials.latest is None:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self._draw_prediction(painter, self.trials, self.trials.latest)
            matrix_rect = QRectF(self.rect()).adjusted(0, self._scaled_theme.to_px(72), 0, 0)
            self._draw_confusion_matrix(painter, self.trials, matrix_rect)

    def _draw_prediction(self, painter: QPainter, trials: TrialsView, prediction: PredictionView) -> None:
        """Draw the predicted class, a stacked bar of the class probabilities, and the outcome."""
        theme = self._scaled_theme.theme
        to_px = self._scaled_theme.to_px
        width = self.width()
        probabilities = np.nan_to_num(prediction.probabilities).clip(0, 1)
        painter.setFont(self._scaled_theme.get_font(24, bold=True))
        _draw_text(painter, QRectF(0, 0, width - to_px(62), to_px(32)), prediction.predicted or "–", theme.text)
        painter.setFont(self._scaled_theme.get_font(18))
        _draw_text(painter, QRectF(0, 0, width, to_px(32)), f"{probabilities.max():.0%}", theme.text, ALIGN_RIGHT)

        left = 0.0
        for probability, color in zip(probabilities, get_trial_colors(trials), strict=True):
            _fill_rounded_rect(painter, QRectF(left, to_px(36), max(probability * width - 2, 0), to_px(9)), color)
            left += probability * width

        painter.setFont(self._scaled_theme.get_font(11))
        _draw_text(painter, QRectF(0, to_px(48), width, to_px(20)), _describe_outcome(prediction), theme.muted)

    def _draw_confusion_matrix(self, painter: QPainter, trials: TrialsView, rect: QRectF) -> None:
        scaled_theme = self._scaled_theme
        theme = scaled_theme.theme
        class_count = len(trials.classes)
        line_height = scaled_theme.to_px(16)
        painter.setFont(scaled_theme.get_font(10))
        max_name_width = max(painter.fontMetrics().horizontalAdvance(name) for name in trials.classes)
        header_width = min(max_name_width + line_height + 4, rect.width() / 3)
        cell_width = (rect.width() - header_width) / class_count
        cell_height = min((rect.height() - line_height) / class_count, scaled_theme.to_px(90))
        if min(cell_width, cell_height) < _MIN_CELL_SIZE_PX:
            return

        for row, (class_name, class_color) in enumerate(zip(trials.classes, get_trial_colors(trials), strict=True)):
            top = rect.top() + line_height + row * cell_height
            painter.setFont(scaled_theme.get_font(10))
            column_header_rect = QRectF(header_width + row * cell_width, rect.top(), cell_width, line_height)
            _draw_text(painter, column_header_rect, class_name, theme.muted, ALIGN_CENTER)
            _fill_rounded_rect(painter, QRectF(0, top + cell_height / 2 - 4, 8, 8), class_color)
            _draw_text(painter, QRectF(12, top, header_width - 12, cell_height), class_name, theme.muted)

            counts = trials.confusion[row]
            cell_colors = interpolate_colors((theme.raised, class_color), counts / max(counts.sum(), 1))
            painter.setFont(scaled_theme.get_font(14 if cell_height > line_height * 1.5 else 10, bold=True))
            for column, (count, cell_color) in enumerate(zip(counts, cell_colors, strict=True)):
                cell_rect = QRectF(header_width + column * cell_width, top, cell_width, cell_height)
                cell_rect.adjust(1.5, 1.5, -1.5, -1.5)
                _fill_rounded_rect(painter, cell_rect, to_hex(cell_color))
                if cell_height >= line_height * 0.8:
                    _draw_text(painter, cell_rect, f"{count:,}", get_contrast_color(cell_color), ALIGN_CENTER)


def _describe_outcome(prediction: PredictionView) -> str:
    if not prediction.label:
        outcome = "true class not given"
    elif prediction.label == prediction.predicted:
        outcome = "✓ correct"
    else:
        outcome = f"✗ it was {prediction.label}"
    return f"{outcome}, flagged: {prediction.flag}" if prediction.flag else outcome


def _draw_text(
    painter: QPainter, rect: QRectF, text: str, color: str, alignment: Qt.AlignmentFlag = ALIGN_LEFT
) -> None:
    painter.setPen(QColor(color))
    painter.drawText(rect, alignment, elide_text(painter, text, rect.width()))


def _fill_rounded_rect(painter: QPainter, rect: QRectF, color: str) -> None:
    painter.setPen(NO_PEN)
    painter.setBrush(QColor(color))
    painter.drawRoundedRect(rect, 4, 4)
