"""The pipeline of a water stream. `WaterPipeline.process_readings` is the whole path of a reading.

Each stage takes a whole batch and carries its own state from row to row, so batch boundaries do not change the result.
"""

from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, get_format_version, migrate_state
from somstream.core.commands import Command
from somstream.core.errors import ConfigError
from somstream.core.heartbeat import send_heartbeat
from somstream.core.pipeline import HistoryReader, MessageBatch, PipelineOutput, View, ViewRenderer
from somstream.core.table import Table, concatenate_tables, get_row_count
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.alerts.area_rule import AreaFractionRule, can_sample_areas
from somstream.water.alerts.clock_rule import ClockErrorRule
from somstream.water.alerts.manager import (
    AlertManager,
    build_alert_table,
    build_log_table,
    build_record_table,
    parse_alert_table,
)
from somstream.water.alerts.no_data_rule import NoDataRule
from somstream.water.alerts.threshold_rules import ThresholdRuleEvaluator
from somstream.water.batch import ClassificationResult, ReadingBatch, Readings
from somstream.water.classification.classifier import ReadingClassifier
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.commands import CommandHandler, build_test_alert_table, resolve_station
from somstream.water.config.stream import WaterConfig
from somstream.water.deduplication import Deduplicator
from somstream.water.estimation.alert_rules import LearnedRuleEvaluator
from somstream.water.estimation.estimator import SeriesEstimator
from somstream.water.event_time import EventTimeTracker
from somstream.water.fields.renderer import FieldRenderer
from somstream.water.incidents.stage import IncidentStage
from somstream.water.input.frame_counters import FrameCounterTracker
from somstream.water.input.json_decoder import JsonDecoder
from somstream.water.latest_results import LatestResults
from somstream.water.migrations import MIGRATIONS
from somstream.water.output import OutputBuilder
from somstream.water.quality.sonde_checks import SondeChecker
from somstream.water.quality.value_checks import ValueChecker
from somstream.water.revisions.alert_record import AlertRecordEditor
from somstream.water.revisions.area_reviser import AreaReviser
from somstream.water.revisions.edit_commands import EditCommandHandler
from somstream.water.revisions.edit_log import EditLog
from somstream.water.revisions.reviser import RerunResult, Reviser
from somstream.water.revisions.series_states import SeriesStates
from somstream.water.series import SeriesRegistry
from somstream.water.stream_clock import StreamClock
from somstream.water.transitions import AlertTransition
from somstream.water.views import ViewBuilder

_VIEW_KEYS = ("map", "bay")
# The stages that a model reset discards. The clock is among them because it measures the age of the model.
_MODEL_STAGES = ("classifier", "estimator", "stream_clock")
# The stages that `_rerun_readings` runs again. Their results depend only on the readings of one series.
_REVISED_STAGES = ("event_time_tracker", "sonde_checker", "value_checker", "threshold_rules")
_NO_RECORD_ROWS = build_alert_table([])
_NO_LOG_ROWS = build_log_table(_NO_RECORD_ROWS, [])


