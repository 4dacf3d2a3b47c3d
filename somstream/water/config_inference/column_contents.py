"""Recognize what a column holds from its cells, whatever its name and language."""

import re
from collections import Counter
from enum import Enum, auto

from somstream.files.tables.cell_parsing import is_missing, quote_cell
from somstream.files.tables.chunk import TableChunk, is_timezone_name
from somstream.files.tables.column_names import LAYERS
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.files.tables.layout_detection import is_data_cell
from somstream.files.tables.timezones import find_iana_name, parse_utc_offset
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.flag_schemes import parse_phrase
from somstream.water.input.cell_annotations import parse_annotated_numbers

MAX_CATEGORY_COUNT = 50

_MAX_EXAMPLE_COUNT = 3
_MAX_PHRASE_WORDS = 6
_MAX_STATUS_COUNT = 12
_NON_DETECT_PATTERN = re.compile(r"(?i)^[^>\d]*< ?[^\W\d]|^(lt|bdl|non.?detect|not detected)$")
_SPECIES_PATTERN = re.compile(r"(?i)(as )?(n|p|no[23]|nh[34]|po4|si|sio2|c|caco3|o2|s|so4)")
_FRACTION_PATTERN = re.compile(r"total|dissolved|(un)?filtered|particulate|suspended")
_COMMENT_NAME_PATTERN = re.compile(r"comment|note|remark|observ|weather|descri|detail|condition|anmerk|kommentar")


class ColumnContent(Enum):
    """What the cells of a categorical column are."""

    COMPARATOR = auto()  # `<`
    STATUS = auto()  # `Good`, `Rejected`
    TIMEZONE = auto()  # `EST`, `+02:00`, `Europe/Paris`
    MERIDIEM = auto()  # `AM`, `PM`
    SPECIATION = auto()  # `as N`
    UNIT = auto()
    FRACTION = auto()  # `Total`, `Dissolved`
    LAYER = auto()  # `surface`, `bottom`


def count_categories(table: TableChunk, column: str) -> Counter[str]:
    """Count the cells that are not missing. The result is empty if there are too many distinct ones."""
    cell_counts = table.count_cells(column)
    category_counts: Counter[str] = Counter()
    for cell, count in cell_counts.items() if len(cell_counts) <= 4 * MAX_CATEGORY_COUNT else ():
        if not is_missing(cell):
            category_counts[cell.strip()] += count
    return category_counts if len(category_counts) <= MAX_CATEGORY_COUNT else Counter()


def infer_column_content(table: TableChunk, column: str) -> ColumnContent | None:
    """Return the type of a column's cells, or None if they have no known type."""
    cells = list(count_categories(table, column))
    if sum(map(is_data_cell, cells)) > len(cells) / 2 or cells in ([], ["MM"]):  # MM is missing, to NDBC.
        return None
    terms = [translate_column_name(cell) for cell in cells]
    if "<" in cells:
        return ColumnContent.COMPARATOR
    if 1 < len(table.count_cells(column)) <= _MAX_STATUS_COUNT and any(map(_NON_DETECT_PATTERN.search, cells)):
        return ColumnContent.STATUS
    if all(term in ("am", "pm") for term in terms):
        return ColumnContent.MERIDIEM
    if all(_is_timezone(cell) for cell in cells):
        return ColumnContent.TIMEZONE
    if all(map(_SPECIES_PATTERN.fullmatch, cells)) and max(map(len, cells)) > 1:
        return ColumnContent.SPECIATION
    # A single letter is more often a code than a unit.
    if sum(bool(normalize_unit(cell)) for cell in cells) > len(cells) / 2 and max(map(len, cells)) > 1:
        return ColumnContent.UNIT
    if sum(bool(_FRACTION_PATTERN.fullmatch(term)) for term in terms) >= max(2, len(cells) / 2):
        return ColumnContent.FRACTION
    if len(cells) > 1 and sum(term.split(" ")[0] in LAYERS for term in terms) > len(cells) / 2:
        return ColumnContent.LAYER
    meanings = [parse_phrase(cell) if len(cell.split()) <= _MAX_PHRASE_WORDS else None for cell in cells]
    has_problem = bool({"fail", "suspect", "non_detect"}.intersection(meanings))
    if has_problem and sum(map(bool, meanings)) > len(cells) / 2 and not re.search("(?i)weather|visib", column):
        return ColumnContent.STATUS
    return None


def has_numbers(table: TableChunk, column: str) -> bool:
    """Return whether most cells are numbers, with or without a qualifier or a unit."""
    return parse_annotated_numbers(table, column).numbers.is_mostly_numeric


def is_comment_name(column: str) -> bool:
    return bool(_COMMENT_NAME_PATTERN.search(translate_column_name(column)))


def format_column(table: TableChunk, column: str) -> str:
    """Return the subject of a message: the name of `column` with some of its cells."""
    cells = list(filter(None, table.count_cells(column)))[:_MAX_EXAMPLE_COUNT]
    return f"Column {quote_cell(column)} ({', '.join(map(quote_cell, cells))})"


def has_timezones(table: TableChunk, column: str) -> bool:
    """Return whether `column` holds time zones. A `Zone` with neither zone names nor signed offsets is a region."""
    if column.strip().lower() == "zone" and not any(cell.startswith(("+", "-")) for cell in table.count_cells(column)):
        return infer_column_content(table, column) is ColumnContent.TIMEZONE
    return is_timezone_name(column) or infer_column_content(table, column) is ColumnContent.TIMEZONE


def _is_timezone(cell: str) -> bool:
    if "/" in cell:
        return find_iana_name(cell) == cell
    is_word = cell.casefold() in ("west", "wet", "z")
    return not is_word and parse_utc_offset(cell) is not None
