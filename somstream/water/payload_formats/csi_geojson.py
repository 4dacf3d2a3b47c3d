"""Convert the GeoJSON of Campbell Scientific loggers: one feature, with a list of values under each timestamp."""

from typing import Any

from pydantic import AliasChoices, Field, ValidationError

from somstream.core.errors import InputError
from somstream.water.payload_formats.records import InvalidRecord, StrictPayloadModel, format_validation_error


class CsiPoint(StrictPayloadModel):
    coordinates: list[Any] = []  # Longitude, latitude and altitude, as numbers, as text or as null.


class CsiProperties(StrictPayloadModel):
    logger_id: str | int | None = Field(None, alias="loggerID")
    names: list[str] = Field(alias="observationNames")
    observations: dict[str, Any]  # Rows are validated individually, so that an invalid row does not reject the others.


class CsiFeature(StrictPayloadModel):
    geometry: CsiPoint | None = None
    # Campbell's manuals show both spellings.
    properties: CsiProperties = Field(validation_alias=AliasChoices("properties", "Properties"))


def convert_csi_geojson(document: Any) -> list[Any]:
    """Return one record per timestamp."""
    try:
        feature = CsiFeature.model_validate(document)
    except ValidationError as error:
        raise InputError(f"GeoJSON {format_validation_error(error)}") from None
    properties = feature.properties
    position = dict(zip(("lon", "lat"), feature.geometry.coordinates if feature.geometry else (), strict=False))
    records: list[Any] = []
    for time, values in properties.observations.items():
        if type(values) is list and len(values) == len(properties.names):
            named_values = dict(zip(properties.names, values, strict=True))
            records.append(position | named_values | {"time": time, "station": properties.logger_id})
        else:
            reason = f"the observation is not a list of {len(properties.names)} values, as observationNames has"
            records.append(InvalidRecord(reason, {time: values}))
    return records