class WaterPipeline(Checkpointable):
    """Implements `Pipeline` and `RevisablePipeline`. Use `stream.open_pipeline`, which reads the config's files."""

    STATE = {
        "frame_counters": "frame_counters",
        "deduplicator": "deduplicator",
        "series_registry": "series_registry",
        "event_time_tracker": "event_time_tracker",
        "stream_clock": "stream_clock",
        "sonde_checker": "sonde_checker",
        "value_checker": "value_checker",
        "station_values": "station_values",
        "classifier": "classifier",
        "estimator": "estimator",
        "silent_stations": "silent_stations",
        "learned_rules": "learned_rules",
        "area_rule": "area_rule",
        "clock_rule": "clock_rule",
        "no_data_rule": "no_data_rule",
        "threshold_rules": "threshold_rules",
        "alert_manager": "alert_manager",
        "incidents": "incident_stage",
        "latest_results": "latest_results",
        "edit_log": "edit_log",
        "reviser": "reviser",
        "area_reviser": "area_reviser",
        "edit_commands": "_edit_handler",
    }

    def __init__(self, stream_name: str, config: WaterConfig, field_renderer: FieldRenderer) -> None:
        variables = list(config.variables)
        self.config = config
        self.field_renderer = field_renderer
        self._decoder = JsonDecoder(stream_name, config)

        self.frame_counters = FrameCounterTracker(config)
        self.edit_log = EditLog(config)
        self.deduplicator = Deduplicator(variables, config.max_stations, self.edit_log)
        self.series_registry = SeriesRegistry()
        self.event_time_tracker = EventTimeTracker(config)
        self.stream_clock = StreamClock(self.series_registry)
        self.sonde_checker = SondeChecker(config, self.series_registry)
        self.value_checker = ValueChecker(config, self.sonde_checker)
        self.station_values = field_renderer.station_values
        self.silent_stations = field_renderer.silent_stations
        self.scale = TrophicScale(config)
        self.classifier = ReadingClassifier(config, self.scale)
        self.estimator = SeriesEstimator(
            config, self.classifier.scaler, self.classifier.map.lattice, self.series_registry
        )
        self.learned_rules = LearnedRuleEvaluator(config, self.estimator.oxygen_variables, self.series_registry)
        self.area_rule = AreaFractionRule(config, self.scale)
        self.no_data_rule = NoDataRule(config, self.series_registry)
        self.threshold_rules = ThresholdRuleEvaluator(config, self.scale, self.series_registry)
        self.clock_rule = ClockErrorRule(config)
        # Transitions at the same row are recorded in this order.
        self._alert_rules = (
            self.area_rule,
            self.clock_rule,
            self.no_data_rule,
            self.threshold_rules,
            self.learned_rules,
        )
        self.alert_manager = AlertManager(self.sonde_checker.get_maintenance_end_s)
        self.incident_stage = IncidentStage(
            stream_name,
            config,
            self.series_registry,
            self.alert_manager,
            self.sonde_checker.get_maintenance_end_s,
            self.station_values.configured_positions,
        )
        self.latest_results = LatestResults(variables)
        series_states = SeriesStates({name: getattr(self, name) for name in _REVISED_STAGES}, self.series_registry)
        self.reviser = Reviser(
            variables, self.series_registry, series_states, self._rerun_readings, self.threshold_rules.is_revised_alert
        )

        self.area_reviser = AreaReviser(config, self.scale, field_renderer, self.area_rule, self.classify_values)

        self._output_builder = OutputBuilder(config, self.classifier.labeler)
        self._command_handler = CommandHandler(
            config=config,
            series_registry=self.series_registry,
            stream_clock=self.stream_clock,
            sonde_checker=self.sonde_checker,
            classifier=self.classifier,
            alert_manager=self.alert_manager,
            incident_stage=self.incident_stage,
        )
        self._edit_handler = EditCommandHandler(
            variables, partial(resolve_station, config, self.series_registry), self.edit_log, self.reviser
        )
        self._view_builder = ViewBuilder(
            config=config,
            series_registry=self.series_registry,
            station_values=self.station_values,
            classifier=self.classifier,
            incident_registry=self.incident_stage.registry,
            alert_manager=self.alert_manager,
            latest_results=self.latest_results,
        )
        self._changed_view_keys = set(_VIEW_KEYS)

    def process_messages(self, messages: MessageBatch, history: HistoryReader) -> PipelineOutput:
        readings, rejected = self._decoder.decode_messages(messages)
        output = self.process_readings(readings, history)
        output.rejected[:0] = rejected
        if missed_frame_count := self.frame_counters.count_missed_frames(messages):
            output.counts["missed_frames"] = missed_frame_count
        return output

    def process_readings(self, readings: Readings, history: HistoryReader) -> PipelineOutput:
        """Run decoded readings through the stages. `ReadingBatch` lists the result of each."""
        output = self.process_batch(self.deduplicator.deduplicate_readings(readings, history))
        self.deduplicator.station_limit.move_notifications(output.tables)
        return output

    def process_batch(self, batch: ReadingBatch) -> PipelineOutput:
        self.edit_log.apply_edits(batch)
        self.series_registry.assign_series(batch)
        self.reviser.mark_late_rows(batch, self.deduplicator.preexisting_max_time_s)
        self.event_time_tracker.assign_event_times(batch)
        self.stream_clock.assign_clock_times(batch)
        self.value_checker.flag_values(batch)
        self.scale.assign_classes(batch)
        self._classify_and_sample_areas(batch)
        self.area_reviser.mark_past_rows(batch)
        self.estimator.estimate_batch(batch)
        log_rows, record_rows = self._evaluate_alert_rules(batch)
        self.latest_results.update_results(batch)
        if len(batch):
            self._changed_view_keys.update(_VIEW_KEYS)
        output = self._output_builder.build_output(batch)
        output.tables |= self.edit_log.pop_new_rows() | self.reviser.pop_due_snapshots()
        return self._add_alert_tables(output, log_rows, record_rows)

    def has_stale_results(self) -> bool:
        return bool(self._edit_handler.queue or self.reviser.stale_series_count or self.area_reviser.has_stale_periods)

    def revise_next_page(self, history: HistoryReader) -> PipelineOutput:
        if self._edit_handler.queue:
            return self._edit_handler.process_next_page(history)
        alert_editor = AlertRecordEditor(self.alert_manager, history)
        tables = {}
        if self.reviser.stale_series_count:
            tables = self.reviser.revise_next_page(history, alert_editor)
            if "results" in tables:
                self.area_reviser.mark_times(tables["results"]["time"])
        elif self.area_reviser.has_stale_periods:
            tables = {"areas": self.area_reviser.revise_next_page(history, alert_editor, self.stream_clock.watermark_s)}
        return self.announce_revised_alerts(PipelineOutput(tables), *alert_editor.build_tables())

    def announce_revised_alerts(self, output: PipelineOutput, log_rows: Table, record_rows: Table) -> PipelineOutput:
        self.incident_stage.apply_revision(parse_alert_table(log_rows), self.reviser)
        self._changed_view_keys.add("bay")
        if get_row_count(log_rows):
            # No reading resolves the alert of an inactive station, so a revision finds it firing.
            resolutions = self._resolve_inactive_alerts(include_current=True)
            self.incident_stage.apply_alert_rows(parse_alert_table(resolutions))
            log_rows = concatenate_tables([log_rows, resolutions])
            record_rows = concatenate_tables([record_rows, resolutions])
        return self._add_alert_tables(output, build_log_table(log_rows, self.incident_stage.clock_s), record_rows)

    def apply_config_changes(self) -> None:
        for window in self.edit_log.pop_changed_maintenance():
            stations = [window.station] if window.station else list(self.series_registry.series_by_station)
            self.reviser.mark_stations_stale(stations, window.start_us, window.end_us)

    def _rerun_readings(self, readings: Readings, series_indices: np.ndarray) -> RerunResult:
        """Run stored readings through `_REVISED_STAGES`, whose state the reviser has set to that of their time."""
        batch = ReadingBatch.from_stored_readings(readings)
        batch.series_indices = series_indices
        batch.series_count = len(self.series_registry)
        self.edit_log.apply_edits(batch)
        self.event_time_tracker.assign_event_times(batch)
        self.value_checker.flag_values(batch)
        self.scale.assign_classes(batch)
        transitions = self.threshold_rules.evaluate_batch(batch)
        self.latest_results.replace_revised_results(batch)
        self.incident_stage.add_rerun_batch(batch)
        self.station_values.replace_revised_values(batch)
        return RerunResult(self._output_builder.build_measured_columns(batch), transitions)

    def execute_edit(self, command: Command, now: float, history: HistoryReader) -> PipelineOutput:
        # The revision that follows is announced at this time. Only a tick sets the clock back.
        self.incident_stage.set_wall_time(max(now, self.incident_stage.clock_s))
        self._edit_handler.enqueue_command(command, now)
        return self._edit_handler.process_next_page(history)

    def _add_alert_tables(
        self, output: PipelineOutput, log_rows: Table = _NO_LOG_ROWS, record_rows: Table = _NO_RECORD_ROWS
    ) -> PipelineOutput:
        """Add rows to `alert_log` and to `alerts`, and the output of the incident stage. Every alert passes here."""
        output.tables["alerts"] = record_rows
        output.tables["alert_log"] = log_rows
        output.tables |= self.incident_stage.take_tables()
        output.next_tick_s = self.incident_stage.next_evaluation_s
        return output

    def _classify_and_sample_areas(self, batch: ReadingBatch) -> None:
        """Record the station values, and split the batch so that an area sample uses the map from before its row."""
        results = []
        start_row = 0
        for row, snapshot, is_periodic in self.station_values.record_batch(batch, self.area_rule.is_hold_pending):
            send_heartbeat()
            if not can_sample_areas(snapshot, self.field_renderer.has_mask):
                continue
            self.field_renderer.learn_snapshot(snapshot)
            areas_km2 = None
            if self.field_renderer.has_mask:
                if row > start_row:
                    results += self.classifier.predict_and_learn_rows(batch, start_row, row)
                    start_row = row
                areas_km2 = self.field_renderer.compute_class_areas(snapshot, self.classifier.classify_values)
            batch.area_samples.append(self.area_rule.evaluate_sample(row, snapshot, areas_km2, is_periodic=is_periodic))
        results += self.classifier.predict_and_learn_rows(batch, start_row, len(batch))
        batch.classification = ClassificationResult.concatenate_parts(results)

    def _evaluate_alert_rules(self, batch: ReadingBatch) -> tuple[Table, Table]:
        """Return the rows for `alert_log` and for `alerts`."""
        transitions = []
        for rule in self._alert_rules:
            transitions += rule.evaluate_batch(batch)
        # The revision of a late row decides its alerts.
        transitions = [
            (row, transition)
            for row, transition in transitions
            if not (batch.event_times[row]["interval_s"] < 0 and self.threshold_rules.is_revised_alert(transition.key))
        ]
        transitions.sort(key=itemgetter(0))
        applied = [(row, self.alert_manager.apply_transition(transition)) for row, transition in transitions]
        new_rows = [(row, alert_row) for row, alert_row in applied if alert_row]
        announcement_times_s = self.incident_stage.process_batch(batch, new_rows)
        if not new_rows:
            return _NO_LOG_ROWS, _NO_RECORD_ROWS
        alert_rows = [alert_row for _, alert_row in new_rows]
        return build_log_table(build_alert_table(alert_rows), announcement_times_s), build_record_table(alert_rows)

    def handle_tick(self, now: float, *, is_starting: bool = False) -> PipelineOutput:
        incident_stage = self.incident_stage
        incident_stage.set_wall_time(now, is_starting=is_starting)
        inactive_alerts = self._resolve_inactive_alerts(include_current=is_starting)
        if incident_stage.is_starting_up:
            incident_stage.handle_tick(parse_alert_table(inactive_alerts), is_starting=is_starting)
            return self._add_alert_tables(PipelineOutput(), build_log_table(inactive_alerts, now), inactive_alerts)
        renotified_alerts = self.alert_manager.renotify_unsilenced_alerts(now, self.stream_clock.watermark_s)
        no_data_alerts = self.alert_manager.apply_transitions(self.no_data_rule.evaluate_tick(now))
        if self.alert_manager.active_alerts:
            self._changed_view_keys.add("bay")
        record_rows = concatenate_tables([inactive_alerts, no_data_alerts])
        incident_stage.handle_tick(parse_alert_table(record_rows))
        log_rows = build_log_table(concatenate_tables([renotified_alerts, record_rows]), now)
        return self._add_alert_tables(PipelineOutput(), log_rows, record_rows)

    def _resolve_inactive_alerts(self, *, include_current: bool) -> Table:
        """Resolve the alerts of stations and sensors that the config makes inactive, since no reading will."""
        transitions = []
        for key, series_index, time_s in self.incident_stage.find_inactive_alerts(include_current=include_current):
            self.threshold_rules.reset_alert(key, series_index)
            self.learned_rules.reset_alert(key, series_index)
            transitions.append(AlertTransition(time_s, key, False, np.nan, "The station or its sensor is inactive."))
        return self.alert_manager.apply_transitions(transitions)

    def finish_replay(self) -> PipelineOutput:
        """Return the notifications that a live stream would send after the last reading."""
        self.incident_stage.finish_replay()
        return self._add_alert_tables(PipelineOutput())

    def execute_command(self, command: Command, now: float) -> tuple[str, PipelineOutput]:
        if command.action == "test":
            self.incident_stage.send_test_notification(now)
            test_rows = build_test_alert_table(command.station, now, self.alert_manager.allocate_alert_id())
            return "Sent a test alert.", self._add_alert_tables(
                PipelineOutput(), build_log_table(test_rows, now), test_rows
            )
        outcome = self._command_handler.execute_command(command, now)
        self._changed_view_keys.update(_VIEW_KEYS)
        self.field_renderer.invalidate_views()
        self.incident_stage.request_evaluation()
        return outcome, self._add_alert_tables(PipelineOutput())

    def classify_values(self, values: np.ndarray) -> np.ndarray:
        """Return the class of each row of `values` (rows, variables) by the current map, without learning."""
        return self.classifier.classify_values(values)

    def get_time_to_next_result_s(self) -> float:
        return float("inf")

    def get_changed_views(self, *, include_unchanged: bool = False) -> dict[str, View]:
        views = {}
        if include_unchanged or "map" in self._changed_view_keys:
            views["map"] = self._view_builder.build_map_view()
        if include_unchanged or "bay" in self._changed_view_keys:
            views["bay"] = self._view_builder.build_bay_view()
        self._changed_view_keys.clear()
        return views

    def create_view_renderer(self, *, include_unchanged: bool = False) -> ViewRenderer | None:
        render_views = self.field_renderer.create_view_renderer(include_unchanged)
        if render_views is None:
            return None
        return partial(render_views, self.classifier.create_frozen_classifier())

    def get_views_at(self, history: HistoryReader, time: np.datetime64) -> dict[str, View]:
        bay_view = self._view_builder.build_bay_view_at(history, time)
        field_views = self.field_renderer.get_views_at(history, time, self.classifier.create_frozen_classifier())
        return {"bay": bay_view} | field_views

    def get_status(self) -> dict[str, Any]:
        newest_time_s = self.latest_results.results["time_s"].max(initial=-np.inf)
        return {
            "stations": len(self.series_registry.series_by_station),
            "newest_reading": f"{np.datetime64(round(newest_time_s), 's')}Z" if np.isfinite(newest_time_s) else None,
            "learned": self.classifier.map.learned_count,
            "frozen": self.classifier.is_frozen,
            "revising": self.reviser.stale_series_count,
            "firing": len(self.alert_manager.active_alerts),
            "scores": self.estimator.summarize_scores(),
            "problems": self.field_renderer.get_problems() + self.estimator.get_problems(),
        }

    def get_state(self) -> CheckpointState:
        return {
            "version": get_format_version(MIGRATIONS),
            "units": self._get_normalized_units(),
            "class_names": self.classifier.labeler.class_names,
            **super().get_state(),
        }

    def load_state(self, state: CheckpointState) -> None:
        state = migrate_state(state, MIGRATIONS)
        self._validate_stored_units(state["units"])
        super().load_state(state)
        # The config may have changed since the checkpoint.
        if state["class_names"] != self.classifier.labeler.class_names:
            self.latest_results.clear_classes()
        # The first tick resolves the alerts of inactive stations.
        self.alert_manager.retain_alerts(
            lambda key: (
                not self.config.is_active(key.station, key.variable)
                or any(rule.can_fire(key) for rule in self._alert_rules)
            )
        )
        self._changed_view_keys.update(_VIEW_KEYS)

    def load_state_without_model(self, state: CheckpointState) -> None:
        """Load everything but what has been learned, which stays as it is in this new pipeline."""
        new_state = self.get_state()
        self.load_state(migrate_state(state, MIGRATIONS) | {key: new_state[key] for key in _MODEL_STAGES})
        self.latest_results.clear_neurons()

    def _get_normalized_units(self) -> dict[str, str]:
        return {
            name: normalize_unit(variable.unit) or variable.unit for name, variable in self.config.variables.items()
        }

    def _validate_stored_units(self, stored_units: Mapping[str, str]) -> None:
        for variable, unit in self._get_normalized_units().items():
            stored_unit = stored_units.get(variable, unit)
            if stored_unit != unit:
                raise ConfigError(
                    f'variables.{variable}: the stored results are in "{stored_unit}", but the config gives "{unit}". '
                    "Change it back, or give the variable another name."
                )
