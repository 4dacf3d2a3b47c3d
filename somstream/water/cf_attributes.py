"""The CF attributes of each column of a water stream's results."""

from typing import Any

import numpy as np

from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.config.stream import WaterConfig
from somstream.water.variables import KNOWN_VARIABLES

# UDUNITS spellings by normalized unit. A unit that is not here is given only as `original_units`.
_CF_UNITS = {
    "ug/L": "ug L-1",
    "mg/L": "mg L-1",
    "g/L": "g L-1",
    "nmol/L": "nmol L-1",
    "umol/L": "umol L-1",
    "mmol/L": "mmol L-1",
    "umol/kg": "umol kg-1",
    "mL/L": "mL L-1",
    "degC": "degree_Celsius",
    "degF": "degree_Fahrenheit",
    "uS/cm": "uS cm-1",
    "mS/cm": "mS cm-1",
    "%": "percent",
    **{unit: unit for unit in ("K", "m", "cm", "ft", "V", "mV")},
    **dict.fromkeys(("psu", "NTU", "RFU", "pH", "counts"), "1"),
}
_MASS_UNITS = ("ug/L", "mg/L", "g/L")
_MOLAR_UNITS = ("nmol/L", "umol/L", "mmol/L")
# A standard name fixes the dimension, so each applies only to the listed units. CF has none for a nutrient's mass as
# N or P, and its pH is on the total scale, which sondes do not report.
_STANDARD_NAMES: dict[str, dict[str, tuple[str, ...]]] = {
    "chl": {"mass_concentration_of_chlorophyll_a_in_sea_water": _MASS_UNITS},
    "do": {
        "mass_concentration_of_oxygen_in_sea_water": _MASS_UNITS,
        "mole_concentration_of_dissolved_molecular_oxygen_in_sea_water": _MOLAR_UNITS,
        "moles_of_oxygen_per_unit_mass_in_sea_water": ("umol/kg",),
        "volume_fraction_of_oxygen_in_sea_water": ("mL/L",),
    },
    "do_sat": {"fractional_saturation_of_oxygen_in_sea_water": ("%",)},
    "no3": {"mole_concentration_of_nitrate_in_sea_water": _MOLAR_UNITS},
    "nh4": {"mole_concentration_of_ammonium_in_sea_water": _MOLAR_UNITS},
    "po4": {"mole_concentration_of_phosphate_in_sea_water": _MOLAR_UNITS},
    "sal": {"sea_water_practical_salinity": ("psu",)},
    "temp": {"sea_water_temperature": ("degC", "degF", "K")},
    "turb": {"sea_water_turbidity": ("NTU",)},
}
_DERIVED_COLUMN_TITLES = {
    "_raw": "as received, before edits",
    "_estimate": "estimated",
    "_estimate_low": "lower bound of the estimate's 90% interval",
    "_estimate_high": "upper bound of the estimate's 90% interval",
}
_FLAG_ATTRIBUTES = {
    "standard_name": "aggregate_quality_flag",
    "flag_values": np.array([1, 2, 3, 4, 9], np.int8),
    "flag_meanings": "pass not_evaluated suspect fail missing",
}

LATITUDE_ATTRIBUTES = {"standard_name": "latitude", "units": "degrees_north"}
LONGITUDE_ATTRIBUTES = {"standard_name": "longitude", "units": "degrees_east"}


def build_column_attributes(config: WaterConfig) -> dict[str, dict[str, Any]]:
    """Return the attributes of the key columns, and of each variable with its flag and derived columns."""
    attributes: dict[str, dict[str, Any]] = {
        "time": {
            "standard_name": "time",
            "units": "microseconds since 1970-01-01 00:00:00 UTC",
            "units_metadata": "leap_seconds: none",
            "calendar": "proleptic_gregorian",
            "axis": "T",
        },
        "depth": {"long_name": "nominal depth", "standard_name": "depth", "units": "m", "positive": "down"},
        "lat": {"long_name": "latitude as sent with the reading", **LATITUDE_ATTRIBUTES},
        "lon": {"long_name": "longitude as sent with the reading", **LONGITUDE_ATTRIBUTES},
    }
    for name, variable in config.variables.items():
        canonical_name = config.get_canonical_name(name)
        title = KNOWN_VARIABLES[canonical_name].title if canonical_name in KNOWN_VARIABLES else name
        unit = normalize_unit(variable.unit) or variable.unit
        unit_attributes = _build_unit_attributes(unit)
        attributes[name] = {"long_name": title, "ancillary_variables": f"{name}_flag", **unit_attributes}
        for standard_name, units in _STANDARD_NAMES.get(canonical_name, {}).items():
            if unit in units:
                attributes[name]["standard_name"] = standard_name
        attributes[f"{name}_flag"] = {"long_name": f"QARTOD flag of {title}", **_FLAG_ATTRIBUTES}
        for suffix, description in _DERIVED_COLUMN_TITLES.items():
            attributes[name + suffix] = {"long_name": f"{title}, {description}", **unit_attributes}
    return attributes


def _build_unit_attributes(unit: str) -> dict[str, str]:
    if not unit:
        return {}
    attributes = {"original_units": unit}
    base_unit = unit.partition(" as ")[0]
    if base_unit in _CF_UNITS:
        attributes["units"] = _CF_UNITS[base_unit]
    if unit in ("degC", "degF", "K"):
        attributes["units_metadata"] = "temperature: on_scale"
    return attributes
