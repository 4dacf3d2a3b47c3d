"""Split a column name into its parts: quantity, unit with speciation, statistic, serial number and time zone.

The quantity is translated to English by `column_vocabulary`.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from somstream.files.tables.column_vocabulary import MAX_NAME_LENGTH, split_case, translate_column_name
from somstream.files.tables.timezones import abbreviate_zone_names, find_iana_name, parse_utc_offset
from somstream.files.tables.unit_parsing import add_speciation, normalize_unit

LAYERS = ("surface", "mid", "bottom")
PREAMBLE_PREFIX = "preamble: "  # It starts the name of a column that holds a value from above the header.

_STATISTIC_PATTERNS = {
    "mean": "mean|avg|ave|average|med|median|smp|mittel(wert)?|moyenne|promedio|medel(value)?",
    "extreme": "min|minimum|max|maximum",
    "spread": "std|stdev|stddev|sd|se|deviation|variance|err|error|uncert(ainty)?|count",
}
_MAX_UNIT_TOKENS = 7
_DUPLICATE_NUMBER_PATTERN = re.compile(r" #\d+$")
_BRACKETS_PATTERN = re.compile(r"[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]](?!/)")
_UNIT_REMARK_PATTERN = re.compile(r"^(in|en|em|i) | \([^()]*[<=][^()]*\)$")
_SERIAL_PATTERN = re.compile(r"(?i:.*\bs/?n\b.*)|\d{5,}|(?=.*\d{4})\d[\dA-Z]{6,}")
_SERIAL_SUFFIX_PATTERN = re.compile(r"(?<=\S)[-_ ](\d[\dA-Z]{2}\d{4,})$")
_TOKEN_PATTERN = re.compile(r"[%‰]|[°º˚]?[^\s_.,:;%‰°º˚-]+")
_ATTACHED_UNIT_PATTERN = re.compile(
    r"(?<=[A-Z0-9])(?=[muµμ][gl][/_.]?[lL]|[uµμ](M|mol)|PPM$)|(?<=[Dd]epth)(?=(m|ft)$)|(?<=[Tt]emp)(?=[CF]$)"
)
_UNKNOWN_UNIT_PATTERN = re.compile(r"(?<=[\s_])[a-zµμ]{1,6}/[a-zA-Z0-9]{1,5}$")
_UNIT_LIKE_PATTERN = re.compile(
    r".*([^\W\d] ?/ ?\w|[%°‰]| per |[a-zL]\^?-[123]\b).*|[a-zµμ]{1,4}|fathoms?|inch(es)?|yards?|[a-z]{1,2}[A-Z][a-z]?"
)
_SPECIATION_PATTERN = re.compile(
    r"\b(?:as|en) (n|p|no3|nh4|nh3|po4|nitrogen|phosphorus)\b"
    r"|\b(?:no[23x]|no23|nh[34]|po4|nitr[ai]te|ammoni(?:a|um|acal)|phosphate|ortho) ?(n|p|nitrogen|phosphorus)\b"
)
_TIMEZONE_PATTERN = re.compile(
    r"(?<![A-Z])(?:(?:UTC|GMT) ?[+−-] ?[\d:.]*\d|[A-Z]{3,4}|[+−-]\d\d:?[034][05](?![\d:]))(?![A-Z])"
)
# A single letter is a unit only next to its quantity. Elsewhere it may distinguish two sensors.
_QUANTITIES_BY_UNIT_LETTER = {"c": "te?mp|^w?t$|sst", "f": "te?mp|^w?t$|sst", "k": "te?mp", "m": "", "v": "batt|volt"}


class ColumnName(NamedTuple):
    """The parts of a column name. A part that the name does not have is "".

    Attributes
    ----------
    quantity : str
        The remaining lowercase words, in English.
    unit : str
        The stated unit with its speciation. It may be one that `normalize_unit` does not know.
    speciation : str
        What a mass counts, such as "n" in `Nitrate-N`.
    statistic : {"", "mean", "extreme", "spread"}
    serial_number : str
    """

    quantity: str
    unit: str
    speciation: str
    statistic: str
    serial_number: str


@lru_cache(maxsize=4096)
def parse_column_name(name: str, declared_unit: str = "") -> ColumnName:
    """Split `name` into its parts. `declared_unit` comes from a unit row or column, and takes precedence."""
    text = _DUPLICATE_NUMBER_PATTERN.sub("", name.removeprefix(PREAMBLE_PREFIX))[:MAX_NAME_LENGTH]
    serial_number = ""
    if match := _SERIAL_SUFFIX_PATTERN.search(text):
        serial_number = match[1]
        text = text[: match.start()]

    known_unit = ""
    unknown_unit = ""
    remarks = []
    for content in _BRACKETS_PATTERN.findall(text):
        if unit := _find_known_unit(content):
            known_unit = known_unit or unit
        elif _SERIAL_PATTERN.fullmatch(content):
            serial_number = content
        elif content.count(",") < 2:  # A list spells out an acronym, as in `CTD (conductivity, temperature, depth)`.
            remarks.append(content)
            if _is_unknown_unit(content):
                unknown_unit = content
    text = _BRACKETS_PATTERN.sub(" ", text).strip()
    if not known_unit:
        text, known_unit = _split_inline_unit(text)
    if match := _UNKNOWN_UNIT_PATTERN.search(text):
        unknown_unit = match[0]

    words = translate_column_name(" ".join([text, *remarks])).split()
    statistics = {word: _find_term(_STATISTIC_PATTERNS, word) for word in words}
    quantity = " ".join(word for word in words if not statistics[word])
    match = _SPECIATION_PATTERN.search(quantity)
    speciation = (match[1] or match[2]) if match else ""
    # Below a name that has its unit, a word like `Point` describes the column in another way.
    is_description = known_unit and re.fullmatch("[A-Z][a-z]{3,}", declared_unit) and not normalize_unit(declared_unit)
    if normalize_unit(declared_unit) == "" or is_description:
        unit = known_unit or unknown_unit
    else:
        unit = _find_known_unit(declared_unit) or _find_known_unit(known_unit + declared_unit) or declared_unit
    statistic = max(statistics.values(), key=["", *_STATISTIC_PATTERNS].index, default="")
    return ColumnName(quantity, add_speciation(unit, speciation), speciation, statistic, serial_number)


def find_timezone_text(name: str) -> str | None:
    """Return the zone or offset in a time column's name or unit, such as `PDT` in `Date-Time (PDT)`."""
    if iana_name := find_iana_name(name):
        return iana_name
    text = abbreviate_zone_names(" ".join(split_case(name))).upper()
    candidates = (match[0].replace(" ", "") for match in _TIMEZONE_PATTERN.finditer(text))
    # In `PST/PDT`, the clock observes daylight saving, so neither offset applies to every row.
    zones = {text for text in candidates if parse_utc_offset(text) is not None}
    offsets = {text for text in zones if not text.isalpha()}
    return "/".join(sorted(offsets or zones)) or None


