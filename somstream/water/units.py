"""The conversions between the units of water monitoring.

Only unambiguous conversions are defined. Fluorescence (RFU) is not a concentration, and mg/L of nitrate may refer to
the nitrogen or to the whole ion, which differ by a factor of 4.4. Such units are allowed but never converted.
"""

from functools import lru_cache
from typing import NamedTuple

from somstream.files.tables.unit_parsing import fold_unit, normalize_unit
from somstream.water.variables import KNOWN_VARIABLES


class UnitConversion(NamedTuple):
    """A linear conversion: `converted = value * factor + offset`. The default is the identity."""

    factor: float = 1.0
    offset: float = 0.0


_GRAMS_PER_MOLE = {"N": 14.0067, "P": 30.9738, "NO3": 62.0049, "NH4": 18.0385, "NH3": 17.0305, "PO4": 94.9714}
_MICROGRAMS_PER_LITER = {"mg/L": 1000.0, "ug/L": 1.0, "g/L": 1e6, "ng/L": 0.001}
_SEAWATER_KG_PER_LITER = 1.025
_MOLAR_FACTORS = {
    "umol/L": 1.0,
    "mmol/L": 1000.0,
    "nmol/L": 0.001,
    "mol/L": 1e6,
    "umol/kg": _SEAWATER_KG_PER_LITER,
    "mmol/kg": 1000 * _SEAWATER_KG_PER_LITER,
    "mol/kg": 1e6 * _SEAWATER_KG_PER_LITER,
}
_OXYGEN_MG_PER_MICROMOLE = 0.0319988
_UNCALIBRATED_UNITS = dict.fromkeys(("RFU", "V", "mV", "counts"))

# The conversion from each allowed unit to the canonical unit. None marks a unit that is never converted.
_ConversionTable = dict[str, UnitConversion | None]


def _create_nutrient_conversions(*species_names: str, is_element: bool = False) -> _ConversionTable:
    """Return the conversions to umol/L. A mass without a species is convertible only if the variable `is_element`."""
    conversions: _ConversionTable = {
        f"{mass_unit} as {species}": UnitConversion(micrograms / _GRAMS_PER_MOLE[species])
        for species in species_names
        for mass_unit, micrograms in _MICROGRAMS_PER_LITER.items()
    }
    for mass_unit in _MICROGRAMS_PER_LITER:
        conversions[mass_unit] = conversions[f"{mass_unit} as {species_names[0]}"] if is_element else None
    return conversions | {unit: UnitConversion(factor) for unit, factor in _MOLAR_FACTORS.items()}


# An equivalent of nitrate or ammonium is one mole. The charge of phosphate depends on pH.
_EQUIVALENT_CONVERSIONS: _ConversionTable = {"ueq/L": UnitConversion(), "meq/L": UnitConversion(1000.0)}
_CONDUCTIVITY_CONVERSIONS: _ConversionTable = {
    "uS/cm": UnitConversion(),
    "mS/cm": UnitConversion(1000.0),
    "mS/m": UnitConversion(10.0),
    "S/m": UnitConversion(10_000.0),
}
_CONVERSIONS_BY_VARIABLE: dict[str, _ConversionTable] = {
    "chl": {
        "ug/L": UnitConversion(),
        "mg/L": UnitConversion(1000.0),
        "g/L": UnitConversion(1e6),
        **_UNCALIBRATED_UNITS,
    },
    "no3": _create_nutrient_conversions("N", "NO3") | _EQUIVALENT_CONVERSIONS,
    "nh4": _create_nutrient_conversions("N", "NH4", "NH3") | _EQUIVALENT_CONVERSIONS,
    "po4": _create_nutrient_conversions("P", "PO4"),
    "tn": _create_nutrient_conversions("N", "NO3", is_element=True),
    "tp": _create_nutrient_conversions("P", "PO4", is_element=True),
    "do": {
        "mg/L": UnitConversion(),
        "ug/L": UnitConversion(0.001),
        "mL/L": UnitConversion(1.429),
        "g/L": UnitConversion(1000.0),
        **{unit: UnitConversion(_OXYGEN_MG_PER_MICROMOLE * factor) for unit, factor in _MOLAR_FACTORS.items()},
    },
    "do_sat": {"%": UnitConversion()},
    "sal": {"psu": UnitConversion(), "": UnitConversion()},
    "temp": {"degC": UnitConversion(), "degF": UnitConversion(5 / 9, -160 / 9), "K": UnitConversion(1.0, -273.15)},
    "ph": {"pH": UnitConversion(), "": UnitConversion()},
    "turb": {"NTU": UnitConversion(), **_UNCALIBRATED_UNITS},
    "sonde_depth": {
        "m": UnitConversion(),
        "cm": UnitConversion(0.01),
        "mm": UnitConversion(0.001),
        "ft": UnitConversion(0.3048),
        "dbar": UnitConversion(1.0197 / _SEAWATER_KG_PER_LITER),
    },
}


