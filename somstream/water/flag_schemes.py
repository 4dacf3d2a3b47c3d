"""The meaning of providers' quality codes. Imports no NumPy, because config validation uses it."""

import re
from collections.abc import Mapping
from typing import Literal

FlagMeaning = Literal["good", "suspect", "fail", "missing", "non_detect"]
FlagSchemeName = Literal["qartod", "nerrs", "seadatanet", "odv"]
FlagScheme = FlagSchemeName | Mapping[str, FlagMeaning] | None

# "good" also stands for "not evaluated", "estimated" and "corrected": none of them changes our own flag.
_CODES_BY_SCHEME: dict[str, dict[FlagMeaning, str]] = {
    "qartod": {"good": "1 2", "suspect": "3", "fail": "4", "missing": "9"},
    "nerrs": {"good": "0 2 3 4 5", "suspect": "1", "fail": "-3 -4 -5", "missing": "-1 -2"},
    "seadatanet": {"good": "0 1 2 5 7 8 B", "suspect": "3 A", "fail": "4", "missing": "9", "non_detect": "6 Q"},
    "odv": {"good": "0 1", "suspect": "4", "fail": "8"},
}
# Words and laboratory codes have the same meaning in every scheme. The first match takes precedence.
_PHRASE_PATTERNS: dict[FlagMeaning, str] = {
    "suspect": r"suspect|question|doubt|dubious|dout|incertain|probably.bad|correctable|poor|unreliable"
    r"|suspic|uncertain|dudos|sospe[ct]|zweifel|fraglich|twijfel|tveksam|usikker",
    "fail": r"reje[ct]|\bbad|fail|\binvalid|\bnot.valid|erron|unusable|do.not.use|incorrect|faux|mauvais"
    r"|unaccept|not.accept|not.ok|discard|rechaz|rejeit|ung[uü]ltig|fehlerhaft|afgekeurd|non.valid|no.v[aá]lid",
    "non_detect": r"^[^>]*< ?\D|(not?|non).?d[eé]tect|undetect"
    r"|(below|under|less.than).*(limit|detect|quantif|[mr]d?l\b)",
    "missing": r"missing|no.data",
    "good": r"good|fair|normal|pass|\bok|accept|approv|final|valid|provisional|prelim|estimat|correct"
    r"|historic|not.eval|unknown|no.qc|^[^<]*>|bonne?\b|buen[oa]|\bgut\b|g[uü]ltig|gepr[uü]ft|goed|godk|verified|checked"
    r"|unverif|\braw\b|^none$|^detect|not.qualif|non.qualif|real.time",
}
_LABORATORY_CODES: dict[FlagMeaning, str] = {
    "fail": "R REJ",
    "non_detect": "< K U UJ ND BDL BLD LT",
    "good": "= > A B C D E G H I J O P Q T V Y DNQ GT",
}
_NERRS_PATTERN = re.compile(r"\s*<?(-?\d)>?(?![\d.])")
_BRACKETED_CODE_PATTERN = re.compile(r"<[^<>]+>|\[[^\]]+\]|\([^)]+\)|\{[^}]+\}")
_MAX_CELL_LENGTH = 200


def parse_flag(cell: str, scheme: FlagScheme = None) -> FlagMeaning | None:
    """Return the meaning of `cell`, or None if `scheme` does not define it.

    Without a scheme, a code like `<0>` or `-3` is read as NERRS, and any other number as QARTOD.
    """
    text = re.sub(r"^(-?\d+)\.0$", r"\1", cell[:_MAX_CELL_LENGTH].strip())
    if not text or text.casefold() in ("na", "nan"):
        return "good"
    if isinstance(scheme, Mapping):
        meanings = [scheme[code] for code in split_codes(text) if code in scheme]
        return scheme.get(text) or _select_worst(meanings)
    match = _NERRS_PATTERN.match(text)
    if match and (scheme == "nerrs" or (scheme is None and text[0] in "<-")):
        is_below_limit = match[1] == "-4" and "SBL" in text
        return "non_detect" if is_below_limit else _look_up_code(_CODES_BY_SCHEME["nerrs"], match[1])
    return _look_up_code(_CODES_BY_SCHEME[scheme or "qartod"], text) or parse_qualifier(text)


def parse_phrase(cell: str) -> FlagMeaning | None:
    """Return the meaning of words such as `Rejected` or `probably good`, or else None."""
    text = cell[:_MAX_CELL_LENGTH].strip().casefold().replace("_", " ")
    return next((meaning for meaning, pattern in _PHRASE_PATTERNS.items() if re.search(pattern, text)), None)


def parse_qualifier(cell: str) -> FlagMeaning | None:
    """Return the meaning of words such as `Rejected`, or of laboratory codes such as `UJ`, or else None."""
    text = cell[:_MAX_CELL_LENGTH].strip()
    if meaning := parse_phrase(text):
        return meaning
    codes = split_codes(text.upper())
    if codes & {"A", "P"}:  # After USGS's "approved" or "provisional", R means "revised".
        codes.discard("R")
    return _select_worst([_look_up_code(_LABORATORY_CODES, code) for code in codes if code])


def split_codes(cell: str) -> set[str]:
    """Return `cell` and its codes, which may be listed (`J, U`), joined (`UJ`) or bracketed (`<-4> [SBL]`)."""
    codes = {cell, *map(str.strip, re.split("[,;:]", cell))}
    if re.fullmatch("[A-Z0-9]{2,3}", cell):
        codes |= {cell[0], cell[-1]} - {"R"}  # An R in a longer code, such as `RPD`, is no rejection.
    if all(len(word) <= 3 for word in cell.split()):
        codes.update(cell.split())
    for bracketed_code in _BRACKETED_CODE_PATTERN.findall(cell):
        codes |= {bracketed_code, bracketed_code[1:-1]}
    return codes


def _look_up_code(codes_by_meaning: dict[FlagMeaning, str], code: str) -> FlagMeaning | None:
    return next((meaning for meaning, codes in codes_by_meaning.items() if code in codes.split()), None)


def _select_worst(meanings: list[FlagMeaning | None] | list[FlagMeaning]) -> FlagMeaning | None:
    by_severity: tuple[FlagMeaning, ...] = ("missing", "fail", "suspect", "non_detect", "good")
    return next((meaning for meaning in by_severity if meaning in meanings), None)
