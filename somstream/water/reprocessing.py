"""Recompute everything that a water stream derives, by running its stored readings through a new pipeline.

The new pipeline writes to a scratch store. `runtime.reprocess` then moves its tables and state into the live store.
"""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from somstream.core.notifications import NOTIFICATIONS_TABLE, Notification, build_notification_table
from somstream.core.pipeline import HistoryReader, PipelineOutput
from somstream.core.table import REPLACEMENT_COLUMN, TIME_DTYPE, Table, get_row_count, select_rows
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.water.alerts.manager import AlertManager, AlertRow, build_log_table, parse_alert_table
from somstream.water.batch import ReadingBatch, convert_to_unix_seconds
from somstream.water.deduplication import PartitionIndex
from somstream.water.iso_times import format_iso_time
from somstream.water.pipeline import WaterPipeline
from somstream.water.revisions.alert_record import AlertRecordEditor
from somstream.water.revisions.series_states import SNAPSHOT_TABLE
from somstream.water.revisions.stale_periods import MAX_TIME_US
from somstream.water.revisions.stored_readings import restore_readings
from somstream.water.transitions import AlertKey, AlertTransition

# State that stored readings cannot rebuild, because it comes from operators or from the times of arrival.
_LIVE_STATE_KEYS = (
    "frame_counters",
    "deduplicator",
    "edit_log",
    "edit_commands",
    "alert_manager",
    "clock_rule",
    "incidents",
)
_LIVE_RULE_NAMES = ("test", "clock_error")
_MAX_NAMED_ALERTS = 10


class WaterReprocessor:
    """Implements `core.pipeline.Reprocessor`. `pipeline` is new, and `live_pipeline` is the stream at the start."""

    replaced_tables = ("results", SNAPSHOT_TABLE)
    corrected_tables = ("areas", "health")

    def __init__(self, pipeline: WaterPipeline, live_pipeline: WaterPipeline, wall_time_s: float) -> None:
        self._pipeline = pipeline
        self._variables = list(pipeline.config.variables)
        self._wall_time_s = wall_time_s
        self._partitions = PartitionIndex()
        pipeline.series_registry.load_state(deepcopy(live_pipeline.series_registry.get_state()))
        self._copy_operator_state(live_pipeline)

    def process_results(self, results: Table, history: HistoryReader) -> Iterator[PipelineOutput]:
        results = self._select_new_readings(results, history)
        if not get_row_count(results):
            return
        readings = restore_readings(self._variables, results)
        readings.arrival_s[:] = self._wall_time_s
        readings.delivery[:] = "reprocess"
        batch = ReadingBatch.from_stored_readings(readings)
        batch.partition_indices = self._partitions.assign_partitions(readings)
        output = self._pipeline.process_batch(batch)
        # The received values of a variable that has left the config are kept.
        removed_variables = [name for name in results if f"{name}_flag" in results and name not in self._variables]
        kept_names = [name + suffix for name in removed_variables for suffix in ("", "_flag", "_raw")]
        output.tables["results"] |= {name: results[name] for name in kept_names if name in results}
        output.tables["results"][REPLACEMENT_COLUMN] = np.ones(get_row_count(results), bool)
        yield output
        yield from self._revise_results(history)

    def apply_new_edits(
        self, live_pipeline: WaterPipeline, live_history: HistoryReader, history: HistoryReader
    ) -> Iterator[PipelineOutput]:
        last_edit_id = self._pipeline.edit_log.last_id
        self._copy_operator_state(live_pipeline)
        if self._pipeline.edit_log.last_id > last_edit_id:
            edits = live_history.get_rows_between("edits")
            for row in np.flatnonzero(edits["id"] > last_edit_id).tolist():
                period = [edits[name][row].removesuffix("Z") for name in ("start", "end")]
                start_us, end_us = np.array(period, TIME_DTYPE).view(np.int64).tolist()
                stations = [edits["station"][row]]
                self._pipeline.reviser.mark_stations_stale(stations, start_us, end_us + MICROSECONDS_PER_SECOND)
        yield from self._revise_results(history)
        # As at any start, this resolves the alerts of inactive stations.
        yield self._pipeline.handle_tick(self._wall_time_s, is_starting=True)

    def transfer_state(
        self, live_pipeline: WaterPipeline, live_history: HistoryReader, history: HistoryReader, start: np.datetime64
    ) -> tuple[str, PipelineOutput]:
        self._pipeline.classifier.is_frozen = live_pipeline.classifier.is_frozen
        live_state = live_pipeline.get_state()
        live_pipeline.load_state(self._pipeline.get_state() | {key: live_state[key] for key in _LIVE_STATE_KEYS})

        editor = AlertRecordEditor(live_pipeline.alert_manager, live_history)
        transitions = _reconcile_open_alerts(live_history, history, start)
        transitions += [row.transition for row in parse_alert_table(history.get_rows_between("alerts", start))]
        editor.replace_transitions(
            start,
            np.datetime64(MAX_TIME_US, "us"),
            [transition for transition in transitions if _is_recomputed_alert(transition.key)],
            _is_recomputed_alert,
        )
        log_rows, record_rows = editor.build_tables()
        log_rows["notify"] = np.zeros_like(log_rows["notify"])
        summary = _summarize_changes(parse_alert_table(log_rows), len(live_pipeline.alert_manager.active_alerts))
        output = live_pipeline.announce_revised_alerts(PipelineOutput(), log_rows, record_rows)
        live_pipeline.incident_stage.peaks.copy_peaks(self._pipeline.incident_stage.peaks)
        output.tables["alert_log"] = build_log_table(output.tables["alert_log"], self._wall_time_s)
        # This replaces the message about each retraction.
        notification = Notification(self._wall_time_s, "", "reprocessed", "warning", "results reprocessed", summary)
        output.tables[NOTIFICATIONS_TABLE] = build_notification_table([notification])
        return summary, output

    def _select_new_readings(self, results: Table, history: HistoryReader) -> Table:
        """Omit the rows that the live stream has only revised, so that no reading is learned twice."""
        processed = history.get_results_at(results["time"])
        if not get_row_count(processed):
            return results
        known_readings = set(self._describe_readings(processed))
        return select_rows(results, np.array([item not in known_readings for item in self._describe_readings(results)]))

    def _describe_readings(self, results: Table) -> list[tuple]:
        readings = restore_readings(self._variables, results)
        columns = zip(
            readings.time.tolist(), map(str, readings.values.tolist()), readings.superseding_values, strict=True
        )
        return [(readings.get_series_key(row), *cells) for row, cells in enumerate(columns)]

    def _copy_operator_state(self, live_pipeline: WaterPipeline) -> None:
        self._pipeline.edit_log.load_state(deepcopy(live_pipeline.edit_log.get_state()))
        self._pipeline.classifier.labeler.load_state(deepcopy(live_pipeline.classifier.labeler.get_state()))

    def _revise_results(self, history: HistoryReader) -> Iterator[PipelineOutput]:
        while self._pipeline.has_stale_results():
            yield self._pipeline.revise_next_page(history)


