"""Recognize a known variable from the parts of a column name, and its unit from the values if none is stated."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somstream.files.tables.column_names import parse_column_name
from somstream.files.tables.unit_parsing import fold_unit, normalize_unit
from somstream.water import units
from somstream.water.parameter_codes import find_parameter_code
from somstream.water.variables import KNOWN_VARIABLES

# The terms that name each variable, in order of priority. They match whole words of a `quantity`.
_TERM_PATTERNS = {
    "chl": r"(chlf?|chlor|chlorophyll|cphl)( ?a)?(fluor)?|clcon|fluorescence|fluor",
    "no3": r"n ?o3n?|no23|no32|nox|no2 ?no3|nitrate|total oxidi[sz]ed nitrogen|nitrogen total oxidi[sz]ed",
    "nh4": r"nh[34]n?|nh34|nhx|ammonium|ammonia|ammoniacal",
    "tp": r"tp|tot ?p|^t phosphorus|p ?tot|total p|p total|total phosphorus"
    r"|phosphorus total|total phosphate|^phosphorus( as p)?$",
    "po4": r"o?po4p?|ortho ?p|srp|frp|drp|phosphate|reactive phosphorus|phosphorus reactive",
    "tn": r"tn|tot ?n|^t nitrogen|n ?tot|total n|n total|total nitrogen|nitrogen total",
    "do": r"[orhl]?do(sat|pct|conc|obs)?\d?|d o|o dissolved|oxygen|oxy|dox|o2(sat)?|^od"
    r"|^(pct |percent |% )?saturation$",
    "sal": r"p?sal|salinity|salin",
    "temp": r"temperature\d?|sst|^[wt]?t$|^tw$|^wtr(?= \d)|^t water|water t$",
    "ph": r"ph",
    "turb": r"turbidity",
    "sonde_depth": r"depth|pressure",
}
# Words that describe the medium, the method or the instrument, and do not change the quantity.
_NEUTRAL_WORD_PATTERN = re.compile(
    r"dissolved|total|soluble|filtered|unfiltered|water|sea|seawater|body|river|lake|stream|ocean|surface|mid|bottom"
    r"|mixed|layer|sample"
    r"|mass|moles?|volume|molecular|concentration|conc|content|level|fractional|fraction|saturation|%|°|practical"
    r"|of|in|per|unit|as|at|and|by|the|de|del|du|la|l|en|im|situ|insitu|field|lab|corrected|calibrated|adjusted"
    r"|thermistor|transducer|sonde|sensor|probe|ctd|exo|ysi|sbe|optical|wq|value|result|measured|obs|reading|n|p|a|nitrogen|nitrite"
    r"|\w*\d\w*|[^\W\daeiouy]{3}"  # A number, or an acronym such as a database's prefix.
)
# Words that make it another quantity, or a diagnostic of the sensor.
_OTHER_QUANTITY_PATTERN = re.compile(
    r"\b(air|atm\w*|baro\w*|soil|sediment|tissue|rain\w*|dew|wind|internal|panel|batt\w*|cpu|pcb|box|logger|housing"
    r"|demand|[bc]od|gain|slope|offset|charge|phase|volt\w*|raw|flux|rate|load|ratio|anomaly|utili[sz]ation|isotope"
    r"|local|partial|solubility|potential|particulate|kjeldahl|organic|un ?ionized|cdom|fdom|bga|phyco\w*|ph[a]?eo\w*"
    r"|chlorophyll [bc]\d?|chl [bc]\d?|secchi|limit|method|serial|id|time|date|count)\b"
)
_OTHER_QUANTITY_PATTERNS_BY_VARIABLE = {
    "sonde_depth": r"\b(bottom|total|water depth|station|site)\b",
    "do": r"\b(pressure|temperature|salinity)\b",
    "tn": r"\b(dissolved|filtered|inorganic)\b",
    "tp": r"\b(dissolved|filtered|reactive)\b",
}
_PIGMENT_CORRECTION_PATTERN = re.compile(r"((un)?corrected for|free of) pha?eo\w+")
# So many things have these that an unknown word before them, as in `Motor temperature`, rules the column out.
_GENERIC_VARIABLES = ("temp", "sonde_depth")
# A column may be named by its unit alone.
_QUANTITIES_BY_UNIT: dict[str | None, str] = {"degC": "temperature", "degF": "temperature", "NTU": "turbidity"}
# Whatever a column is called, these units tell its variable.
_VARIABLES_BY_EXCLUSIVE_UNIT = {"psu": "sal", "ntu": "turb", "fnu": "turb", "%sat": "do_sat"}
_UNIT_FRAGMENT_PATTERN = (
    r"(m|u|n|k|milli|micro)(g|gram|mol|eq|l)s?(n|p|o2)?(l|dl|m3|kg)?1?|[dc]l|m3|pp[mbt]|fathoms?|inch(es)?|psi|[kh]pa"
)
_SCALE_FACTOR_PATTERN = r"x10+|tenths?|hundredths?|log(10)?|ln|scaled|normali[sz]ed"
_SATURATION_PATTERN = re.compile(r"saturation|%|percent|pct|(do|o2)sat")
_MAX_VARIABLE_NAME_COUNT = 500
_MAX_UNEXPLAINED_WORDS = 2

# Without a stated unit: (the 90th percentile above which a unit applies, that unit), from the highest limit down.
_UNITS_BY_MAGNITUDE = {
    "do": ((160, "umol/L"), (25, "%")),
    "temp": ((200, "K"), (45, "degF")),
    "no3": ((15, "umol/L"),),
    "nh4": ((5, "umol/L"),),
    "po4": ((2, "umol/L"),),
    "tn": ((120, "ug/L"), (12, "umol/L")),
    "tp": ((5, "ug/L"),),
}


class VariableMatch(NamedTuple):
    """The variable that a name indicates, and how many of the name's words that leaves unexplained."""

    variable: str
    unexplained_word_count: int


