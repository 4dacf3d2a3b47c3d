"""Infer which columns hold the provider's quality codes, and to which measurements each applies."""

import re
from typing import NamedTuple

from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import parse_column_name
from somstream.files.tables.column_roles import FLAG_WORD, ColumnRole, has_role, infer_column_role
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.water.config_inference.column_contents import (
    ColumnContent,
    count_categories,
    infer_column_content,
    is_comment_name,
)
from somstream.water.config_inference.variable_names import match_variable_name
from somstream.water.input.section_columns import find_flag_column, remove_word_run
from somstream.water.input.variable_values import get_column_unit

_FLAG_WORD_PATTERN = re.compile(
    rf"{FLAG_WORD}|q|qcflag|qacode|qualification|status|validation|validity|valid|grade|symbol|sign|operator"
    r"|problem|rejected|censor(ed)?"
)
# Beside a flag word, these do not name a measurement.
_GENERIC_WORD_PATTERN = re.compile(
    r"data|result|record|row|value|measure|measurement|sample|observation|lab|code|id|identifier|name|level|text"
    r"|description|indicator|is|of|de|final|overall|primary|agg|aggregate|remark|seadatanet|odv|argo|woce|w|\d+"
)
# A column with one of these describes how a value was obtained, not whether it is valid.
_METHOD_WORD_PATTERN = re.compile(
    r"\b(tests?|method|unit|type|source|instrument|sensor|serial|count|n|number|limit|date|time|depth|by|user)\b"
)
_OTHER_SUBJECT_PATTERN = re.compile(
    r"\b(batch|position|location|station|coordinate|lat\w*|lon\w*|time|date|depth|passage|method|limit|unit|control)\b"
)
_MAX_CODE_LENGTH = 3


class FlagAssignment(NamedTuple):
    """The flag columns of a table.

    Attributes
    ----------
    columns_by_source : dict
        The flag columns that apply to each column of measurements.
    unexplained_columns : list of str
        The columns whose codes vary and may be flags of a known variable, but which could not be assigned to one.
    """

    columns_by_source: dict[str, list[str]]
    unexplained_columns: list[str]


def assign_flag_columns(table: TableChunk, unassigned_columns: list[str], value_column: str) -> FlagAssignment:
    """Assign each flag column by its name, or else by its position. `value_column` is "" in a wide table."""
    flag_columns = [name for name in unassigned_columns if _is_flag_column(table, name)]
    if value_column:
        return _assign_result_flags(table, flag_columns, unassigned_columns, value_column)

    paired_columns = {
        name: find_flag_column(table.header, name) for name in unassigned_columns if _find_variable(table, name)
    }
    flag_columns += [
        name
        for name in paired_columns.values()
        if name and name not in flag_columns and not _has_measurements(table, name)
    ]
    sources = [name for name in paired_columns if name not in flag_columns and not _is_code_column(table, name)]
    named_owners = {name: _find_named_owners(table, name, flag_columns, sources) for name in flag_columns}
    anonymous_columns = [name for name in flag_columns if not named_owners[name]]
    step = 1 if _has_leading_flags(table, anonymous_columns) else -1

    assignment = FlagAssignment({source: [] for source in sources}, [])
    for name in flag_columns:
        if name == "qc" and any(f"{source}_flag" in flag_columns for source in sources):
            continue  # In somstream's own export, it names the tests behind each variable's flag.
        neighbor = _get_neighbor(table, name, step)
        subject = _get_subject(name)
        is_repeated = sum(_get_subject(other) == subject for other in anonymous_columns) > 1
        is_isolated = not {neighbor, _get_neighbor(table, name, -step)} & set(flag_columns)
        content = infer_column_content(table, name)
        if named_owners[name]:
            owners = named_owners[name]
        elif is_isolated and (
            is_repeated or content is ColumnContent.COMPARATOR or _is_abbreviation(subject, neighbor)
        ):
            owners = [neighbor]
        elif not subject or content is ColumnContent.STATUS:
            owners = sources
        else:
            owners = [source for source in sources if _is_abbreviation(subject, source)]
            is_of_other_column = any(
                _is_abbreviation(subject, other) for other in table.column_names if other not in flag_columns
            )
            if len(owners) > 1 or not is_of_other_column:
                owners = []
                assignment.unexplained_columns.extend([name] if _has_varying_codes(table, name) else [])
        for owner in set(owners).intersection(sources):
            assignment.columns_by_source[owner].append(name)

    for name in unassigned_columns:
        if name not in flag_columns and name not in sources and _is_possible_flag(table, name, sources):
            assignment.unexplained_columns.append(name)
    return assignment


def _find_variable(table: TableChunk, column: str) -> str | None:
    match = match_variable_name(column, get_column_unit(table, column))
    return match.variable if match else None


def _is_flag_column(table: TableChunk, column: str) -> bool:
    if infer_column_content(table, column) in (ColumnContent.COMPARATOR, ColumnContent.STATUS):
        return True
    quantity = parse_column_name(column).quantity
    has_flag_word = any(map(_FLAG_WORD_PATTERN.fullmatch, quantity.split()))
    has_flag_word |= "remark" in quantity.split() and _is_code_column(table, column)
    if not has_flag_word or re.search(r"\b(tests?|date|time|by|log|comments?|notes?)\b|water quality \w{4}", quantity):
        return False
    return not _has_measurements(table, column)


