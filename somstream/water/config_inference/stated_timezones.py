"""Find the time zone of a table whose timestamps state none: in a column, or in the text above the header."""

import re
from datetime import UTC
from typing import NamedTuple

from somstream.files.tables.cell_parsing import quote_cell
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import find_timezone_text
from somstream.files.tables.column_vocabulary import split_case
from somstream.files.tables.timezones import resolve_stated_timezone
from somstream.water.config_inference.column_contents import count_categories, has_timezones
from somstream.water.input.preamble import find_preamble_timezone

_TIME_LINE_PATTERN = re.compile(r"(?i)time|date|zone|\btz\b|clock|zeit|heure|hora|\btid|tijd|\b(UTC|GMT)\b")
# A zone on such a line is that of the computer which wrote the file.
_FILE_DATE_PATTERN = re.compile(r"(?i)retriev|creat|generat|export|download|process|modif|updat|print|concat|upload")
_ZONE_LIKE_PATTERN = re.compile(
    r"(?<=\W)(?!SST\b)[A-Z]{1,2}[SD]T\b"
    r"|(?i:(standard|daylight|winter|summer|normal|solar|eastern|central|pacific|mountain) ?(time|zeit|tid))"
    r"|\((?i:eastern|central|pacific|mountain|[ECMP]T)\)"
)
_HINT = 'Set timezone to a name like "America/New_York", or to a fixed offset like "-05:00".'


class StatedTimezone(NamedTuple):
    """A value for `timezone` and where it is stated, or else a message on a statement that is not understood."""

    name: str | None = None
    location: str = ""
    unresolved_message: str = ""


def find_stated_timezone(table: TableChunk, time_columns: list[str], preamble: str) -> StatedTimezone:
    """Return the first statement of a zone. The result is empty if there is none."""
    for name in (name for name in table.column_names if name not in time_columns):
        if has_timezones(table, name):
            cells = list(count_categories(table, name))
            if len(cells) == 1 and (zone := _find_zone_name(cells[0])):
                return StatedTimezone(zone, f"in column {quote_cell(name)}")
            if cells:
                return _create_unresolved_zone(f"Column {quote_cell(name)}", cells[0])
    if zone := find_preamble_timezone(preamble):
        return StatedTimezone(zone, "above the file's header")

    lines = [line for line in preamble.splitlines() if _TIME_LINE_PATTERN.search(line)]
    lines = [line[:1000] for line in lines if not _FILE_DATE_PATTERN.search(line)]
    zones = {zone: line for line in lines if (zone := _find_zone_name(line))}
    if len(zones) == 1:
        return StatedTimezone(next(iter(zones)), "in the file's notes")
    for text in [*zones.values(), *filter(_ZONE_LIKE_PATTERN.search, lines)]:
        return _create_unresolved_zone("A note in the file", text.strip("# "))
    for name in time_columns:
        header_text = f"{name} {table.header.get_unit_cell(name)}".strip()
        if _ZONE_LIKE_PATTERN.search(" ".join(split_case(header_text)).replace("_", " ")):
            return _create_unresolved_zone("The header", header_text)
    return StatedTimezone()


def _find_zone_name(text: str) -> str | None:
    """Return the one zone that `text` names, as a value of `timezone`."""
    stated_text = find_timezone_text(re.sub(r"\b([Ee]st|[Ww]es?t|[Aa]st)\b", " ", text))  # These are words too.
    zone = resolve_stated_timezone(stated_text, UTC) if stated_text else None
    return str(zone) if zone else None


def _create_unresolved_zone(subject: str, text: str) -> StatedTimezone:
    return StatedTimezone(
        unresolved_message=f"{subject} states a time zone that is not applied: {quote_cell(text)}. {_HINT}"
    )
