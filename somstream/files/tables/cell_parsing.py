"""Parse numbers, coordinates and names from the text of table cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from math import isfinite, nan
from typing import NamedTuple

import numpy as np
import orjson

from somstream.core.errors import InputError

_MAX_NUMBER_LENGTH = 200
_MAX_QUOTED_LENGTH = 60

_MISSING_PATTERN = re.compile(
    r"[-–—*?._]*|[+-]?(nan|inf|infinity|∞)|n/?a|n\.a\.?|<na>|null|none|nil|missing|no ?data|not reported|nr|ns|nm"
    r"|err(or)?|#(n/a|n/v|nv|[a-z/0]+[!?])"  # spreadsheet errors
    r"|eqp|ice|mnt|ssn|dis|dry"  # USGS fault codes
)
_NON_DETECT_PATTERN = re.compile(r"\*?(n\.?d\.?|bdl|non-? ?detect|not detected|< ?(lod|loq|mdl|dl|rl|pql))")
_FLOAT_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)
_SPACE_THOUSANDS_PATTERN = re.compile(r"[+-]?\d{1,3}([ '’]\d{3})+([.,]\d*)?")
_COMMA_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_PERIOD_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
_LAST_SEPARATOR_PATTERN = re.compile(r"[<> ]*[+-]?[\d.,\s]*([.,])\d+")
_AMBIGUOUS_SEPARATOR_PATTERN = re.compile(r"[<> ]*[+-]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_NAME_PATTERN = re.compile(r"[A-Za-z][!-~]*")
_INTEGER_PATTERN = re.compile(r"(-?\d+)(?:[.,]0+)?")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d\.\d+[eE]\+0\d")
_DEGREES_PATTERN = re.compile(
    r"([nsew]?) ?([+-]?)(\d{1,3}(?:\.\d+)?)"
    r"(?:[°ºd: -]+(?P<minutes>\d\d?(?:\.\d+)?)(?:['′’: -]+(\d\d?(?:\.\d+)?))?)?[°º'′’\"″” ]*([nsew]?)",
    re.ASCII,
)


class NotANumberError(InputError):
    """A cell holds text that is not a number, a missing-value marker or a non-detect marker."""


class ParsedNumbers(NamedTuple):
    """A column of cells parsed as numbers.

    Attributes
    ----------
    values : ndarray of shape (row_count,)
        NaN where a cell is missing or invalid.
    is_below_limit : ndarray of bool, shape (row_count,)
        True for a non-detect. Its value is the detection limit, or NaN if the cell gives none.
    errors : dict
        The error of each invalid cell, by row index.
    """

    values: np.ndarray
    is_below_limit: np.ndarray
    errors: dict[int, InputError]

    @property
    def is_mostly_numeric(self) -> bool:
        """Whether most of the non-missing cells are numbers."""
        return int(np.isfinite(self.values).sum()) > len(self.errors)


def quote_cell(cell: object) -> str:
    """Return `cell` quoted for an error message: truncated, with control characters escaped."""
    prefix = str(cell)[: _MAX_QUOTED_LENGTH + 1]
    text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in prefix)
    if len(text) > _MAX_QUOTED_LENGTH:
        return f'"{text[:_MAX_QUOTED_LENGTH]}…"'
    return f'"{text}"'


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores case, whitespace, underscores, hyphens and the spelling of µ."""
    text = unicodedata.normalize("NFKC", name).casefold().replace("μ", "u")
    return re.sub(r"[\s_\u200b\ufeff-]|\.$", "", text)


def clean_name(text: str) -> str:
    """Return the canonical spelling of a station or label: `6.0` becomes `6`; `02177000` and `6.10` are unchanged."""
    if _PLAIN_NAME_PATTERN.fullmatch(text):
        return text
    text = " ".join(unicodedata.normalize("NFC", text).split()).strip("\u200b\ufeff")
    digits = unicodedata.normalize("NFKC", text)
    if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(digits):
        digits = str(float(digits))
    integer_match = _INTEGER_PATTERN.fullmatch(digits)
    return integer_match[1] if integer_match else text


