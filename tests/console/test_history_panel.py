"""The History panel and the station markers, on replies that the tests build."""

from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pytest

pytest.importorskip("PySide6")

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QFontMetrics, QPainter, QPixmap

from somstream.console.model.history import LoadedHistory
from somstream.console.model.local_time import convert_to_local
from somstream.console.model.palette import DARK_THEME
from somstream.console.panels.history import HistoryPanel
from somstream.console.widgets.date_axis import LocalDateAxis
from somstream.console.widgets.station_markers import PLAIN, StationMarker, StationPainter
from somstream.console.widgets.style import ScaledTheme
from somstream.core.history_schemas import HistoryView, SeriesQuery
from somstream.core.view_schemas import parse_view
from somstream.water.history.series import read_series
from tests.console.test_panels import open_recording
from tests.water.estimation.estuary import CHL, generate_values, hide_values, run_values

SECONDS_PER_DAY = 86_400


def show_results(driver, results):
    times_s = results["time"].astype("datetime64[s]").astype(float)
    query = SeriesQuery(stations=[results["station"][0]], variables=["chl"], start=times_s[0], end=times_s[-1])
    view = parse_view(HistoryView, {"series": read_series([results], query), "alerts": {}, "edits": {}})
    driver.data_source.update_state = lambda: None
    driver.state.history.loaded = LoadedHistory(query, view)
    driver.state.set_period((query.start, query.end))
    driver.state.increment_revision("series")
    driver.process_frames()
    return driver.get_panel(HistoryPanel)


def test_estimates_are_drawn_as_band_and_named_as_estimates(open_window, recordings):
    driver = open_recording(open_window, recordings["water"])
    results = run_values(hide_values(generate_values(800), np.r_[600:660, 780:800], CHL)).results
    results = {name: column[500:] for name, column in results.items()}
    panel = show_results(driver, {name: column for name, column in results.items() if "_estimate" not in name})
    assert not panel.plot.plots[0].estimate_bands
    show_results(driver, results)
    (band,) = panel.plot.plots[0].estimate_bands
    assert [polygon.boundingRect().width() / 3600 for polygon in band.path().toSubpathPolygons()] == [59, 19]
    assert "estimated" in panel.plot.get_tooltip(panel.plot.period[1], 1)


def test_unreachable_daemon_is_reported_in_panel(open_window, recordings):
    panel = open_recording(open_window, recordings["water"]).get_panel(HistoryPanel)
    assert panel.placeholder_label.isVisible()
    assert "cannot be reached" in panel.placeholder_label.text()


def get_tick_labels(zone, start_s, span_s):
    axis = LocalDateAxis()
    axis.zone = zone
    axis.fontMetrics = QFontMetrics(ScaledTheme(DARK_THEME, 1).get_font(10))
    [(spacing_s, times_s)] = axis.tickValues(start_s, start_s + span_s, 700)
    return dict(zip(times_s, axis.tickStrings(times_s, 1, spacing_s), strict=True))


@pytest.mark.parametrize("span_days", [0.02, 1, 7, 25, 300])
def test_date_axis_names_month_at_any_zoom(display, span_days):
    september_2_s = 1_567_400_000
    labels = list(get_tick_labels(UTC, september_2_s, span_days * SECONDS_PER_DAY).values())
    assert len(labels) >= 3
    assert "Sep" in labels[0] or labels[0] == "Oct\n2019"


def test_date_axis_keeps_local_midnight_across_daylight_saving(display):
    zone = ZoneInfo("America/New_York")
    october_30_s = 1_572_400_000
    local_times = [
        convert_to_local(time_s, zone) for time_s in get_tick_labels(zone, october_30_s, 8 * SECONDS_PER_DAY)
    ]
    assert {(time.hour, time.tzname()) for time in local_times} == {(0, "EDT"), (0, "EST")}


def test_labels_of_adjacent_stations_cover_no_marker(display):
    centers = {"RYI": QPointF(100, 100), "RVB": QPointF(96, 118), "LIB": QPointF(98, 83)}
    markers = [StationMarker(station, center, "#2765c2", PLAIN, False) for station, center in centers.items()]
    station_painter = StationPainter(markers, ScaledTheme(DARK_THEME, 1), QRectF(0, 0, 200, 200))
    pixmap = QPixmap(200, 200)
    with QPainter(pixmap) as painter:
        station_painter.draw_stations(painter, is_zoomed_in=False)
    assert station_painter.label_rects.keys() == centers.keys()
    for station, rect in station_painter.label_rects.items():
        assert not any(rect.adjusted(-4, -4, 4, 4).contains(center) for center in centers.values())
        assert min(centers, key=lambda name: (centers[name] - rect.center()).manhattanLength()) == station
