"""Infer `exclude_rows`: the rows that hold another medium than water, a blank, or a statistic other than the mean."""

import re

import numpy as np

from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import parse_column_name
from somstream.files.tables.column_roles import ColumnRole, has_role
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.water.config_inference.column_contents import count_categories, is_comment_name
from somstream.water.config_inference.variable_names import match_variable_name

_MEDIUM_NAME_PATTERN = re.compile(r"\b(medi(a|um)|matri(x|ce|z)|material|support|compartiment|compartment)\b")
_OTHER_MEDIUM_PATTERN = re.compile(
    r"\b(sediment\w*|sedimento|biota|biological|tissue|soil|air|fish|mussels?|sludge|pore ?water|interstitial"
    r"|precipitation|zwevende|schwebstoff\w*)\b"
)
_BLANK_PATTERN = re.compile(r"((qc|quality control|sample|field|equipment|lab|trip|filter|method|di) ?)*blanks?( ?\d*)")


def infer_excluded_rows(table: TableChunk) -> dict[str, list[str]]:
    """Return, by column, the cells that mark such rows. No column excludes all rows."""
    excluded_cells_by_column = {}
    for name in table.column_names:
        cells = [] if is_comment_name(name) or has_role(name, ColumnRole.SAMPLE_TYPE) else count_categories(table, name)
        terms_by_cell = {cell: translate_column_name(cell) for cell in cells if re.search(r"[^\W\d]", cell)}
        excluded_cells = [cell for cell, terms in terms_by_cell.items() if _BLANK_PATTERN.fullmatch(terms)]
        if not any(map(match_variable_name, terms_by_cell)):
            excluded_cells += _find_other_media(name, terms_by_cell) + _find_other_statistics(terms_by_cell)
        if excluded_cells and not np.isin(table.get_names(name), excluded_cells).all():
            excluded_cells_by_column[name] = excluded_cells
    return excluded_cells_by_column


def remove_excluded_rows(table: TableChunk, excluded_cells_by_column: dict[str, list[str]]) -> TableChunk:
    is_excluded = np.zeros(len(table), bool)
    for name, cells in excluded_cells_by_column.items():
        is_excluded |= np.isin(table.get_names(name), cells)
    return table.select_rows(~is_excluded) if 0 < is_excluded.sum() < len(table) else table


def _find_other_media(column: str, terms_by_cell: dict[str, str]) -> list[str]:
    """A column holds media if its name says so, or if one of its cells is just water."""
    has_water = any(re.fullmatch(r"(surface |sea|sea |fresh)?water", terms) for terms in terms_by_cell.values())
    if not has_water and not _MEDIUM_NAME_PATTERN.search(translate_column_name(column)):
        return []
    return [cell for cell, terms in terms_by_cell.items() if _OTHER_MEDIUM_PATTERN.search(terms)]


def _find_other_statistics(terms_by_cell: dict[str, str]) -> list[str]:
    """Extremes are retained in a table that has nothing else."""
    names = {cell: parse_column_name(cell) for cell in terms_by_cell}
    cells = [cell for cell, name in names.items() if name.statistic in ("extreme", "spread")]
    has_mean = any(name.statistic == "mean" or name.quantity.startswith("instant") for name in names.values())
    return cells if has_mean and len(cells) >= len(names) / 2 - 1 else []