def clean_names(cells: Sequence[str]) -> np.ndarray:
    """Return `clean_name` of each cell, as an object array."""
    names_by_cell = {cell: clean_name(cell) for cell in set(cells)}
    return np.fromiter(map(names_by_cell.__getitem__, cells), object, len(cells))


def unify_spellings(labels: Sequence[str], known_labels: Collection[str] = ()) -> list[str]:
    """Give one spelling to labels that differ only in case, in width or in a final period.

    It is the spelling in `known_labels`, or else the most frequent one. A label in `known_labels` is unchanged, so
    that a config can still tell `a` from `A`.
    """
    spellings = [*known_labels, *(label for label, _ in Counter(labels).most_common())]
    keys = {label: re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKC", label).casefold()) for label in spellings}
    spellings_by_key = {keys[label]: label for label in reversed(spellings)}
    replacements = {label: spellings_by_key[keys[label]] for label in spellings if label not in known_labels}
    return [replacements.get(label, label) for label in labels]


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a built-in missing-value marker, such as `NA`."""
    return _MISSING_PATTERN.fullmatch(cell.strip().casefold()) is not None


def infer_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return "." or "," if the unambiguous numbers in `cells` all use that decimal separator, otherwise None."""
    separators = set()
    for cell in set(cells):
        match = _LAST_SEPARATOR_PATTERN.fullmatch(cell) if len(cell) <= _MAX_NUMBER_LENGTH else None
        if match and cell.count(match[1]) == 1 and not _AMBIGUOUS_SEPARATOR_PATTERN.fullmatch(cell):
            separators.add(match[1])
    return separators.pop() if len(separators) == 1 else None


def find_ambiguous_decimals(cells: Sequence[str]) -> dict[int, InputError]:
    """Return an error, by row index, for each cell like `1.000` in a column that has three-digit integers.

    Next to a value such as 860, and with no known decimal separator, `1.000` may mean one thousand.
    """
    if not any(len(cell) == 3 and cell.isdigit() for cell in cells):
        return {}
    return {
        row: _create_ambiguous_separator_error(cell)
        for row, cell in enumerate(cells)
        if _AMBIGUOUS_SEPARATOR_PATTERN.fullmatch(cell)
    }


def parse_number(cell: str, decimal: str | None = None) -> tuple[float, bool]:
    """Return the value of `cell` (NaN if missing) and whether it is a non-detect.

    `decimal` is the decimal separator, or None if it is unknown. `> 7` parses as its lower bound, 7.
    Raises `NotANumberError` for unrecognized text, and `InputError` for an ambiguous or overlong number.
    """
    if len(cell) > _MAX_NUMBER_LENGTH:
        raise InputError(f"{quote_cell(cell)} exceeds the limit of {_MAX_NUMBER_LENGTH} characters for a number")
    text = unicodedata.normalize("NFKC", cell).strip().casefold().replace("−", "-")
    # NDBC's missing-value marker MM is not in `_MISSING_PATTERN`: in a header it is a month, a minute or a unit.
    if _MISSING_PATTERN.fullmatch(text) or text == "mm":
        return nan, False
    if _NON_DETECT_PATTERN.fullmatch(text):
        return nan, True

    digits = text.lstrip("<>≤≥= ")
    if _SPACE_THOUSANDS_PATTERN.fullmatch(digits):
        digits = re.sub("[ '’]", "", digits)
    if "," in digits and decimal is None and _AMBIGUOUS_SEPARATOR_PATTERN.fullmatch(digits):
        raise _create_ambiguous_separator_error(cell)
    if decimal != "," and _COMMA_THOUSANDS_PATTERN.fullmatch(digits):
        digits = digits.replace(",", "")
    elif (decimal == "," or "," in digits) and _PERIOD_THOUSANDS_PATTERN.fullmatch(digits):
        digits = digits.replace(".", "")
    digits = digits.replace(",", ".")
    if not _FLOAT_PATTERN.fullmatch(digits):
        raise NotANumberError(f"{quote_cell(cell)} is not a number")

    value = float(digits) + 0  # Adding 0 converts -0.0 to 0.0.
    if not isfinite(value):
        return nan, False
    return value, text[0] in "<≤"


def parse_numbers(cells: Sequence[str], decimal: str | None = None) -> ParsedNumbers:
    """Apply `parse_number` to a column. Errors are returned by row instead of raised."""
    row_count = len(cells)
    values = _parse_numbers_as_json(cells, decimal)
    if values is not None:
        return ParsedNumbers(values, np.zeros(row_count, bool), {})

    values_by_cell: dict[str, float] = {}
    errors_by_cell: dict[str, InputError] = {}
    non_detect_cells = set()
    for cell in set(cells):
        is_unsigned_decimal = (
            decimal != "," and len(cell) <= _MAX_NUMBER_LENGTH and cell.isascii() and cell.replace(".", "", 1).isdigit()
        )
        if is_unsigned_decimal:
            values_by_cell[cell] = float(cell)
            continue
        try:
            values_by_cell[cell], is_below_limit = parse_number(cell, decimal)
            if is_below_limit:
                non_detect_cells.add(cell)
        except InputError as error:
            values_by_cell[cell] = nan
            errors_by_cell[cell] = error.with_traceback(None)  # A stored traceback would form a reference cycle.

    errors = {}
    if errors_by_cell:
        errors = {row: errors_by_cell[cell] for row, cell in enumerate(cells) if cell in errors_by_cell}
    return ParsedNumbers(
        np.fromiter(map(values_by_cell.__getitem__, cells), float, row_count),
        np.fromiter(map(non_detect_cells.__contains__, cells), bool, row_count),
        errors,
    )


def parse_degrees(cell: str, axis: str) -> float:
    """Return a coordinate such as `41.5 S`, `W72 10.2` or `41°30'15"S` in decimal degrees, or NaN if it is invalid.

    `axis` is "lat" or "lon".
    """
    text = cell[:64].strip().lower().replace(",", ".").replace("−", "-")
    # A spreadsheet's accounting format writes a negative number as `(70.6)` or `70.6-`.
    match = _DEGREES_PATTERN.fullmatch(re.sub(r"^(?:\(([\d.]+)\)|([\d.]+)-)$", r"-\1\2", text))
    if not match:
        return nan
    prefix, sign, degrees, minutes, seconds, suffix = match.groups("0")
    hemisphere = prefix + suffix
    valid_hemispheres = ("", "n", "s") if axis == "lat" else ("", "e", "w")
    if hemisphere not in valid_hemispheres or max(float(minutes), float(seconds)) >= 60:
        return nan
    if match["minutes"] and "." in degrees:
        return nan
    magnitude = float(degrees) + float(minutes) / 60 + float(seconds) / 3600
    return -magnitude if sign == "-" or hemisphere in ("s", "w") else magnitude


def _parse_numbers_as_json(cells: Sequence[str], decimal: str | None) -> np.ndarray | None:
    """Parse a column as one JSON array, in a third of the time of `float`. Return None if it is not valid JSON."""
    content = ",".join(cells).encode(errors="replace")
    allowed_bytes = b"0123456789,+-eE " if decimal == "," else b"0123456789,+-eE ."
    if content.count(b",") >= len(cells) or content.translate(None, allowed_bytes):
        return None
    if not all(cells):
        content = ",".join([cell or "null" for cell in cells]).encode()
    with suppress(ValueError):
        return np.fromiter(orjson.loads(b"[%s]" % content), float, len(cells)) + 0  # Adding 0 converts -0.0 to 0.0.
    return None


def _create_ambiguous_separator_error(cell: str) -> InputError:
    return InputError(f'{quote_cell(cell)} may have a decimal or a thousands separator. Set decimal = "," or "."')
