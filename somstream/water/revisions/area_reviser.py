"""Recompute `areas` and `bay_share` in past periods whose readings have changed, or arrived after they were sampled.

The stored results of such a period pass through the same sampler and rule as live readings. Cells are classified by the
present map. The rule's *memory* is the longer of `hold_h` and `clear_h`. A run starts that long before its period, or
at the rule's last transition if that is later, because no hold that matters can have begun earlier. It ends at least
that long after its period, once it agrees with the record on whether the alert is firing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, Codec, Stored
from somstream.core.pipeline import HistoryReader
from somstream.core.table import TIME_DTYPE, Table, build_tombstones, concatenate_tables, get_row_count
from somstream.core.time_units import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, MICROSECONDS_PER_SECOND
from somstream.water.alerts.area_rule import AREA_ALERT_KEY, AreaFractionRule, can_sample_areas
from somstream.water.alerts.manager import parse_alert_table
from somstream.water.batch import AreaSample, ReadingBatch
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.stream import WaterConfig
from somstream.water.fields.renderer import FieldRenderer
from somstream.water.revisions.alert_record import AlertRecordEditor
from somstream.water.revisions.reviser import PAGE_ROW_COUNT
from somstream.water.revisions.stale_periods import MAX_TIME_US, MIN_TIME_US, decode_run, encode_run, merge_periods
from somstream.water.transitions import AlertTransition

# How long after its time a value can still be part of a sample.
_INFLUENCE_DAYS_BY_SAMPLING = {"continuous": 1, "survey": 100}
# A sample with a mask interpolates every variable, which takes milliseconds.
_MAX_MASKED_SAMPLES_PER_PAGE = 16
_MAX_SAMPLES_PER_PAGE = 128


@dataclass
class _AreaRun:
    """The revision of one stale period. The rule has been rerun from `start_us` to before `cursor_us`."""

    period: list[int]
    start_us: int
    cursor_us: int
    is_firing_at_start: bool
    rule_state: CheckpointState
    # They are applied together when the run ends, so the record of alerts is never half revised.
    transitions: list[AlertTransition] = field(default_factory=list)


_RUN_CODEC = Codec(lambda run: run and encode_run(run), lambda state, _current: state and decode_run(_AreaRun, state))


class AreaReviser(Checkpointable):
    """`stale_periods` are [start, stop] in microseconds. `stop` is exclusive."""

    STATE = {"stale_periods": "_stale_periods", "run": Stored("_run", _RUN_CODEC)}

    def __init__(
        self,
        config: WaterConfig,
        scale: TrophicScale,
        field_renderer: FieldRenderer,
        live_rule: AreaFractionRule,
        classify_values: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._stale_periods: list[list[int]] = []
        self._run: _AreaRun | None = None
        self._config = config
        self._scale = scale
        self._field_renderer = field_renderer
        self._live_rule = live_rule
        self._classify_values = classify_values
        self._period_us = max(round(config.field.census_h * MICROSECONDS_PER_HOUR), 1)
        self._influence_us = _INFLUENCE_DAYS_BY_SAMPLING[config.sampling] * MICROSECONDS_PER_DAY
        rule_config = config.alerts.bay_share
        has_holds = rule_config.enabled and config.sampling != "survey"
        self._memory_us = round(max(rule_config.hold_h, rule_config.clear_h) * MICROSECONDS_PER_HOUR) * has_holds

    @property
    def has_stale_periods(self) -> bool:
        return bool(self._run or self._stale_periods)

    def mark_past_rows(self, batch: ReadingBatch) -> None:
        """Mark the rows that are from an earlier sampling period than the stream's watermark."""
        period_s = self._period_us / MICROSECONDS_PER_SECOND
        is_past = batch.times_s < np.floor(batch.event_times["stream_watermark_s"] / period_s) * period_s
        if np.count_nonzero(is_past):
            self.mark_times(batch.readings.time[is_past])

    def mark_times(self, times: np.ndarray) -> None:
        if self._config.field.enabled:
            starts_us = (np.unique(times.view(np.int64) // self._period_us) * self._period_us).tolist()
            periods = [[start_us, start_us + self._period_us + self._influence_us] for start_us in starts_us]
            self._stale_periods = merge_periods(self._stale_periods + periods)

    def revise_next_page(self, history: HistoryReader, alert_editor: AlertRecordEditor, watermark_s: float) -> Table:
        """Advance the run by one page, and return the rows for `areas`. The changes to alerts go to `alert_editor`."""
        run = self._run = self._run or self._start_run(history, alert_editor)
        rule = AreaFractionRule(self._config, self._scale)
        rule.load_state(run.rule_state)
        start_us = run.cursor_us
        samples, run.cursor_us = self._sample_page(history, rule, run, watermark_s)
        run.rule_state = rule.get_state()
        run.transitions += [sample.transition for sample in samples if sample.transition]
        if run.cursor_us == MAX_TIME_US:
            self._live_rule.load_state(run.rule_state)
        if run.cursor_us == MAX_TIME_US or self._has_converged(history, run):
            run_start, run_end = np.array([run.start_us, run.cursor_us - 1], TIME_DTYPE)
            alert_editor.replace_transitions(run_start, run_end, run.transitions, self._live_rule.can_fire)
            self._run = None

        start, stop = np.array([max(start_us, run.period[0]), min(run.cursor_us, run.period[1])], TIME_DTYPE)
        samples = [sample for sample in samples if sample.is_periodic and start <= sample.time < stop]
        old_rows = history.get_rows_between("areas", start, stop - 1)
        tables = [build_tombstones(old_rows)] if old_rows else []
        return concatenate_tables(tables + ([rule.build_area_table(samples)] if samples else []))

    def _start_run(self, history: HistoryReader, alert_editor: AlertRecordEditor) -> _AreaRun:
        period = self._stale_periods.pop(0)
        # The periods that the run would reach anyway are part of it.
        while self._stale_periods and self._stale_periods[0][0] <= period[1] + 2 * self._memory_us:
            period = [period[0], self._stale_periods.pop(0)[1]]
        start_us = period[0] - self._memory_us
        if stored_transitions := _read_transitions(history, start_us, period[0]):
            start_us = round(stored_transitions[-1].time_s * MICROSECONDS_PER_SECOND) + 1
        rule = AreaFractionRule(self._config, self._scale)
        start = np.datetime64(start_us, "us")
        is_firing = rule.can_fire(AREA_ALERT_KEY) and alert_editor.is_firing_before(AREA_ALERT_KEY, start)
        if is_firing:
            rule.resume_alert()
        return _AreaRun(period, start_us, start_us, is_firing, rule.get_state())

    def _sample_page(
        self, history: HistoryReader, rule: AreaFractionRule, run: _AreaRun, watermark_s: float
    ) -> tuple[list[AreaSample], int]:
        """Pass the next samples through `rule`. Return them and the new cursor, which at the present is MAX_TIME_US."""
        start = np.datetime64(run.cursor_us, "us")
        present = np.datetime64(round(max(watermark_s * MICROSECONDS_PER_SECOND, MIN_TIME_US)), "us")
        one_day = np.timedelta64(1, "D")
        # The preceding page gives each station its position, its interval and its last values.
        first_time = history.find_page_boundary("results", start - one_day, PAGE_ROW_COUNT // 2, reverse=True)
        page_end = history.find_page_boundary("results", start + one_day, PAGE_ROW_COUNT // 2)
        is_last_page = page_end is None or page_end >= present
        results = history.get_rows_between("results", first_time, present if is_last_page else page_end)

        # A sample is taken when the next row arrives, so the one at the page's last time belongs to the next page.
        stop_us = MAX_TIME_US
        if page_end is not None and not is_last_page:
            stop_us = int(results["time"][-1].astype(np.int64)) if get_row_count(results) else MIN_TIME_US
            stop_us = stop_us if stop_us > run.cursor_us else int(page_end.astype(np.int64))
        min_run_stop_us = run.period[1] + self._memory_us
        stop_us = min(stop_us, min_run_stop_us) if run.cursor_us < min_run_stop_us else stop_us

        renderer = self._field_renderer
        sample_limit = _MAX_MASKED_SAMPLES_PER_PAGE if renderer.has_mask else _MAX_SAMPLES_PER_PAGE
        samples: list[AreaSample] = []
        for snapshot, is_periodic in renderer.station_values.iter_stored_samples(results, rule.is_hold_pending):
            time_us = int(snapshot.time.astype(np.int64))
            if time_us >= stop_us:
                return samples, stop_us
            if time_us < run.cursor_us or not can_sample_areas(snapshot, renderer.has_mask):
                continue
            areas_km2 = renderer.compute_class_areas(snapshot, self._classify_values) if renderer.has_mask else None
            samples.append(rule.evaluate_sample(0, snapshot, areas_km2, is_periodic=is_periodic))
            if len(samples) == sample_limit:
                return samples, time_us + 1
        has_reached_present = is_last_page and present.astype(np.int64) <= stop_us
        return samples, MAX_TIME_US if has_reached_present else stop_us

    def _has_converged(self, history: HistoryReader, run: _AreaRun) -> bool:
        if run.cursor_us < run.period[1] + self._memory_us:
            return False
        stored_transitions = _read_transitions(history, run.start_us, run.cursor_us)
        was_firing, is_firing = (
            transitions[-1].is_firing if transitions else run.is_firing_at_start
            for transitions in (stored_transitions, run.transitions)
        )
        return was_firing == is_firing or not self._live_rule.can_fire(AREA_ALERT_KEY)


def _read_transitions(history: HistoryReader, start_us: int, stop_us: int) -> list[AlertTransition]:
    table = history.get_rows_between("alerts", *np.array([start_us, stop_us - 1], TIME_DTYPE))
    return [row.transition for row in parse_alert_table(table) if row.transition.key == AREA_ALERT_KEY]
