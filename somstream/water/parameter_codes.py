"""Published parameter codes, each of which defines a variable and, in most cases, its unit."""

import re
from functools import lru_cache
from typing import NamedTuple

from somstream.files.tables.column_names import ColumnName
from somstream.files.tables.unit_parsing import add_speciation


class ParameterCode(NamedTuple):
    variable: str
    unit: str


# Five digits are a USGS or STORET code. Four letters are from OceanSITES and Copernicus, or from NERRS's nutrients.
_CODES = {
    ParameterCode("temp", "degC"): "00010",
    ParameterCode("temp", "degF"): "00011",
    ParameterCode("do", "mg/L"): "00299 00300",
    ParameterCode("do", "umol/kg"): "dox2",
    ParameterCode("do", ""): "doxy dox1",
    ParameterCode("do_sat", "%"): "00301 osat",
    ParameterCode("ph", ""): "00400 00403 phph",
    ParameterCode("sal", "psu"): "00480 90860",
    ParameterCode("turb", "NTU"): "00076 63675 63676 63680 82079 tur4",
    ParameterCode("chl", "ug/L"): "32209 32210 32211 32316 32318 62361 65231 70951 70953 cphl chlt flu2",
    ParameterCode("chl", "RFU"): "32315 32320",
    ParameterCode("no3", "mg/L as N"): "00618 00620 00630 00631 99133 99137 no23f no3f",
    ParameterCode("no3", "mg/L as NO3"): "71850 71851",
    ParameterCode("no3", "umol/L"): "ntra ntrz",
    ParameterCode("nh4", "mg/L as N"): "00608 00610 nh4f",
    ParameterCode("nh4", "mg/L as NH4"): "71845 71846",
    ParameterCode("nh4", "umol/L"): "amon",
    ParameterCode("po4", "mg/L as P"): "00671 70507 po4f",
    ParameterCode("po4", "mg/L as PO4"): "00660",
    ParameterCode("po4", ""): "phos",
    ParameterCode("tn", "mg/L as N"): "00600 62855",
    ParameterCode("tp", "mg/L as P"): "00665",
    ParameterCode("tp", ""): "tphs",
}
# Sea-Bird's short names, which its ASCII exports have in place of a name and a unit.
_SEABIRD_NAME_PATTERNS = {
    ParameterCode("temp", "degC"): r"t[0v]?2?(90|68)c?",
    ParameterCode("sal", "psu"): r"sal00",
    ParameterCode("do", "mg/L"): r"sbe?ox0 ?mg l",
    ParameterCode("do", "mL/L"): r"sbe?ox0 ?ml l",
    ParameterCode("do", "umol/kg"): r"sbe?ox0 ?mm kg",
    ParameterCode("do_sat", "%"): r"sbe?ox0 ?ps",
    ParameterCode("chl", "ug/L"): r"fl ?eco afl",
    ParameterCode("sonde_depth", "m"): r"depth [sf]m",
}
_PARAMETERS_BY_CODE = {code: parameter for parameter, codes in _CODES.items() for code in codes.split()}


@lru_cache(maxsize=4096)
def find_parameter_code(quantity: str) -> ParameterCode | None:
    """Return the parameter in the `quantity` of a column name, such as `69928 00300` or `p00300`."""
    for parameter, pattern in _SEABIRD_NAME_PATTERNS.items():
        if re.fullmatch(pattern, quantity):
            return parameter
    words = quantity.split()
    if len(words) == 1 and words[0].isdigit():
        words = [words[0].zfill(5)]  # A spreadsheet removes leading zeros.
    elif len(words) > 2 and words[-1] == "00011":
        words.pop()  # After a parameter code, this is the statistic code for "instantaneous".
    codes = (word[1:] if word[0] in "px" and word[1:].isdigit() else word for word in words)
    return next(filter(None, map(_PARAMETERS_BY_CODE.get, codes)), None)


def get_stated_unit(name: ColumnName) -> str:
    """Return the unit that `name` states, completed by the unit and the speciation of its parameter code."""
    parameter = find_parameter_code(name.quantity)
    if parameter is None or not name.unit:
        return parameter.unit if parameter else name.unit
    return add_speciation(name.unit, parameter.unit.partition(" as ")[2])
