"""Normalize the spelling of a unit. Imports no NumPy, because config validation uses it.

A concentration is parsed from its parts (prefix, amount, species, volume). Any other unit is looked up in a table.
"""

import re
import unicodedata
from functools import lru_cache

# One unit per line, with its normalized spelling first. `fold_unit` is applied to each spelling.
_UNIT_SPELLINGS = (
    "ug/L ppb",
    "mg/L ppm",
    "umol/L um umol micromolar",
    "mmol/L millimolar",
    "nmol/L nm nanomolar",
    "mL/L mll mll1 milliliters/liter milliliter/liter",
    "degC c °c oc celsius celcius °celsius degcelsius centigrade cel its-90 degc(its-90)",
    "degF f °f fahrenheit degfahrenheit",
    "K kelvin degk",
    "psu ppt ppth pss pss-78 ‰ g/kg gkg-1 1e-3 0.001 0/00 o/oo °/°° °/oo permille parts/thousand practicalsalinityunits"
    " practicalsalinityscale pss78",
    "% per",
    "NTU fnu ftu ntru jtu fnru fbu",
    "m meter meters",
    "cm centimeter centimeters",
    "mm millimeter millimeters",
    "ft feet foot",
    "dbar db decibar decibars",
    "RFU",
    "V volt volts",
    "mV millivolts",
    "counts",
    "pH stdunits standardunits su phunits unitéph",
    "uS/cm uscm uscm-1 umho/cm umhos/cm umho us/cm@25c microsiemens/cm",
    "mS/cm mscm mscm-1 mmho/cm ds/m",
    "mS/m",
    "S/m sm-1",
)
_NO_UNIT_SPELLINGS = frozenset({"", "1", "none", "unitless", "dimensionless", "dmnless", "n/a", "na", "nan", "units"})

_CYRILLIC_LETTERS = str.maketrans("мглсоь", "mglco_")
_PREFIX_EXPONENTS = {"kilo": 3, "k": 3, "milli": -3, "micro": -6, "mc": -6, "m": -3, "u": -6, "nano": -9, "n": -9}
_PREFIXES_BY_EXPONENT = {0: "", -3: "m", -6: "u", -9: "n"}
_AMOUNT_PATTERNS = {"mol": "mol(?:e?s)?|mole|gat(?:oms?)?", "g": "g(?:ram(?:me)?s?)?", "eq": "eq(?:uivalents?)?"}
# The normalized denominator, and the power of ten that converts to it.
_DENOMINATORS = {
    "l1?|liters?1?|dm3": ("L", 0),
    "m3|meters?3|cubicmeters?": ("L", -3),
    "ml1?|cm3": ("L", 3),
    "kg1?|kilograms?1?": ("kg", 0),
}
# In a name like `NO3-N`, the last part is what the mass counts. Oxygen and chlorophyll have only one species.
_SPECIES_PATTERNS = {
    "N": "(?:no[23x]|nh[34])?n|nitrogen",
    "P": "(?:po4)?p|phosphorus",
    "NO3": "no3|nitrate",
    "NH4": r"nh4\+?|ammonium",
    "NH3": "nh3|ammonia",
    "PO4": "po43?|phosphate",
    "": "o2|chla?",
}
_ANY_SPECIES = "|".join(_SPECIES_PATTERNS.values())
_CONCENTRATION_PATTERN = re.compile(
    rf"(?P<prefix>{'|'.join(_PREFIX_EXPONENTS)})?(?P<amount>{'|'.join(_AMOUNT_PATTERNS.values())})"
    rf"(?:(?:as|of)?(?P<inner_species>{_ANY_SPECIES}))?(?:/|per)?(?P<denominator>{'|'.join(_DENOMINATORS)})"
    rf"(?:(?:as|en)?(?P<outer_species>{_ANY_SPECIES}))?"
)
_SATURATION_UNIT_PATTERN = re.compile(r"(%|percent|pct)(of|de)?(air|o2)?(s[aä]t[a-zé]{0,8}|local)?(local)?")
_MOLAR_WITH_SPECIES_PATTERN = re.compile(rf"(um|umol)(?:as)?(?:{_ANY_SPECIES})")


def fold_unit(unit: str) -> str:
    """Return a comparison key that ignores case, punctuation, exponent notation and the spelling of µ."""
    text = unicodedata.normalize("NFKC", re.sub("[º˚]", "°", unit)).casefold().replace("μ", "u")
    text = text if text.isascii() else text.replace("мк", "u").replace("дм", "dm").translate(_CYRILLIC_LETTERS)
    text = re.sub(r"[ _]per[ _]", "/", text).replace("litre", "liter").replace("metre", "meter")
    return re.sub(r"[\s_^*·.,()\[\]{}−–—-]", "", re.sub("degrees?|degr[ée]s?|grad(er|os|i|en)?|graus", "deg", text))


_UNITS_BY_SPELLING = {fold_unit(spelling): line.split()[0] for line in _UNIT_SPELLINGS for spelling in line.split()}


@lru_cache(maxsize=4096)
def normalize_unit(unit: str) -> str | None:
    """Return the normalized spelling: `µg l-1` is `ug/L`, and `mg(N)/L` is `mg/L as N`.

    Return "" if `unit` is empty or means "no unit", and None if it is unknown.
    """
    if unit.strip() == "mM":  # The only unit whose case matters.
        return "mmol/L"
    text = fold_unit(unit[:100])
    if text in _NO_UNIT_SPELLINGS:
        return ""
    if _SATURATION_UNIT_PATTERN.fullmatch(text):
        return "%"
    if _MOLAR_WITH_SPECIES_PATTERN.fullmatch(text):
        return "umol/L"
    return _UNITS_BY_SPELLING.get(text) or _parse_concentration(text)


def add_speciation(unit: str, speciation: str) -> str:
    """Return `unit` with a separately stated `speciation`: `mg/l` and `as NO3` give `mg/L as NO3`."""
    normalized_unit = normalize_unit(unit) or ""
    if not normalized_unit.endswith("g/L") or normalize_unit(speciation) == "":
        return unit
    return f"{normalized_unit} as {re.sub('(?i)^as ', '', speciation.strip())}"


def _parse_concentration(text: str) -> str | None:
    match = _CONCENTRATION_PATTERN.fullmatch(text)
    if not match:
        return None
    amount = _find_matching_key(_AMOUNT_PATTERNS, match["amount"])
    denominator, exponent = next(
        value for pattern, value in _DENOMINATORS.items() if re.fullmatch(pattern, match["denominator"])
    )
    prefix = _PREFIXES_BY_EXPONENT.get(_PREFIX_EXPONENTS.get(match["prefix"], 0) + exponent)
    if prefix is None:
        return None
    unit = f"{prefix}{amount}/{denominator}"
    species = _find_matching_key(_SPECIES_PATTERNS, match["outer_species"] or match["inner_species"] or "")
    # A mole of nitrate has one mole of nitrogen, so only a mass depends on the species.
    return f"{unit} as {species}" if species and amount == "g" else unit


def _find_matching_key(patterns: dict[str, str], text: str) -> str:
    return next((key for key, pattern in patterns.items() if re.fullmatch(pattern, text)), "")