def find_layer(name: str) -> str | None:
    """Return the first of `LAYERS` that the column name mentions."""
    return next((word for word in translate_column_name(name).split() if word in LAYERS), None)


def _find_term(patterns: dict[str, str], word: str) -> str:
    return next((term for term, pattern in patterns.items() if re.fullmatch(pattern, word)), "")


def _find_known_unit(text: str) -> str:
    """Return `text`, or its part in `ITS-90, deg F` or `Value (mg/l)`, that is a known unit."""
    text = _UNIT_REMARK_PATTERN.sub("", text) if normalize_unit(text) is None else text
    words = text.split()
    synonyms = words if len(set(map(normalize_unit, words))) == 1 else []  # As in `o/oo psu`.
    parts = (text, *reversed(text.split(",")), *synonyms, *_BRACKETS_PATTERN.findall(text))
    return next((part.strip() for part in parts if normalize_unit(part)), "")


def _is_unknown_unit(content: str) -> bool:
    """Return whether bracketed text is probably a unit, unlike `bottom`, `lab`, `avg` or `as N`."""
    if normalize_unit(content) == "" or not _UNIT_LIKE_PATTERN.fullmatch(content):
        return False
    is_remark = content in ("lab", "raw", "corr", "calc", "ctd", "a") or _find_term(_STATISTIC_PATTERNS, content)
    return not (is_remark or find_layer(content))


def _split_inline_unit(text: str) -> tuple[str, str]:
    """Return `text` without its longest run of tokens that is a known unit, and that unit."""
    spaced_text = " ".join(split_case(_ATTACHED_UNIT_PATTERN.sub(" ", text)))
    tokens = list(_TOKEN_PATTERN.finditer(spaced_text))
    for token_count in range(min(_MAX_UNIT_TOKENS, len(tokens)), 0, -1):
        for first in reversed(range(len(tokens) - token_count + 1)):
            before = spaced_text[: tokens[first].start()]
            unit = spaced_text[tokens[first].start() : tokens[first + token_count - 1].end()]
            if normalize_unit(unit) and _is_unit_in_context(unit, before):
                return before + " " + spaced_text[len(before) + len(unit) :], unit
    return text, ""


def _is_unit_in_context(unit: str, before: str) -> bool:
    if not before:
        return bool(re.search("[°º%/]", unit)) or normalize_unit(unit) == "NTU"
    is_sensor_position = re.search(r"(^|[\s_])[\d.]+[\s_]*$", before) and unit.lower() in ("m", "cm", "ft", "nm", "um")
    if is_sensor_position or unit[0].isdigit() or unit.lower() in ("ph", "oc", "db"):
        return False
    if unit.lower() == "per":  # `DO_per` is a percentage, and `cells per day` is not.
        return bool(re.search(r"(?i)do|o2|ox|sat", before))
    before = translate_column_name(before) if unit.lower() in ("c", "f", "k") else before
    return bool(re.search(_QUANTITIES_BY_UNIT_LETTER.get(unit.lower(), ""), before.lower().strip(" _.-")))
