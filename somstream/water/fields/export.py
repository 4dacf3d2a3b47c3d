"""`export field`: write one field of a stream as a full-precision raster."""

from pathlib import Path
from typing import Any

import numpy as np

from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.core.pipeline import HistoryReader
from somstream.files.rasters.io import validate_raster_path, write_raster
from somstream.files.rasters.metadata import RasterMetadata
from somstream.water.batch import StationSnapshot
from somstream.water.classification.classifier import FieldClassifier
from somstream.water.fields.geometry import FieldGeometry
from somstream.water.fields.rasters import classify_cells, compute_class_areas
from somstream.water.fields.renderer import FieldRenderer
from somstream.water.variables import KNOWN_VARIABLES

_TROPHIC_FIELD = "trophic"
_UNCERTAINTY_SUFFIX = ":uncertainty"


def export_field(
    pipeline: Any, history: HistoryReader, path: Path, variable: str | None, at: np.datetime64 | None
) -> None:
    """Write a field at the time `at`, or the current field if `at` is None.

    `variable` is a variable name, `<name>:uncertainty` or `trophic`. It defaults to `chl`, or else the first variable.
    """
    renderer: FieldRenderer = pipeline.field_renderer
    validate_raster_path(path)
    if not renderer.config.enabled:
        raise ConfigError("Fields are disabled for this stream. Remove field.enabled = false from its config.")
    field_name = _resolve_field_name(renderer, variable)

    snapshot, geometry = renderer.get_snapshot_at(history, at)
    time_text = f"{np.datetime_as_string(snapshot.time, 'm').replace('T', ' ')} UTC"
    water_mask = geometry.water_mask
    if water_mask is None or np.isnan(geometry.stations_xy).all():
        condition = "has reported" if at is None else f"was active at {time_text}"
        hint = _get_no_station_hint(renderer, history, geometry)
        raise InputError(f"No station with a position {condition}. {hint}")

    if field_name == _TROPHIC_FIELD:
        image, metadata = _render_trophic_classes(
            renderer, snapshot, geometry, pipeline.classifier.create_frozen_classifier()
        )
    else:
        image, metadata = _render_variable(renderer, snapshot, geometry, field_name)
    if np.isnan(image).all():
        raise InputError(
            f"Too few stations near the water have a recent reading at {time_text} to map {field_name}. "
            "Choose another time with --at, or increase field.stale_h or field.reach_m."
        )
    metadata = metadata._replace(title=f"{metadata.title}, {time_text}", water=water_mask.water)
    write_raster(path, water_mask.grid, image, metadata)


def _resolve_field_name(renderer: FieldRenderer, requested_name: str | None) -> str:
    variable_names = [variable.name for variable in renderer.variables if variable]
    valid_names = [*variable_names, _TROPHIC_FIELD]
    if not requested_name:
        return "chl" if "chl" in variable_names else valid_names[0]
    if requested_name != _TROPHIC_FIELD and requested_name.removesuffix(_UNCERTAINTY_SUFFIX) not in variable_names:
        raise ConfigError(f'Unknown field "{requested_name}".{format_suggestions(requested_name, valid_names)}')
    return requested_name


def _get_no_station_hint(renderer: FieldRenderer, history: HistoryReader, geometry: FieldGeometry) -> str:
    if geometry.warnings:
        return geometry.warnings[-1]
    current_snapshot, _ = renderer.get_snapshot_at(history, None)
    if len(current_snapshot.names):
        return "Choose another time with --at."
    return "Include lat and lon in the readings, or list the stations in field.stations."


def _render_variable(
    renderer: FieldRenderer, snapshot: StationSnapshot, geometry: FieldGeometry, field_name: str
) -> tuple[np.ndarray, RasterMetadata]:
    variable_name = field_name.removesuffix(_UNCERTAINTY_SUFFIX)
    variable_index = [variable.name if variable else None for variable in renderer.variables].index(variable_name)
    raster = renderer.build_raster(snapshot, geometry, variable_index)
    assert raster is not None
    variable = raster.variable
    title = KNOWN_VARIABLES[variable_name].title if variable_name in KNOWN_VARIABLES else variable_name
    stations_xy = geometry.stations_xy[raster.is_fresh]
    metadata = RasterMetadata(title, variable.unit, variable.log, note=raster.summary, stations_xy=stations_xy)
    if field_name == variable_name:
        return variable.decode_values(raster.image), metadata
    errors = np.where(np.isnan(raster.image), np.nan, variable.decode_values(raster.compute_uncertainty()))
    error_unit = "factor" if variable.log else variable.unit
    return errors, metadata._replace(title=f"standard error of {title}", unit=error_unit)


def _render_trophic_classes(
    renderer: FieldRenderer, snapshot: StationSnapshot, geometry: FieldGeometry, classifier: FieldClassifier
) -> tuple[np.ndarray, RasterMetadata]:
    class_names = classifier.class_names
    water_mask = geometry.water_mask
    assert water_mask is not None
    rasters = [renderer.build_raster(snapshot, geometry, index) for index in range(len(renderer.variables))]
    class_indices = classify_cells(water_mask, rasters, classifier)
    areas_km2 = compute_class_areas(water_mask, class_indices, len(class_names), water_mask.water_cell_count)
    labels = [*class_names, "unknown"]
    note = "; ".join(f"{label} {area_km2:,.4g} km²" for label, area_km2 in zip(labels, areas_km2, strict=True))
    if not renderer.has_mask:
        note = "No areas are stated, because without field.mask the grid includes land."
    is_fresh = np.any([raster.is_fresh for raster in rasters if raster], axis=0)
    stations_xy = geometry.stations_xy[is_fresh]
    metadata = RasterMetadata("trophic class", classes=class_names, note=note, stations_xy=stations_xy)
    return np.where(class_indices < 0, np.nan, class_indices), metadata
