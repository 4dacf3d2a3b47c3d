"""The known variables and their aliases. Any other variable is allowed too, and is used in its configured unit."""

import re
from typing import NamedTuple


class VariableSpec(NamedTuple):
    """A known variable's canonical unit and feature scaling. `floor` and `center` are in `unit`.

    A concentration is scaled as `(ln(max(x, 0) + floor) - ln(center + floor)) / spread`, and any other variable as
    `(x - center) / spread`. Both give approximately unit spread in coastal water.
    """

    title: str
    unit: str
    is_concentration: bool
    floor: float
    center: float
    spread: float


KNOWN_VARIABLES = {
    "chl": VariableSpec("chlorophyll a", "ug/L", True, floor=0.02, center=4.0, spread=1.0),
    "no3": VariableSpec("nitrate", "umol/L", True, floor=0.05, center=2.0, spread=1.3),
    "po4": VariableSpec("phosphate", "umol/L", True, floor=0.01, center=0.5, spread=1.0),
    "nh4": VariableSpec("ammonium", "umol/L", True, floor=0.05, center=2.0, spread=1.0),
    "tn": VariableSpec("total nitrogen", "umol/L", True, floor=1.0, center=30.0, spread=0.7),
    "tp": VariableSpec("total phosphorus", "umol/L", True, floor=0.05, center=2.0, spread=0.8),
    "do": VariableSpec("dissolved oxygen", "mg/L", False, floor=0.0, center=7.5, spread=2.0),
    "do_sat": VariableSpec("oxygen saturation", "%", False, floor=0.0, center=95.0, spread=22.0),
    "sal": VariableSpec("salinity", "psu", False, floor=0.0, center=25.0, spread=8.0),
    "temp": VariableSpec("temperature", "degC", False, floor=0.0, center=20.0, spread=6.0),
    "ph": VariableSpec("pH", "", False, floor=0.0, center=8.0, spread=0.35),
    "turb": VariableSpec("turbidity", "NTU", True, floor=0.2, center=4.0, spread=1.0),
    "sonde_depth": VariableSpec("the sonde's measured depth", "m", False, floor=0.0, center=1.5, spread=1.0),
}

# Columns of readings and results. No variable may have one of these names.
RESERVED_COLUMN_NAMES = frozenset(
    {"time", "station", "depth", "replicate", "lat", "lon", "date_only", "recording", "rule", "variable", "status"}
    | {"neuron", "map_class", "confidence", "novelty", "state", "qc", "below_limit", "estimated", "silent", "trophic"}
    | {"hypoxia_probability", "novelty_variables"}
)

_ALIAS_PATTERNS = {
    "chl": "chl(or)?_?a?|chlorophyll_?a?",
    "no3": "no3|nitrate",
    "po4": "po4|phosphate",
    "nh4": "nh4|ammonium",
    "do": "[or]?do|o2|oxygen|dissolved_?oxygen",
    "sal": "p?sal|salinity",
    "temp": "(water_?|w)?temp(erature)?|sst",
    "turb": "turb(idity)?",
}
# An alias may end in a number, a unit or a layer, as in `do_mgl` or `temp_bottom`.
_ALIAS_SUFFIX_PATTERN = r"(_?\d|_([mu]g_?l|umol(_?l)?|psu|ppt|(deg)?[cf]|[nf][nt]u|top|surface|mid|bottom))*"
_SONDE_DEPTH_PATTERN = re.compile(
    r"(?!.*(secchi|photic|cline|mix|snow|wave|rain|\bice))(.*(dep|level|pressure|position).*|z)"
)


def match_known_variable(name: str, sources: tuple[str, ...]) -> str | None:
    """Return the known variable that a user-defined `name` or its source columns suggest.

    The caller must confirm the match with the variable's unit.
    """
    for known_name, pattern in _ALIAS_PATTERNS.items():
        if re.fullmatch(f"({pattern}){_ALIAS_SUFFIX_PATTERN}", name.lower()):
            return known_name
    if _SONDE_DEPTH_PATTERN.fullmatch(" ".join((name, *sources)).lower()):
        return "sonde_depth"
    return None
