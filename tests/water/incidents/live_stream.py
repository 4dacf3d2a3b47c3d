"""A water pipeline with the clock and the ticks that the runtime would give it. Times are hours since `START_S`."""

import json
import math

from somstream.core.commands import Command
from somstream.core.notifications import parse_notification_table
from somstream.core.pipeline import MessageBatch
from somstream.core.table import concatenate_tables
from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness

# The runtime ticks every minute. A longer interval gives the same messages slightly later.
_TICK_INTERVAL_S = 1800
_MIN_TICK_INTERVAL_S = 0.25


class LiveStream(PipelineHarness):
    def __init__(self, start_h=0, **settings):
        alerts = {"hypoxia_risk": {"enabled": False}, "sensor_fault": {"enabled": False}} | settings.pop("alerts", {})
        super().__init__(alerts=alerts, **settings)
        self._start_daemon(start_h)

    @property
    def notifications(self):
        return parse_notification_table(concatenate_tables(self.history.tables["notifications"]))

    @property
    def incidents(self):
        return self.history.get_rows_between("incidents")

    def get_kinds(self, rule):
        """Return the kind of each message on `rule`, without reminders and digests."""
        kinds = [item.kind for item in self.notifications if rule in item.rules.split()]
        return [kind for kind in kinds if kind not in ("reminder", "digest")]

    def wait_until_hour(self, hour):
        end_s = START_S + hour * HOUR_S
        while True:
            requested_s = max(self._requested_tick_s, self._last_tick_s + _MIN_TICK_INTERVAL_S)
            tick_s = max(min(requested_s, self._last_tick_s + _TICK_INTERVAL_S), self.now_s)
            if tick_s >= end_s:
                break
            self.now_s = tick_s
            self._last_tick_s = tick_s
            self._add_output(self.pipeline.handle_tick(tick_s))
        self.now_s = max(self.now_s, end_s)
        return self

    def send_backlog(self, readings):
        """Deliver `readings` now, a millisecond apart."""
        topics = [f"somstream/bay/in/{reading['station']}" for reading in readings]
        arrivals_s = [self.now_s + index / 1000 for index in range(len(readings) + 1)]
        self.now_s = arrivals_s.pop()
        messages = MessageBatch(topics, [json.dumps(reading).encode() for reading in readings], arrivals_s)
        self._add_output(self.pipeline.process_messages(messages, self.history))
        return self

    def finish_revisions(self):
        """Revise one page each second, so that ticks fall between the pages."""
        while self.pipeline.has_stale_results():
            self._add_output(self.pipeline.revise_next_page(self.history))
            self.wait_until_hour((self.now_s + 1 - START_S) / HOUR_S)
        return self

    def send_live(self, readings):
        """Deliver each reading at its own time, and then wait a second."""
        for time_s in sorted({reading["time"] for reading in readings}):
            self.wait_until_hour((time_s - START_S) / HOUR_S)
            self.send_backlog([reading for reading in readings if reading["time"] == time_s])
        return self.wait_until_hour((self.now_s + 1 - START_S) / HOUR_S)

    def send_command(self, action, **arguments):
        outcome, output = self.pipeline.execute_command(Command(action=action, **arguments), self.now_s)
        self._add_output(output)
        return outcome

    def restart_daemon(self, hour, **changed_settings):
        """Stop now, and start again at `hour`."""
        self.restart_pipeline(**changed_settings)
        self._start_daemon(hour)
        return self

    def _start_daemon(self, hour):
        self.now_s = START_S + hour * HOUR_S
        self._last_tick_s = self.now_s
        self._requested_tick_s = math.inf
        self._add_output(self.pipeline.handle_tick(self.now_s, is_starting=True))

    def _add_output(self, output):
        self.history.add_output(output)
        self._requested_tick_s = output.next_tick_s
