"""A water pipeline with an in-memory history, driven by JSON messages, and generators of test readings.

Times in tests are hours since `START_S`.
"""

import json

import numpy as np
import pytest

from somstream.core.commands import EDIT_ACTIONS, Command
from somstream.core.errors import InputError
from somstream.core.packing import pack, unpack
from somstream.core.pipeline import MessageBatch
from somstream.core.table import concatenate_tables
from somstream.water.config.stream import WaterConfig
from somstream.water.stream import open_pipeline
from tests.support.in_memory_history import InMemoryHistory

START_S = 1_700_000_000
HOUR_S = 3600
DAY_S = 24 * HOUR_S
UNITS = {"chl": "ug/L", "do": "mg/L", "sal": "psu", "temp": "degC"}

for_each_model_kind = pytest.mark.parametrize("kind", ["som", "kmer"])


class PipelineHarness:
    """`settings` are the keys of a water stream's config."""

    def __init__(self, **settings):
        self.settings = {"scale": "estuary", "variables": UNITS} | settings
        self.pipeline = open_pipeline("bay", WaterConfig.model_validate(self.settings))
        self.history = InMemoryHistory()

    @property
    def results(self):
        return self.history.get_rows_between("results")

    def send_readings(self, *readings, arrival_s=0.0):
        topics = [f"somstream/bay/in/{reading.get('station', 'a')}" for reading in readings]
        payloads = [json.dumps(reading).encode() for reading in readings]
        messages = MessageBatch(topics, payloads, [arrival_s] * len(topics))
        self.history.add_output(self.pipeline.process_messages(messages, self.history))
        return self

    def execute_command(self, action, now=START_S, **arguments):
        command = Command(action=action, **arguments)
        if action not in EDIT_ACTIONS:
            outcome, output = self.pipeline.execute_command(command, now)
            self.history.add_output(output)
            return outcome
        output = self.pipeline.execute_edit(command, now, self.history)
        while not output.command_results:
            output = self.pipeline.revise_next_page(self.history)
        self.history.add_output(output)
        [result] = output.command_results
        if result.is_refused:
            raise InputError(result.outcome)
        return result.outcome

    def revise_results(self, max_page_count=10_000):
        """Run pending revisions, as the daemon does between batches."""
        for _ in range(max_page_count):
            if not self.pipeline.has_stale_results():
                break
            self.history.add_output(self.pipeline.revise_next_page(self.history))
        return self

    def handle_tick(self, now):
        self.history.add_output(self.pipeline.handle_tick(now))

    def restart_pipeline(self, **changed_settings):
        """Load a checkpoint of the pipeline into a new one."""
        checkpoint = pack(self.pipeline.get_state())
        self.settings |= changed_settings
        self.pipeline = open_pipeline("bay", WaterConfig.model_validate(self.settings))
        self.pipeline.load_state(unpack(checkpoint))
        self.pipeline.apply_config_changes()
        return self

    def get_view(self, key):
        return self.pipeline.get_changed_views(include_unchanged=True)[key]

    def get_alerts(self, rule, *column_names):
        """Return (hour, status, *columns) for each row of `rule` in `alert_log`, in order of creation."""
        return self._format_alerts(concatenate_tables(self.history.tables["alert_log"]), rule, column_names)

    def get_current_alerts(self, rule, *column_names):
        """Return the same for the table `alerts`, in time order."""
        return self._format_alerts(self.history.get_rows_between("alerts"), rule, column_names)

    @staticmethod
    def _format_alerts(table, rule, column_names):
        hours = (table["time"].view(np.int64) / 1e6 - START_S) / HOUR_S
        columns = [table[name].tolist() for name in ("status", *column_names)]
        rows = zip(hours.round(2).tolist(), *columns, strict=True)
        return [row for row, row_rule in zip(rows, table["rule"], strict=True) if row_rule == rule]


def format_hour(hour):
    return f"{np.datetime64(START_S + round(hour * HOUR_S), 's')}Z"


def make_reading(hour, **values):
    return {"time": START_S + round(hour * HOUR_S), **values}


def generate_series(start_h, end_h, step_h=0.5, station="a", noise=0.01, **levels):
    """Return readings with relative Gaussian `noise` on each level. A level is a number or a function of the hour."""
    rng = np.random.default_rng(int(start_h) % 1000)
    readings = []
    for hour in np.arange(start_h, end_h, step_h).tolist():
        reading = make_reading(hour, station=station)
        for name, level in levels.items():
            noise_factor = 1 if name == "depth" else 1 + noise * rng.normal()
            reading[name] = (level(hour) if callable(level) else level) * noise_factor
        readings.append(reading)
    return readings


def generate_sea_and_river(start_h=0, end_h=300):
    """Return hourly readings of two stations with clearly different water."""
    sea = generate_series(start_h, end_h, 1, "sea", 0.05, chl=2, sal=34, do=7, temp=18)
    river = generate_series(start_h, end_h, 1, "river", 0.05, chl=30, sal=8, do=11, temp=22)
    return sort_by_time(sea, river)


def sort_by_time(*reading_lists):
    return sorted((reading for readings in reading_lists for reading in readings), key=lambda reading: reading["time"])
