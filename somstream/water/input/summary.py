"""Account for every row and column of the input files, as the text that `replay` and `publish` print."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from somstream.files.tables.cell_parsing import quote_cell

_MAX_LISTED_NAMES = 200
_MAX_LISTED_COUNTS = 20


@dataclass
class InputSummary:
    """Totals over all files. `row_count` is the sum of the four other row counts.

    Attributes
    ----------
    row_count : int
        All rows, as counted by the table reader.
    non_data_count : int
        Headers, unit rows, blank lines and notes.
    skipped_counts : Counter
        The rows that are valid but not readings, by reason.
    used_count : int
        The rows that are part of a reading. In a long table, several rows form one reading.
    columns : dict
        Whether each column is used, by name.
    warnings : dict
        The first message of each type of problem, by a key that identifies the type.
    """

    row_count: int = 0
    non_data_count: int = 0
    rejected_count: int = 0
    skipped_counts: Counter[str] = field(default_factory=Counter)
    used_count: int = 0
    reading_count: int = 0
    columns: dict[str, bool] = field(default_factory=dict)
    skipped_variables: Counter[str] = field(default_factory=Counter)
    skipped_files: list[str] = field(default_factory=list)
    skipped_sheets: list[str] = field(default_factory=list)
    provider_flag_counts: Counter[str] = field(default_factory=Counter)
    invalid_cell_counts: Counter[str] = field(default_factory=Counter)
    warnings: dict[object, str] = field(default_factory=dict)

    def format_lines(self) -> list[str]:
        terms = [
            f"{self.used_count} in {self.reading_count} readings",
            f"{self.rejected_count} invalid or empty",
            *(f"{count} {reason}" for reason, count in self.skipped_counts.items() if count),
            f"{self.non_data_count} of header or notes",
        ]
        details = {
            "Columns left out": _format_names(name for name, is_used in self.columns.items() if not is_used),
            "Variables left out": _format_names(self.skipped_variables),
            "Sheets left out": _format_names(self.skipped_sheets),
            "Files left out": "; ".join(self.skipped_files[:_MAX_LISTED_COUNTS]),
            "Values that the provider flagged": _format_counts(self.provider_flag_counts),
            "Invalid cells, read as missing": _format_counts(self.invalid_cell_counts),
        }
        return [
            f"Read {self.row_count} rows: {', '.join(terms)}.",
            *(f"  {title}: {text}" for title, text in details.items() if text),
        ]


def _format_names(names: Iterable[str]) -> str:
    quoted_names = list(map(quote_cell, names))
    remaining_count = len(quoted_names) - _MAX_LISTED_NAMES
    return ", ".join(quoted_names[:_MAX_LISTED_NAMES]) + (f" and {remaining_count} more" if remaining_count > 0 else "")


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)