@lru_cache(maxsize=4096)
def match_variable_name(name: str, unit: str = "") -> VariableMatch | None:
    """Return the known variable that the column or long-table `name` indicates, if it allows the stated `unit`.

    A `unit` that is unknown rules nothing out.
    """
    parts = parse_column_name(name)
    normalized_unit = normalize_unit(unit)
    if parameter := find_parameter_code(parts.quantity):
        return VariableMatch(parameter.variable, 0)
    quantity = _PIGMENT_CORRECTION_PATTERN.sub("", parts.quantity)
    if quantity in ("", "value", "water"):
        quantity = _QUANTITIES_BY_UNIT.get(normalize_unit(parts.unit), "")
    quantity = quantity.replace("air saturation", "oxygen saturation")
    if parts.statistic == "spread" or _OTHER_QUANTITY_PATTERN.search(quantity):
        return None
    for variable, pattern in _TERM_PATTERNS.items():
        match = re.search(rf"(?<![^ ])(?:{pattern})(?![^ ])", quantity)
        if not match or re.search(_OTHER_QUANTITY_PATTERNS_BY_VARIABLE.get(variable, "(?!)"), quantity):
            continue
        leading_count = _count_unexplained_words(quantity[: match.start()])
        # These terms are ambiguous without a unit.
        needs_unit = re.fullmatch(r"[wt]?t|tw|chlor|od|fluor\w*|pres\w*", match[0])
        if (leading_count and variable in _GENERIC_VARIABLES) or (needs_unit and not normalized_unit):
            continue
        if match[0].startswith("pres") and normalized_unit != "dbar":
            continue
        is_saturation = normalized_unit == "%" or (not normalized_unit and _SATURATION_PATTERN.search(quantity))
        if variable == "do" and not is_saturation and "saturation" in quantity:
            continue  # The concentration at saturation is computed, not measured.
        known_name = "do_sat" if variable == "do" and is_saturation else variable
        if not normalized_unit or normalized_unit in units.get_allowed_units(known_name):
            trailing_count = _count_unexplained_words(quantity[match.end() :])
            return VariableMatch(known_name, leading_count + trailing_count + match[0].startswith("fluor"))
    variable_by_unit = _VARIABLES_BY_EXCLUSIVE_UNIT.get(fold_unit(unit))
    return VariableMatch(variable_by_unit, _count_unexplained_words(quantity)) if variable_by_unit else None


def is_water_property(name: str) -> bool:
    """Return whether `name` indicates a known variable other than a depth."""
    match = match_variable_name(name)
    return match is not None and match.variable != "sonde_depth"


def count_variable_names(cells: Collection[str]) -> int:
    """Count the distinct `cells` that name a known variable, unlike a comment that mentions one."""
    matches = filter(None, map(match_variable_name, cells if len(cells) <= _MAX_VARIABLE_NAME_COUNT else ()))
    return sum(match.unexplained_word_count <= _MAX_UNEXPLAINED_WORDS for match in matches)


def is_possible_oxygen(name: str) -> bool:
    """Return whether `name` mentions oxygen in any form, and no other quantity."""
    quantity = parse_column_name(name).quantity
    has_other_quantity = _OTHER_QUANTITY_PATTERN.search(quantity.removesuffix(" raw")) or "pressure" in quantity
    return bool(re.search(r"oxy|(?<!n)ox(\d|sat|\b)|(?<![a-z])o2|\b[or]?do\b", quantity)) and not has_other_quantity


def find_unread_unit(name: str, stated_unit: str) -> str | None:
    """Return a word of `name` that is part of a unit or a scale factor, but that `parse_column_name` did not read."""
    parts = parse_column_name(name)
    pattern = _SCALE_FACTOR_PATTERN if stated_unit else f"{_SCALE_FACTOR_PATTERN}|{_UNIT_FRAGMENT_PATTERN}"
    return next((word for word in parts.quantity.split() if re.fullmatch(pattern, word)), None)


def infer_unit(variable: str, name: str, values: np.ndarray) -> tuple[str, str]:
    """Return the likeliest unit of the finite `values` of the column `name`, and the evidence for it."""
    canonical_unit = KNOWN_VARIABLES[variable].unit
    if re.search(r"\bmoles?\b", parse_column_name(name).quantity):
        return "umol/L", "the name says that it is molar"
    unit = "mg/L" if canonical_unit == "umol/L" else canonical_unit
    if parse_column_name(name).quantity == "dox1":  # OceanSITES defines this unit, and other programs do not follow it.
        unit = "mL/L"
    if variable not in _UNITS_BY_MAGNITUDE or not len(values):
        return unit, "this is the usual one"
    percentile = np.percentile(values, 90)
    unit = next((unit for limit, unit in _UNITS_BY_MAGNITUDE[variable] if percentile > limit), unit)
    if unit == "%" and re.search(r"\bconc", parse_column_name(name).quantity):
        unit = "umol/L"
    return unit, f"90% of the values are at most {percentile:.3g}"


def _count_unexplained_words(text: str) -> int:
    return sum(not _NEUTRAL_WORD_PATTERN.fullmatch(word) for word in text.split())
