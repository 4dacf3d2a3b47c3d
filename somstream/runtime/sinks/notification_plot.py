"""Draw the plot that is attached to a notification, from the stored results."""

from io import BytesIO

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from somstream.core.notifications import PlotSpec
from somstream.core.pipeline import HistoryReader
from somstream.core.table import Table, concatenate_tables, select_rows
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.files.tables.timezones import find_timezone

# QARTOD flags.
_SUSPECT_FLAG = 3
_MAX_LABEL_LENGTH = 30


def render_plot(spec: PlotSpec, history: HistoryReader) -> bytes | None:
    """Return a PNG image, or None if the stations have no value in the period. Failed values are omitted."""
    results = _read_results(spec, history)
    if not results or not len(results["time"]):
        return None
    zone = find_timezone(spec.timezone)
    figure = Figure(figsize=(6.4, 3.8), dpi=125, layout="constrained")
    axes = figure.add_subplot()
    handles = []
    labels = []
    for station, label in spec.labels.items():
        rows = select_rows(results, results["station"] == station)
        handles += axes.plot(rows["time"], rows["value"], ".", markersize=4 if len(rows["time"]) > 50 else 9)
        labels.append(label[:_MAX_LABEL_LENGTH])
    suspect_rows = select_rows(results, results["flag"] == _SUSPECT_FLAG)
    if len(suspect_rows["time"]):
        handles += axes.plot(suspect_rows["time"], suspect_rows["value"], "x", color="black", markersize=5)
        labels.append("suspect")
    if spec.limit is not None:
        handles.append(axes.axhline(spec.limit, color="firebrick", linestyle="--", linewidth=1.2))
        labels.append(f"limit {spec.limit:.3g}")
    locator = AutoDateLocator(tz=zone, minticks=3, maxticks=8)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=zone))
    axes.set_xlabel(f"Time ({spec.timezone})")
    axes.set_ylabel(spec.axis_label, parse_math=False)
    axes.grid(alpha=0.3)
    legend = figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False, markerscale=2)
    for text in legend.get_texts():
        text.set_parse_math(False)
    image = BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def _read_results(spec: PlotSpec, history: HistoryReader) -> Table:
    """Read in eight parts, so that memory holds only a fraction of the other stations' rows."""
    part_count = min(8, int((spec.end_s - spec.start_s) / SECONDS_PER_DAY) + 1)
    # Readings may be stamped slightly ahead of the daemon's clock.
    boundaries = np.linspace(spec.start_s, spec.end_s + SECONDS_PER_DAY / 24, part_count + 1).astype("datetime64[s]")
    parts = []
    for start, end in zip(boundaries[:-1], boundaries[1:] - np.timedelta64(1, "us"), strict=True):
        table = history.get_rows_between("results", start, end)
        if spec.column in table:
            columns = {"time": "time", "station": "station", "value": spec.column, "flag": f"{spec.column}_flag"}
            part = {name: table[source] for name, source in columns.items()}
            is_selected = np.isin(part["station"], list(spec.labels)) & (part["flag"] <= _SUSPECT_FLAG)
            parts.append(select_rows(part, is_selected))
    return concatenate_tables(parts)