def _has_measurements(table: TableChunk, column: str) -> bool:
    """`Water quality temperature` and a discharge `Q` are measurements, although their names have flag words."""
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell.strip()) for cell in table.count_cells(column))
    return has_fractions or (table.is_numeric(column) and not count_categories(table, column))


def _assign_result_flags(
    table: TableChunk, flag_columns: list[str], unassigned_columns: list[str], value_column: str
) -> FlagAssignment:
    """In a long table, a flag may also be about the position, the time or the batch."""
    worded_columns = [name for name in flag_columns if infer_column_content(table, name)]
    columns = []
    unexplained_columns = []
    for name in unassigned_columns:
        # A database exports a code together with its label.
        if name not in worded_columns and any(_is_determined_by(table, name, other) for other in worded_columns):
            continue
        if name in worded_columns or (name in flag_columns and not _get_subject(name)):
            columns.append(name)
        elif _has_varying_codes(table, name) and not _OTHER_SUBJECT_PATTERN.search(translate_column_name(name)):
            is_adjacent = value_column in (_get_neighbor(table, name, 1), _get_neighbor(table, name, -1))
            is_sparse_code = _is_code_column(table, name) and count_categories(table, name).total() < len(table)
            unexplained_columns += [name] * (name in flag_columns or (is_adjacent and is_sparse_code))
    return FlagAssignment({value_column: columns}, unexplained_columns)


def _is_determined_by(table: TableChunk, column: str, other_column: str) -> bool:
    other_cells = table.get_cells(other_column)
    return len(set(zip(table.get_cells(column), other_cells, strict=True))) == len(set(other_cells))


def _get_subject(column: str) -> str:
    """Return the words of a flag column's name that say what it is about."""
    name = parse_column_name(column)
    words = translate_column_name(column).split() if name.statistic and not name.unit else name.quantity.split()
    return " ".join(
        word for word in words if not _FLAG_WORD_PATTERN.fullmatch(word) and not _GENERIC_WORD_PATTERN.fullmatch(word)
    )


def _find_named_owners(table: TableChunk, column: str, flag_columns: list[str], sources: list[str]) -> list[str]:
    """Return the columns whose name is in that of the flag `column`, or else the `sources` of the variable in it."""
    words = translate_column_name(column).split()
    lengths = {
        name: len(own_words)
        for name in table.column_names
        if name not in flag_columns
        for own_words in (parse_column_name(name).quantity.split(), translate_column_name(name).split())
        if remove_word_run(words, own_words)
    }
    if lengths:
        return [name for name, length in lengths.items() if length == max(lengths.values())]
    match = match_variable_name(_get_subject(column) or column, parse_column_name(column).unit)
    owners = [name for name in sources if match and _find_variable(table, name) == match.variable]
    previous_column = _get_neighbor(table, column, -1)
    return [previous_column] if previous_column in owners else owners


def _has_leading_flags(table: TableChunk, columns: list[str]) -> bool:
    """Return whether each of the flag `columns` is before a measurement, and not each is after one."""

    def is_measurement(name: str) -> bool:
        return bool(name) and name not in columns and not infer_column_role(name) and table.is_numeric(name)

    if not all(is_measurement(_get_neighbor(table, name, 1)) for name in columns):
        return False
    # As in `< 0.02`, a sign between two measurements belongs to the second.
    is_sign = any(infer_column_content(table, name) is ColumnContent.COMPARATOR for name in columns)
    return is_sign or not all(is_measurement(_get_neighbor(table, name, -1)) for name in columns)


def _get_neighbor(table: TableChunk, column: str, step: int) -> str:
    """Return the nearest column in the direction `step` that is not a unit or an uncertainty, or ""."""
    names = table.column_names[::step]
    for name in names[names.index(column) + 1 :]:
        if parse_column_name(name).statistic != "spread" and not has_role(name, ColumnRole.UNIT):
            return name
    return ""


def _is_abbreviation(subject: str, column: str) -> bool:
    """Return whether the letters of `subject` start the name of `column`, and occur in it in order."""
    letters = iter(translate_column_name(column))
    has_same_start = bool(subject) and translate_column_name(column).startswith(subject[0])
    return has_same_start and all(letter in letters for letter in subject.replace(" ", ""))


def _is_code_column(table: TableChunk, column: str) -> bool:
    """Return whether `column` has only short codes that are not numbers."""
    cells = count_categories(table, column)
    return bool(cells) and max(map(len, cells)) <= _MAX_CODE_LENGTH and not table.is_numeric(column)


def _has_varying_codes(table: TableChunk, column: str) -> bool:
    return len(set(map(str.strip, table.count_cells(column)))) > 1


def _is_possible_flag(table: TableChunk, column: str, sources: list[str]) -> bool:
    """Return whether `column` has varying codes, and is named after one of `sources` or is mostly empty beside one."""
    if not _is_code_column(table, column) or not _has_varying_codes(table, column) or is_comment_name(column):
        return False
    if infer_column_content(table, column) or _METHOD_WORD_PATTERN.search(translate_column_name(column)):
        return False
    is_sparse = count_categories(table, column).total() < len(table)
    return bool(_find_variable(table, column)) or (is_sparse and _get_neighbor(table, column, -1) in sources)
