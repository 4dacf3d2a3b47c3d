"""The `map` and `bay` views. The field views are built by `fields.renderer`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from somstream.core.pipeline import HistoryReader, View
from somstream.core.table import TIME_DTYPE, Table, create_missing_column, get_row_count, select_rows
from somstream.core.view_schemas import BayView, LimitView, MapView, ScaleView, build_view, nest_view
from somstream.water.alerts.manager import AlertManager
from somstream.water.alerts.no_data_rule import NO_DATA_RULE_NAME
from somstream.water.batch import convert_to_datetimes
from somstream.water.classification.classifier import ReadingClassifier
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.limits import find_limits
from somstream.water.config.stations import DEFAULT_GROUP
from somstream.water.config.stream import WaterConfig
from somstream.water.history.alert_columns import AlertAnnotator
from somstream.water.incidents.grouping import IncidentRegistry
from somstream.water.latest_results import LatestResults
from somstream.water.quality.flags import FLAG_FAIL
from somstream.water.series import SeriesRegistry
from somstream.water.station_groups import find_group_indices
from somstream.water.station_values import LatestStationValues

# A historical view shows each station's newest result within this period.
_LOOKBACK_BY_SAMPLING = {"continuous": np.timedelta64(24, "h"), "survey": np.timedelta64(45, "D")}


@dataclass(frozen=True)
class ViewBuilder:
    """Builds views from the state of the stages, which it only reads."""

    config: WaterConfig
    series_registry: SeriesRegistry
    station_values: LatestStationValues
    classifier: ReadingClassifier
    incident_registry: IncidentRegistry
    alert_manager: AlertManager
    latest_results: LatestResults

    @cached_property
    def _annotator(self) -> AlertAnnotator:
        return AlertAnnotator(self.config)

    @cached_property
    def _group_scales(self) -> list[TrophicScale]:
        return [TrophicScale(config) for config in self.config.group_configs.values()]

    @cached_property
    def _scale_views(self) -> dict[str, View]:
        return {group: _build_scale_view(config) for group, config in self.config.group_configs.items()}

    def build_map_view(self) -> View:
        classifier = self.classifier
        labels, is_pinned = classifier.compute_neuron_labels()
        winners = self.latest_results.recent_winners
        view = build_view(
            MapView,
            **classifier.map.build_view(),
            kind="water",
            features=list(self.config.variables),
            units=self._get_units(),
            weights=classifier.weights,
            classes=classifier.labeler.class_names,
            labels=labels,
            pinned=is_pinned,
            frozen=classifier.is_frozen,
            learned=classifier.map.learned_count,
            recent={
                "time": convert_to_datetimes(winners["time_s"]),
                "name": self._get_station_names(winners["series_index"].tolist()),
                "neuron": winners["neuron"],
            },
        )
        if classifier.map.kind == "kmer" and len(winners):
            newest_values = self.latest_results.values["value"][winners["series_index"][-1:]]
            features = classifier.scaler.transform_with_margins(newest_values)
            view["active"] = classifier.map.compute_activations(features)[0]
        return view

    def build_bay_view(self) -> View:
        time_s = max(self.latest_results.results["time_s"].tolist(), default=None)
        alerts = self._annotator.annotate_live_alerts(
            self.alert_manager.build_active_alert_table(), self.incident_registry, self.latest_results
        )
        return self._assemble_bay_view(time_s, self._build_station_table(), alerts)

    def build_bay_view_at(self, history: HistoryReader, time: np.datetime64) -> View:
        """Return the stations and alerts as they were at `time`."""
        results = history.get_rows_between("results", time - _LOOKBACK_BY_SAMPLING[self.config.sampling], time)
        stations = select_rows(self._build_station_table(), slice(0))
        if get_row_count(results):
            newest_row_by_station = {station: row for row, station in enumerate(results["station"].tolist())}
            rows = sorted(newest_row_by_station.values())
            stations = {
                name: results[name][rows] if name in results else create_missing_column(len(rows), column.dtype)
                for name, column in stations.items()
            }
        alert_manager = AlertManager.from_alert_table(history.get_rows_between("alerts", None, time))
        time_s = float(time.astype(TIME_DTYPE).astype(np.int64)) / 1e6
        alerts = self._annotator.annotate_stored_alerts(
            alert_manager.build_active_alert_table(), history.get_rows_between("incidents")
        )
        return self._assemble_bay_view(time_s, stations, alerts)

    def _build_station_table(self) -> Table:
        """Return one row per station, from its series with the newest result."""
        times_s = self.latest_results.results["time_s"].tolist()
        series_indices = [
            max(station_series, key=times_s.__getitem__)
            for station_series in self.series_registry.series_by_station.values()
        ]
        results = self.latest_results.results[series_indices]
        values = self.latest_results.values[series_indices]
        class_names = self.classifier.labeler.get_class_name_lookup()
        table = {
            "time": convert_to_datetimes(results["time_s"]),
            "station": self._get_station_names(series_indices),
            "neuron": results["neuron"],
            "state": class_names[results["trophic_class"]],
            "map_class": class_names[results["map_class"]],
        }
        for column, variable in enumerate(self.config.variables):
            table[variable] = values["value"][:, column]
            table[f"{variable}_flag"] = values["flag"][:, column]
        return table

    def _assemble_bay_view(self, time_s: float | None, stations: Table, alerts: Table) -> View:
        station_names = stations["station"].tolist()
        lats, lons = np.array([self.station_values.get_position(name) for name in station_names]).reshape(-1, 2).T
        silent_stations = set(alerts["station"][(alerts["rule"] == NO_DATA_RULE_NAME) & (alerts["variable"] == "")])
        is_silent = np.array([name in silent_stations for name in station_names], bool)
        return build_view(
            BayView,
            time=time_s,
            variables=list(self.config.variables),
            units=self._get_units(),
            timezone=self.config.timezone,
            sampling=self.config.sampling,
            **self._scale_views[DEFAULT_GROUP],
            groups={group: nest_view(self._scale_views[group]) for group in self.config.groups},
            stations=stations | self._build_group_columns(stations) | {"lat": lats, "lon": lons, "silent": is_silent},
            alerts=alerts,
        )

    def _build_group_columns(self, stations: Table) -> Table:
        """Return each station's `name` and `group`, and its `state` and `excess` by the scale of that group."""
        group_indices = find_group_indices(self.config, stations["station"])
        usable_values = np.column_stack(
            [np.where(stations[f"{name}_flag"] == FLAG_FAIL, np.nan, stations[name]) for name in self.config.variables]
        )
        states = stations["state"].copy()
        excess = np.empty(len(states))
        for group_index in set(group_indices.tolist()):
            scale = self._group_scales[group_index]
            rows = group_indices == group_index
            classes, excess_by_bound = scale.compute_class_and_excess(usable_values[rows])
            excess[rows] = excess_by_bound[:, scale.alert_from - 1]
            if group_index:
                states[rows] = np.array([*scale.class_names, ""], object)[classes]
        return {
            "name": np.array([self.config.get_station_name(station) for station in stations["station"]], object),
            "group": np.array(list(self.config.group_configs), object)[group_indices],
            "state": states,
            "excess": excess,
        }

    def _get_station_names(self, series_indices: list[int]) -> np.ndarray:
        return np.array([self.series_registry.stations[index] for index in series_indices], object)

    def _get_units(self) -> list[str]:
        return [variable.unit for variable in self.config.variables.values()]


def _build_scale_view(config: WaterConfig) -> View:
    classes = config.scale.classes
    limits = [
        build_view(
            LimitView, name=limit.name, variable=limit.variable, threshold=limit.threshold, is_upper=limit.is_upper
        )
        for limit in find_limits(config)
        if limit.name in config.alerts.rules or limit.name == "hypoxia"
    ]
    return build_view(
        ScaleView,
        classes=classes,
        alert_from=classes.index(config.scale.alert_from),
        bounds=config.bounds,
        limits=[nest_view(limit) for limit in limits],
    )
