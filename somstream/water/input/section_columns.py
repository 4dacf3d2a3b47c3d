"""Match the config's `columns` to the header of one section of a table."""

import re
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from somstream.core.errors import ConfigError
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_roles import FLAG_WORD, ColumnRole, find_columns_with_role
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.files.tables.layout_detection import TableHeader
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.config.input import ColumnsConfig

# Ignoring one of these columns would change the meaning of a value, so they are found even if not configured.
_RECOGNIZED_ROLES_BY_KEY = {
    "unit": ColumnRole.UNIT,
    "speciation": ColumnRole.SPECIATION,
    "depth_unit": ColumnRole.DEPTH_UNIT,
    "sample_type": ColumnRole.SAMPLE_TYPE,
}
_MAX_FLAG_COLUMN_DISTANCE = 3  # Uncertainties may be between a column and its flags.
_FLAG_WORD_PATTERN = re.compile(rf"{FLAG_WORD}|q|code|agg|aggregate|status|remark")
_FLAG_SCHEME_WORD_PATTERN = re.compile(r"seadatanet|odv|argo|woce|w|oceansites|final|overall|\d+")


class SectionColumns:
    """The columns of one header that the best-matching of `layouts` names.

    Attributes
    ----------
    layout : ColumnsConfig
    used_columns : set of str
        The columns that have been requested so far.
    """

    def __init__(self, header: TableHeader, layouts: Sequence[ColumnsConfig]) -> None:
        self.header = header
        self.layout = max(layouts, key=self._score_layout)
        self.used_columns: set[str] = set()
        self.find_flag_column = cache(partial(find_flag_column, header))
        self.find_unit_column = cache(partial(find_unit_column, header))
        self._columns_by_key: dict[str, list[str]] = {}
        self.is_long_table = bool(self.find_columns("variable") and self.find_columns("value"))

    @property
    def configured_depth_unit(self) -> str:
        """The value of `columns.depth_unit` if it is a unit and not the name of a column, else ""."""
        return self.layout.depth_unit if normalize_unit(self.layout.depth_unit) else ""

    def find_columns(self, key: str) -> list[str]:
        """Return the columns under `columns.<key>`, or an empty list unless the header has all of them."""
        if key not in self._columns_by_key:
            names = self.layout.get_column_names(key)
            columns = list(filter(None, map(self.header.find_column, names)))
            if len(columns) < len(names):
                role = _RECOGNIZED_ROLES_BY_KEY.get(key)
                columns = find_columns_with_role(self.header.names, role)[:1] if role else []
            self._columns_by_key[key] = columns
        return self._columns_by_key[key]

    def get_columns(self, key: str) -> list[str]:
        """Return `find_columns(key)`, and mark them as used."""
        columns = self.find_columns(key)
        self.used_columns.update(columns)
        return columns

    def require_columns(self, chunk: TableChunk, key: str, key_path: str) -> list[str]:
        try:
            for name in self.layout.get_column_names(key):
                chunk.require_column(name)
        except ConfigError as error:
            raise ConfigError(f"{key_path}.columns.{key}: {error}") from None
        return self.get_columns(key)

    def read_texts(self, chunk: TableChunk, key: str, default: str = "") -> np.ndarray:
        columns = self.get_columns(key)
        return chunk.get_names(*columns) if columns else np.full(len(chunk), default, object)

    def _score_layout(self, layout: ColumnsConfig) -> tuple[bool, int]:
        """Prefer a layout whose time columns are present, and then the most matches less the mismatches."""
        names = [name for key in layout.model_fields_set - {"date_order"} for name in layout.get_column_names(key)]
        has_time = all(map(self.header.find_column, layout.time))
        return has_time, sum(1 if self.header.find_column(name) else -1 for name in names)


def find_unit_column(header: TableHeader, column: str) -> str | None:
    """Return the column of `column`'s units in a wide table: `<column> unit`, or a next column named only `unit`."""
    own_words = translate_column_name(column).split()
    for name in find_columns_with_role(header.names, ColumnRole.UNIT):
        words = translate_column_name(name).split()
        is_next = header.names.index(name) == header.names.index(column) + 1
        added_words = remove_word_run(words, own_words) or (words if is_next else [])
        if [word for word in added_words if not word.isdigit() and word not in ("code", "name")] == ["unit"]:
            return name
    return None


def find_flag_column(header: TableHeader, column: str) -> str | None:
    """Return the column of `column`'s quality codes.

    Its name is that of `column` with flag words added, or it follows `column` and names no other.
    """
    full_words = translate_column_name(column).split()
    quantity_words = header.parse_name(column).quantity.split()
    short_words = translate_column_name(column.partition(" (")[0]).split()
    if prefixed_column := header.find_column(f"F_{column}"):
        return prefixed_column
    for name in header.names:
        words = translate_column_name(name).split()
        for own_words in (full_words, quantity_words, short_words):
            added_words = remove_word_run(words, own_words)
            if added_words and name != column and _has_only_flag_words(added_words):
                return name
    for name in header.names[header.names.index(column) + 1 :][:_MAX_FLAG_COLUMN_DISTANCE]:
        words = translate_column_name(name).split()
        is_abbreviation = words[:1] == full_words[:1] and header.parse_name(name).statistic != "spread"
        if _has_only_flag_words(words, is_unnamed=True) or (is_abbreviation and _is_only_flag_of(header, name, column)):
            return name
        if header.parse_name(name).statistic != "spread":
            break
    return None


def _is_only_flag_of(header: TableHeader, name: str, column: str) -> bool:
    """Return whether `name` ends in a flag word, and does not contain the name of another column."""
    words = translate_column_name(name).split()
    other_names = (other for other in header.names if other not in (name, column))
    names_other_column = any(remove_word_run(words, translate_column_name(other).split()) for other in other_names)
    return bool(words and re.fullmatch(FLAG_WORD, words[-1])) and not names_other_column


def remove_word_run(words: list[str], run: list[str]) -> list[str] | None:
    """Return `words` without the first occurrence of `run`, or None if there is none."""
    for start in range(len(words) - len(run) + 1 if run else 0):
        if words[start : start + len(run)] == run:
            return words[:start] + words[start + len(run) :]
    return None


def _has_only_flag_words(words: list[str], is_unnamed: bool = False) -> bool:
    """With `is_unnamed`, a single letter or `code` is not enough."""
    flag_words = [word for word in words if not _FLAG_SCHEME_WORD_PATTERN.fullmatch(word)]
    if is_unnamed and not any(re.fullmatch(FLAG_WORD, word) for word in flag_words):
        return False
    return bool(flag_words) and all(map(_FLAG_WORD_PATTERN.fullmatch, flag_words))
