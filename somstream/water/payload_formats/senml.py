"""Convert SenML in JSON (RFC 8428). A record's name is the station followed by the variable, as in `buoy-7:chl`."""

import re
from typing import Any

from pydantic import Field, ValidationError

from somstream.core.errors import InputError
from somstream.water.payload_formats.records import (
    InvalidRecord,
    StrictPayloadModel,
    ValueWithUnit,
    format_validation_error,
)

_MIN_ABSOLUTE_TIME_S = 2**28  # A smaller time is relative to the arrival time.
# In SenML, "%" is a ratio from 0 to 1, like "/". A percentage is "/100" (RFC 8798).
_RATIO_UNITS = {"/": (100, "%"), "%": (100, "%"), "/100": (1, "%"), "/1000": (1, "‰")}


class SenmlBaseFields(StrictPayloadModel):
    """Base name, time, unit, value and version. Each applies to all later records until one sets it again."""

    bn: str = Field("", max_length=1024)
    bt: float = 0
    bu: str = Field("", max_length=64)
    bv: float = 0
    bver: int = Field(10, le=10)  # A later version may have a meaning that this one lacks.


class SenmlRecord(StrictPayloadModel):
    """Name, time, unit, numeric value and string value."""

    n: str = Field("", max_length=1024)
    t: float = 0
    u: str | None = Field(None, max_length=64)
    v: float | None = Field(None, allow_inf_nan=True)
    vs: str | None = None


def convert_senml(document: Any, arrival_time_s: float) -> list[Any]:
    """Group a pack's records into one reading per station and time. See `PayloadConverter`.

    A second value for the same variable, station and time starts a second reading.
    """
    if type(document) is not list:
        raise InputError("a SenML pack must be a list of records")
    base = SenmlBaseFields()
    readings: dict[tuple[str, float, int], dict[str, Any]] = {}
    value_counts: dict[tuple[str, float, str], int] = {}
    invalid_records = []
    for raw_record in document:
        if type(raw_record) is dict and not raw_record.keys().isdisjoint(SenmlBaseFields.model_fields):
            base = _update_base_fields(base, raw_record)
        try:
            record = SenmlRecord.model_validate(raw_record)
        except ValidationError as error:
            invalid_records.append(InvalidRecord(f"SenML {format_validation_error(error)}", raw_record))
            continue
        if any(key.endswith("_") for key in raw_record):
            raise InputError("the SenML pack uses an unsupported mandatory extension (a key that ends in _)")
        if record.v is None and record.vs is None:
            continue

        station, variable = _split_name(base.bn, record.n)
        time_s = base.bt + record.t
        if time_s < _MIN_ABSOLUTE_TIME_S:
            time_s += arrival_time_s
        unit = base.bu if record.u is None else record.u
        if unit in ("lat", "lon"):
            variable = unit
        occurrence = value_counts.get((station, time_s, variable), 0)
        value_counts[station, time_s, variable] = occurrence + 1
        reading = readings.setdefault((station, time_s, occurrence), {})
        factor, unit = _RATIO_UNITS.get(unit, (1, unit))
        reading[variable] = ValueWithUnit(record.vs if record.v is None else (base.bv + record.v) * factor, unit)
        reading.update(time=time_s, station=station or None)
    if not readings and not invalid_records:
        raise InputError("no record of the SenML pack has a value (v)")
    return [*readings.values(), *invalid_records]


def _update_base_fields(base: SenmlBaseFields, raw_record: dict[str, Any]) -> SenmlBaseFields:
    try:
        return SenmlBaseFields.model_validate(vars(base) | raw_record)
    except ValidationError as error:
        # An invalid base field would corrupt every later record, so it rejects the whole pack.
        raise InputError(f"SenML {format_validation_error(error)}") from None


def _split_name(base_name: str, name: str) -> tuple[str, str]:
    """Return the station and the variable."""
    if name and not re.search("[:/]", name):
        return base_name.rstrip(":/._-"), name
    *station_parts, variable = re.split("([:/])", base_name + name)
    return "".join(station_parts[:-1]), variable