def _summarize_changes(log_rows: list[AlertRow], firing_count: int) -> str:
    """Count the alerts that have changed, and name the newest of them."""
    # The first row of an alert is its firing, if that has changed.
    first_rows = list({row.alert_id: row for row in reversed(log_rows)}.values())
    retracted_count = sum(row.is_retraction for row in first_rows)
    lines = [
        f"Alerts added or changed: {len(first_rows) - retracted_count}. Retracted: {retracted_count}. "
        f"Firing now: {firing_count}."
    ]
    for row in sorted(first_rows, key=lambda row: -row.transition.time_s)[:_MAX_NAMED_ALERTS]:
        key = row.transition.key
        time = format_iso_time(row.transition.time_s)
        lines.append(f"{key.station or 'The whole stream'}: {key.rule} at {time}, {row.status}.")
    if len(first_rows) > _MAX_NAMED_ALERTS:
        lines.append("The table alert_log lists all changes, at its newest time of announcement.")
    return "\n".join(lines)


def _is_recomputed_alert(key: AlertKey) -> bool:
    return key.rule not in _LIVE_RULE_NAMES


def _reconcile_open_alerts(
    old_history: HistoryReader, new_history: HistoryReader, start: np.datetime64
) -> list[AlertTransition]:
    """Return the transitions at `start` that turn the alerts open in `old_history` into those of `new_history`."""
    time_s = float(convert_to_unix_seconds(np.array([start], TIME_DTYPE))[0])
    old_alerts, new_alerts = (
        AlertManager.from_alert_table(history.get_rows_between("alerts", None, start - 1)).active_alerts
        for history in (old_history, new_history)
    )
    firings = [
        AlertTransition(time_s, key, True, alert.value, alert.reason)
        for key, alert in new_alerts.items()
        if key not in old_alerts
    ]
    reason = "The results from this time on have been reprocessed."
    return firings + [
        AlertTransition(time_s, key, False, np.nan, reason) for key in old_alerts if key not in new_alerts
    ]
