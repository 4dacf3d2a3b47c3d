"""Convert CSIJSON from Campbell Scientific loggers. Timestamps have no zone, and a failed measurement is "NAN"."""

from typing import Any

from pydantic import Field, ValidationError

from somstream.core.errors import InputError
from somstream.water.payload_formats.csi_geojson import convert_csi_geojson
from somstream.water.payload_formats.records import (
    InvalidRecord,
    StrictPayloadModel,
    ValueWithUnit,
    format_validation_error,
)


class CsiJsonEnvironment(StrictPayloadModel):
    station_name: str | int | None = None


class CsiJsonField(StrictPayloadModel):
    name: str
    units: str = Field("", max_length=64)


class CsiJsonHead(StrictPayloadModel):
    environment: CsiJsonEnvironment = Field(default_factory=CsiJsonEnvironment)
    fields: list[CsiJsonField]


class CsiJsonTable(StrictPayloadModel):
    head: CsiJsonHead
    data: list[Any]  # Rows are validated individually, so that an invalid row does not reject the others.


class CsiJsonRow(StrictPayloadModel):
    time: str
    vals: list[Any]


def convert_csijson(document: Any, arrival_time_s: float) -> list[Any]:
    """Return one record per row of the table. See `PayloadConverter`. A logger's GeoJSON is accepted too."""
    if type(document) is dict and "head" not in document and document.get("type") == "Feature":
        return convert_csi_geojson(document)
    try:
        table = CsiJsonTable.model_validate(document)
    except ValidationError as error:
        raise InputError(f"CSIJSON {format_validation_error(error)}") from None
    return [_convert_row(table.head, raw_row) for raw_row in table.data]


def _convert_row(head: CsiJsonHead, raw_row: Any) -> dict[str, Any] | InvalidRecord:
    try:
        row = CsiJsonRow.model_validate(raw_row)
    except ValidationError as error:
        return InvalidRecord(f"CSIJSON {format_validation_error(error)}", raw_row)
    if len(row.vals) != len(head.fields):
        return InvalidRecord(f"the row has {len(row.vals)} values; head.fields lists {len(head.fields)}", raw_row)
    values = {field.name: ValueWithUnit(value, field.units) for field, value in zip(head.fields, row.vals, strict=True)}
    return values | {"time": row.time, "station": head.environment.station_name}
