"""Choose the column for a key from scored candidates, or report that two readings of the table remain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somstream.water.config_inference.column_contents import format_column
from somstream.water.config_inference.row_keys import RowKeys, is_split_by

MIN_SCORE = 1.0  # A column with less evidence is no candidate.

_MIN_MARGIN = 1.0  # A candidate that scores within this of the best one is as plausible.


class ScoredColumn(NamedTuple):
    """A candidate, the evidence for it in its name and in its cells, and its partition of the rows."""

    name: str
    score: float
    codes: np.ndarray


class ColumnChoice(NamedTuple):
    """The columns for a key, and a message for each other reading of the table that would give other results."""

    columns: list[str]
    unresolved_messages: list[str]


def choose_column(row_keys: RowKeys, key: str, candidates: Sequence[ScoredColumn]) -> ColumnChoice:
    """Return the best candidate for `columns.<key>`. A rival matters only if it splits the best one's groups."""
    ranking = sorted((item for item in candidates if item.score >= MIN_SCORE), key=lambda item: -item.score)
    if not ranking:
        return ColumnChoice([], [])
    best = ranking[0]
    for other in ranking[1:]:
        if is_split_by(best.codes, other.codes) and best.score - other.score < _MIN_MARGIN:
            subjects = " or ".join(format_column(row_keys.table, item.name) for item in (best, other))
            return ColumnChoice(
                [best.name],
                [f"{subjects.replace(' or C', ' or c')} may be the {key}. Set columns.{key} to one of them."],
            )
    return ColumnChoice([best.name], [])