def is_uncalibrated(unit: str) -> bool:
    return normalize_unit(unit) in _UNCALIBRATED_UNITS


def get_allowed_units(variable: str) -> list[str]:
    """Return the normalized units that a known variable may have."""
    return list(_CONVERSIONS_BY_VARIABLE[variable])


def get_canonical_conversion(variable: str, unit: str) -> UnitConversion | None:
    """Return the conversion from `unit` to the unit in `KNOWN_VARIABLES`, or None if there is none.

    For an unknown variable, return the identity.
    """
    if variable not in KNOWN_VARIABLES:
        return UnitConversion()
    return _CONVERSIONS_BY_VARIABLE[variable].get(normalize_unit(unit) or "")


def format_conversion_error(variable: str, unit: str) -> str:
    """Return the cause and the remedy for a `unit` for which `get_canonical_conversion` returns None."""
    spec = KNOWN_VARIABLES[variable]
    normalized_unit = normalize_unit(unit)
    convertible_units = [name for name, conversion in _CONVERSIONS_BY_VARIABLE[variable].items() if conversion]
    if normalized_unit in _MICROGRAMS_PER_LITER:
        choices = " or ".join(f'"{name}"' for name in convertible_units if name.startswith(f"{normalized_unit} as"))
        return f'"{unit}" of {spec.title} may refer to the element or to the whole ion. Set unit to {choices}.'
    return f'"{unit}" cannot be converted to {spec.unit}. Provide {variable} in {" or ".join(convertible_units[:3])}.'


@lru_cache(maxsize=1024)
def get_conversion(variable: str, source_unit: str, target_unit: str) -> UnitConversion | None:
    """Return the conversion from a unit declared in the input to the configured unit, or None if they are incompatible.

    A missing unit is assumed to be the other one. An unknown unit is compatible only with the same spelling.
    """
    source = normalize_unit(source_unit)
    target = normalize_unit(target_unit)
    if source in ("", "pH") or fold_unit(source_unit) == fold_unit(target_unit):
        return UnitConversion()
    if target == "" and variable not in KNOWN_VARIABLES:
        return UnitConversion()
    if source is None or target is None:
        return None
    if source == target:
        return UnitConversion()

    # An unknown variable may still be a temperature, a length or a conductivity.
    other_tables = [*map(_CONVERSIONS_BY_VARIABLE.__getitem__, ("temp", "sonde_depth")), _CONDUCTIVITY_CONVERSIONS]
    for table in [_CONVERSIONS_BY_VARIABLE[variable]] if variable in KNOWN_VARIABLES else other_tables:
        from_source = table.get(source)
        from_target = table.get(target)
        if from_source and from_target:
            return UnitConversion(
                factor=from_source.factor / from_target.factor,
                offset=(from_source.offset - from_target.offset) / from_target.factor,
            )

    source_mass_unit, _, source_species = source.partition(" as ")
    target_mass_unit, _, target_species = target.partition(" as ")
    is_same_species = source_species == target_species or not (source_species and target_species)
    for factors in (_MICROGRAMS_PER_LITER, _MOLAR_FACTORS):
        if is_same_species and source_mass_unit in factors and target_mass_unit in factors:
            return UnitConversion(factors[source_mass_unit] / factors[target_mass_unit])
    return None


def get_meters_per_unit(unit: str) -> float:
    """Return the factor that converts a depth in `unit` to meters, or 1 if `unit` is not a length."""
    conversion = get_conversion("sonde_depth", unit, "m")
    return conversion.factor if conversion else 1.0
