"""The fields of a water stream: a raster of each variable, the trophic raster, and the area in each class.

Only `learn_snapshot` changes the stream's state. Views interpolate the full grid, with estimates for silent stations.
An area sample classifies only a fixed subset of its cells, from measurements alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from somstream.core.pipeline import HistoryReader, View
from somstream.core.table import get_row_count
from somstream.core.view_schemas import TROPHIC_VIEW_KEY, FieldView, GridView, TrophicView, build_view
from somstream.fields.method_selection import MethodConstraints
from somstream.fields.water_mask import WaterMask
from somstream.water.batch import StationSnapshot
from somstream.water.classification.classifier import FieldClassifier
from somstream.water.config.stream import WaterConfig
from somstream.water.estimation.silent_stations import SilentStationEstimator
from somstream.water.fields.geometry import FieldGeometry, compute_geometry, format_station_names
from somstream.water.fields.layout import RasterLayout
from somstream.water.fields.rasters import (
    CellClassifier,
    FieldRaster,
    FieldVariable,
    classify_cells,
    compute_class_areas,
    interpolate_sample_cells,
)
from somstream.water.station_values import LatestStationValues
from somstream.water.variables import KNOWN_VARIABLES

# A historical field is rebuilt from the first of these periods that has enough rows, or else from the last.
_LOOKBACK_DAYS = (1, 10, 40, 120, 400)
_SUFFICIENT_ROW_COUNT = 100_000


@dataclass
class _RasterCache:
    """The rasters of the last rendering by variable, with the inputs from which they were computed."""

    geometry_key: object = None
    rasters: dict[str, FieldRaster] = field(default_factory=dict)
    input_keys: dict[str, object] = field(default_factory=dict)


class FieldRenderer:
    """`variables` has one item per configured variable, which is None for a variable that has no field."""

    def __init__(
        self,
        config: WaterConfig,
        class_names: Sequence[str],
        station_values: LatestStationValues,
        mask: WaterMask | None,
    ) -> None:
        self.config = config.field
        self.classes = list(class_names)
        self.variables = [_create_field_variable(config, name) for name in config.variables]
        self.station_values = station_values
        self._variable_names = list(config.variables)
        self.silent_stations = SilentStationEstimator(self._variable_names)
        self._estimates_silent_stations = config.estimates.enabled
        self._mask = mask
        self._cached_geometry: tuple[bytes, FieldGeometry] | None = None
        self._raster_cache = _RasterCache()
        self._rendered_revision: int | None = None

    @property
    def has_mask(self) -> bool:
        """Without a mask, the grid includes land, so no area is stated."""
        return self._mask is not None

    def compute_class_areas(self, snapshot: StationSnapshot, classify: CellClassifier) -> np.ndarray:
        """Return the area of each class in km², followed by the area of the water whose class is unknown."""
        geometry = self.get_geometry(snapshot)
        assert geometry.water_mask is not None
        cell_values = interpolate_sample_cells(geometry, self.variables, snapshot.values)
        cell_classes = np.where(np.isnan(cell_values).all(axis=1), -1, classify(cell_values))
        return compute_class_areas(geometry.water_mask, cell_classes, len(self.classes), len(cell_values))

    def learn_snapshot(self, snapshot: StationSnapshot) -> None:
        """Learn how the stations differ from each other, if enough time has passed since the last sample."""
        time_s = _get_time_s(snapshot)
        if self._estimates_silent_stations and self.silent_stations.is_sample_due(time_s):
            stations_xy = self.get_geometry(snapshot).stations_xy
            self.silent_stations.learn_sample(snapshot.names, stations_xy, self._encode_values(snapshot), time_s)

    def invalidate_views(self) -> None:
        """Render the trophic view again even if no value changes, as after a change of labels."""
        self._rendered_revision = None

    def create_view_renderer(
        self, include_unchanged: bool = False
    ) -> Callable[[CellClassifier], dict[str, View]] | None:
        """Return a function that builds the changed views. It uses a snapshot, so it may run on another thread."""
        is_changed = self._rendered_revision != self.station_values.revision
        if not self.config.enabled or not (is_changed or include_unchanged):
            return None
        self._rendered_revision = self.station_values.revision
        snapshot = self.station_values.create_snapshot()
        return partial(
            self._render_views,
            snapshot,
            self.get_geometry(snapshot),
            self._estimate_silent_stations(snapshot),
            cache=self._raster_cache,
            include_unchanged=include_unchanged,
        )

    def get_views_at(self, history: HistoryReader, time: np.datetime64, classify: CellClassifier) -> dict[str, View]:
        """Return the fields as they were at `time`, classified by the current map."""
        if not self.config.enabled:
            return {}
        snapshot, geometry = self.get_snapshot_at(history, time)
        return self._render_views(
            snapshot,
            geometry,
            self._estimate_silent_stations(snapshot),
            classify,
            cache=_RasterCache(),
            include_unchanged=True,
        )

    def get_snapshot_at(
        self, history: HistoryReader, time: np.datetime64 | None
    ) -> tuple[StationSnapshot, FieldGeometry]:
        """Return the stations and their geometry at `time`, or the current ones if `time` is None."""
        station_values = self.station_values
        if time is not None:
            for lookback_days in _LOOKBACK_DAYS:
                lookback = np.timedelta64(int(24 * lookback_days + (self.config.stale_h or 0)), "h")
                results = history.get_rows_between("results", time - lookback, time)
                if get_row_count(results) >= _SUFFICIENT_ROW_COUNT:
                    break
            station_values = station_values.rebuild_from_results(results)
        snapshot = station_values.create_snapshot(time)
        return snapshot, self.get_geometry(snapshot)

    def get_geometry(self, snapshot: StationSnapshot) -> FieldGeometry:
        positions_key = snapshot.lon_lat.tobytes()
        if self._cached_geometry is None or self._cached_geometry[0] != positions_key:
            self._cached_geometry = (positions_key, compute_geometry(snapshot, self._mask, self.config))
        return self._cached_geometry[1]

    def build_raster(self, snapshot: StationSnapshot, geometry: FieldGeometry, column: int) -> FieldRaster | None:
        """Interpolate one variable at full precision."""
        variable = self.variables[column]
        if variable is None:
            return None
        raster = FieldRaster(variable, MethodConstraints(self.config.method), RasterLayout(geometry, exact=True))
        raster.update_values(snapshot.values[:, column], self._estimate_silent_stations(snapshot)[:, column])
        return raster

    def get_problems(self) -> list[str]:
        """Return warnings about station positions and the grid, for the stream's status."""
        if not self.config.enabled:
            return []
        snapshot = self.station_values.create_snapshot()
        problems = list(self.get_geometry(snapshot).warnings)
        stations_without_position = self.station_values.find_stations_without_position()
        expects_positions = self._mask or self.config.stations or len(snapshot.names)
        if stations_without_position and expects_positions:
            names = format_station_names(stations_without_position)
            problems.append(f"Not on the map: {names}. Send lat and lon, or list them in field.stations.")
        return problems

    def _encode_values(self, snapshot: StationSnapshot) -> np.ndarray:
        """Return the values on the interpolation scale, with NaN for a variable that has no field."""
        values = np.full(snapshot.values.shape, np.nan)
        for column, variable in enumerate(self.variables):
            if variable:
                values[:, column] = variable.encode_values(snapshot.values[:, column])
        return values

    def _estimate_silent_stations(self, snapshot: StationSnapshot) -> np.ndarray:
        """Return an array of shape (stations, variables, 2): see `SilentStationEstimator.estimate_values`."""
        if not self._estimates_silent_stations:
            return np.full((*snapshot.values.shape, 2), np.nan)
        stations_xy = self.get_geometry(snapshot).stations_xy
        values = self._encode_values(snapshot)
        return self.silent_stations.estimate_values(snapshot.names, stations_xy, values, _get_time_s(snapshot))

    def _set_geometry(self, cache: _RasterCache, geometry: FieldGeometry) -> None:
        layout = RasterLayout(geometry, exact=False)
        cache.input_keys.clear()
        for variable in filter(None, self.variables):
            if variable.name in cache.rasters:
                cache.rasters[variable.name].set_layout(layout)
            else:
                cache.rasters[variable.name] = FieldRaster(variable, MethodConstraints(self.config.method), layout)

    def _render_views(
        self,
        snapshot: StationSnapshot,
        geometry: FieldGeometry,
        estimates: np.ndarray,
        classify: CellClassifier,
        *,
        cache: _RasterCache,
        include_unchanged: bool,
    ) -> dict[str, View]:
        water_mask = geometry.water_mask
        if water_mask is None:
            return {}
        views = {}
        time_s = _get_time_s(snapshot)
        geometry_key = (water_mask.grid, geometry.max_distance_m, geometry.stations_xy.tobytes())
        if include_unchanged or cache.geometry_key != geometry_key:
            views["grid"] = _build_grid_view(water_mask, snapshot.names, geometry.stations_xy)
        if cache.geometry_key != geometry_key:
            self._set_geometry(cache, geometry)
            cache.geometry_key = geometry_key

        rasters = list(map(cache.rasters.get, self._variable_names))
        for column, (name, raster) in enumerate(zip(self._variable_names, rasters, strict=True)):
            input_key = (snapshot.values[:, column].tobytes(), estimates[:, column].tobytes())
            is_changed = cache.input_keys.get(name) != input_key
            if raster and is_changed:
                raster.update_values(snapshot.values[:, column], estimates[:, column])
                cache.input_keys[name] = input_key
            if raster and (is_changed or include_unchanged):
                fresh_stations = snapshot.names[raster.is_fresh].tolist()
                views[f"field/{name}"] = build_view(FieldView, **raster.build_view(), time=time_s, live=fresh_stations)

        class_names = classify.class_names if isinstance(classify, FieldClassifier) else self.classes
        cell_classes = classify_cells(water_mask, rasters, classify)
        areas_km2 = compute_class_areas(water_mask, cell_classes, len(class_names), water_mask.water_cell_count)
        views[TROPHIC_VIEW_KEY] = build_view(
            TrophicView,
            classes=class_names,
            areas_km2=areas_km2[:-1].tolist() if self.has_mask else None,
            unknown_km2=float(areas_km2[-1]) if self.has_mask else None,
            time=time_s,
            cells=(cell_classes + 1).astype(np.uint8),
        )
        return views


def _get_time_s(snapshot: StationSnapshot) -> float:
    return float(snapshot.time.astype(np.int64) / 1e6)


def _create_field_variable(config: WaterConfig, name: str) -> FieldVariable | None:
    canonical_name = config.get_canonical_name(name)
    if canonical_name == "sonde_depth":
        # The depth of a sonde is not a property of the water.
        return None
    spec = KNOWN_VARIABLES.get(canonical_name)
    conversion = config.get_canonical_conversion(name)
    log_floor = spec.floor / conversion.factor if spec and conversion else None
    return FieldVariable(name, config.variables[name].unit, bool(spec and spec.is_concentration), log_floor)


def _build_grid_view(water_mask: WaterMask, station_names: np.ndarray, stations_xy: np.ndarray) -> View:
    grid = water_mask.grid
    is_on_grid = ~np.isnan(stations_xy[:, 0])
    return build_view(
        GridView,
        crs=grid.crs,
        shape=grid.shape,
        origin=(grid.west, grid.north),
        cell_m=grid.cell[0],
        water=water_mask.water,
        coast=water_mask.coast,
        stations=station_names[is_on_grid].tolist(),
        stations_xy=stations_xy[is_on_grid],
    )
