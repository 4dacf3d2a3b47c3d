"""Compute the metrics that the header displays in large type."""

from typing import Literal, NamedTuple

import numpy as np

from somstream.console.model.formatting import format_number
from somstream.console.model.local_time import format_local_time, format_zone
from somstream.console.model.state import ConsoleState
from somstream.console.model.triage import get_alert_rows
from somstream.core.view_schemas import BayView, MapView, TrialsView


class SummaryMetric(NamedTuple):
    """`color_role` names a color of the theme."""

    value: str
    caption: str
    color_role: Literal["text", "good", "warning", "danger", "accent"] = "text"


def compute_summary_metrics(state: ConsoleState) -> list[SummaryMetric]:
    if state.live_bay:
        # A narrow window omits the last metrics, so the live count comes first.
        return [
            *_compute_alert_metrics(state.live_bay, is_live=state.is_live),
            *_compute_time_metrics(state, state.live_bay),
            *(_compute_bay_metrics(state, state.bay) if state.bay else []),
        ]
    if state.trials and state.trials.counts.any():
        return _compute_trial_metrics(state.trials)
    if state.map and state.source_kind == "model":
        return _compute_model_metrics(state.map)
    return []


def _compute_bay_metrics(state: ConsoleState, bay: BayView) -> list[SummaryMetric]:
    station_caption = f"stations {bay.classes[bay.alert_from]}"
    if bay.alert_from < len(bay.classes) - 1:
        station_caption += " or worse"
    if any(scale.classes[scale.alert_from] != bay.classes[bay.alert_from] for scale in bay.groups.values()):
        station_caption = "stations in an alerting class"
    is_reporting = bay.stations["silent"] == 0
    class_indices = bay.class_indices[is_reporting]
    alert_from = np.array([scale.alert_from for scale in bay.station_scales], int)[is_reporting]
    exceeding_count = int((class_indices >= alert_from).sum())
    known_count = int((class_indices >= 0).sum())
    unknown_count = len(class_indices) - known_count
    metrics = []
    if known_count or not unknown_count:
        station_value = f"{exceeding_count:,} of {known_count:,}"
        metrics.append(SummaryMetric(station_value, station_caption, "warning" if exceeding_count else "text"))
    if unknown_count:
        noun = "station" if unknown_count == 1 else "stations"
        metrics.append(SummaryMetric(f"{unknown_count:,}", f"{noun} of unknown class"))

    # `alert_from` does not apply to the classes of a model file.
    areas_km2 = (state.trophic.areas_km2 if state.trophic and state.trophic.classes == bay.classes else None) or []
    total_area_km2 = sum(areas_km2)
    if total_area_km2 > 0:
        exceeding_fraction = sum(areas_km2[bay.alert_from :]) / total_area_km2
        caption = f"of {format_number(total_area_km2, 'km²')}"
        metrics.append(SummaryMetric(f"{exceeding_fraction:.0%}", caption, "warning" if exceeding_fraction else "text"))

    return metrics


def _compute_alert_metrics(live_bay: BayView, *, is_live: bool) -> list[SummaryMetric]:
    """Count the alerts that are firing now, also while the user looks back."""
    suffix = "" if is_live else " now"
    alerts = get_alert_rows(live_bay)
    open_count = sum(alert.is_open for alert in alerts)
    caption = ("open alert" if open_count == 1 else "open alerts") + suffix
    metrics = [SummaryMetric(f"{open_count:,}", caption, "danger" if open_count else "good")]
    if hypoxic_count := len({alert.station for alert in alerts if alert.is_hypoxia}):
        metrics.append(SummaryMetric(f"{hypoxic_count:,}", f"hypoxic{suffix}", "danger"))
    return metrics


def _compute_time_metrics(state: ConsoleState, live_bay: BayView) -> list[SummaryMetric]:
    time_s = live_bay.time if state.history_time_s is None else state.history_time_s
    if time_s is None:
        return []
    time_text = format_local_time(time_s, state.zone)
    zone_name = format_zone(state.zone, time_s)
    if state.is_live:
        return [SummaryMetric(time_text, f"latest reading, {zone_name}")]
    is_loaded = state.history.is_playing or state.loaded_history_time_s == time_s
    return [SummaryMetric(time_text, f"as it was then, {zone_name}" if is_loaded else "fetching…", "accent")]


def _compute_trial_metrics(trials: TrialsView) -> list[SummaryMetric]:
    return [_compute_auc_metric(trials), SummaryMetric(f"{trials.counts.sum():,}", "trials learned")]


def _compute_auc_metric(trials: TrialsView) -> SummaryMetric:
    if trials.auc is None or trials.auc_interval is None:
        return SummaryMetric("–", "AUC needs more trials")
    low, high = trials.auc_interval
    interval = f"{low:.2f} to {high:.2f}"
    if trials.at_chance:
        verdict = "Confounded" if trials.confounded else "Inconclusive" if low > 0.5 else "At chance"
        return SummaryMetric(verdict, f"AUC {trials.auc:.2f}, {interval}", "warning")
    return SummaryMetric(f"{trials.auc:.2f}", f"AUC, {interval}", "good")


def _compute_model_metrics(map_view: MapView) -> list[SummaryMetric]:
    return [
        SummaryMetric(f"{(map_view.labels >= 0).sum():,} of {map_view.neuron_count:,}", "neurons named"),
        SummaryMetric(f"{len(map_view.classes)}", "classes"),
        SummaryMetric(f"{len(map_view.features)}", "variables"),
    ]
