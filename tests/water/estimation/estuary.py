"""A synthetic hourly series whose variables share a daily cycle and a slow random component."""

import numpy as np
from scipy.signal import lfilter

from somstream.water.batch import Readings
from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness

VARIABLES = {"chl": "ug/L", "do": "mg/L", "ph": "", "temp": "degC"}
CHL, OXYGEN, PH, TEMP = range(4)


def generate_values(hour_count, mean_oxygen=7.0, seed=0):
    """Return (hours, variables). pH follows oxygen, so that it predicts oxygen during a gap."""
    rng = np.random.default_rng(seed)
    cycle = np.sin(2 * np.pi * np.arange(hour_count) / 24)
    slow = lfilter([0.2], [1, -0.98], rng.normal(size=(2, hour_count)))
    noise = rng.normal(size=(4, hour_count))
    anomaly = 1.5 * cycle + slow[0]
    return np.column_stack(
        [
            3 * np.exp(0.2 * slow[1] + 0.05 * noise[0]),
            np.maximum(mean_oxygen + anomaly + 0.15 * noise[1], 0.05),
            8 + 0.1 * anomaly + 0.02 * noise[2],
            20 + cycle + 0.1 * noise[3],
        ]
    )


def send_values(harness, values, hours=None, station="a"):
    hours = np.arange(len(values)) if hours is None else np.asarray(hours)
    times = np.rint(START_S + hours * HOUR_S).astype(np.int64).astype("datetime64[s]")
    readings = Readings.from_columns(times, [station] * len(values), np.array(values))
    harness.history.add_output(harness.pipeline.process_readings(readings, harness.history))
    return harness


def run_values(values, hours=None, **settings):
    return send_values(PipelineHarness(**{"variables": VARIABLES} | settings), values, hours)


def hide_values(values, rows, columns):
    hidden_values = values.copy()
    for column in np.atleast_1d(columns):
        hidden_values[rows, column] = np.nan
    return hidden_values
