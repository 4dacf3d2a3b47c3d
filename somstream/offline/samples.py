"""Convert a table to training samples: numeric features, and each row's station, label and weight."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from somstream.core.errors import ConfigError, InputError
from somstream.core.pipeline import ProgressCallback
from somstream.files.tables.cell_parsing import ParsedNumbers, normalize_name, quote_cell, unify_spellings
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_roles import ColumnRole
from somstream.files.tables.fill_values import is_fill_value
from somstream.files.tables.reader import read_table
from somstream.offline.column_roles import find_column_by_role, infer_column_roles, pivot_long_table

# A column with fewer values than this fraction of the most complete column is used only on request.
MIN_FILLED_FRACTION = 0.2
# The maximum number of unparsable cells in a column, as a fraction of its valid cells.
MAX_INVALID_FRACTION = 0.01
_MAX_DETECTED_LABEL_COUNT = 20


@dataclass(frozen=True)
class SampleTable:
    """Training samples.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features)
        NaN marks a missing value.
    stations, labels, weights, groups : ndarray of shape (n_samples,) or None
    notes : list of str
        Messages for the user about excluded rows and columns.
    """

    source_name: str
    features: list[str]
    units: list[str]
    values: np.ndarray
    stations: np.ndarray | None = None
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def feature_titles(self) -> list[str]:
        """Each feature's name with its unit."""
        return [
            name if unit in name else f"{name} ({unit})" for name, unit in zip(self.features, self.units, strict=True)
        ]

    def select_rows(self, row_mask: np.ndarray) -> "SampleTable":
        def select_optional(column: np.ndarray | None) -> np.ndarray | None:
            return None if column is None else column[row_mask]

        return replace(
            self,
            values=self.values[row_mask],
            stations=select_optional(self.stations),
            labels=select_optional(self.labels),
            weights=select_optional(self.weights),
            groups=select_optional(self.groups),
        )

    def compute_station_medians(self) -> "SampleTable":
        """Return one sample per station, with its median values, first label and mean weight."""
        if self.stations is None:
            raise ConfigError(f"{self.source_name}: --medians requires a station column. Specify it with --station.")

        def aggregate_optional(column: np.ndarray | None, method: str) -> np.ndarray | None:
            return None if column is None else pd.Series(column).groupby(self.stations).agg(method).to_numpy()

        return replace(
            self,
            values=pd.DataFrame(self.values).groupby(self.stations).median().to_numpy(),
            stations=aggregate_optional(self.stations, "first"),
            labels=aggregate_optional(self.labels, "first"),
            weights=aggregate_optional(self.weights, "mean"),
            groups=aggregate_optional(self.groups, "first"),
        )


def read_wide_table(
    path: Path, expected_columns: Sequence[str] = (), progress: ProgressCallback | None = None
) -> TableChunk:
    """Read a table with one row per sample. A long table is pivoted, unless it has all of `expected_columns`."""
    table = read_table(path, expected_columns, progress)
    if expected_columns and all(map(table.find_column, expected_columns)):
        return table
    return pivot_long_table(table)


def parse_feature_values(
    table: TableChunk, column_names: Sequence[str], parsed_columns: dict[str, ParsedNumbers] | None = None
) -> tuple[np.ndarray, list[str]]:
    """Return the values, with shape (rows, columns), and a note on any rejected rows.

    A row with an unparsable cell becomes all NaN. A column above `MAX_INVALID_FRACTION` raises `InputError`.
    Pass `parsed_columns` to avoid parsing the columns again.
    """
    values = np.empty((len(table), len(column_names)))
    errors_by_row: dict[int, str] = {}
    for index, name in enumerate(column_names):
        parsed = parsed_columns[name] if parsed_columns else table.parse_numbers(name)
        values[:, index] = parsed.values
        column_errors = {
            row: f"{table.format_location(row)}, column {quote_cell(name)}: {message}"
            for row, message in parsed.errors.items()
        }
        if len(column_errors) > MAX_INVALID_FRACTION * np.isfinite(parsed.values).sum():
            raise InputError(
                f"{column_errors[min(column_errors)]}. "
                f"Correct or clear the invalid cells; the column has {len(column_errors):,}."
            )
        errors_by_row |= column_errors
    values[is_fill_value(values)] = np.nan
    values[list(errors_by_row)] = np.nan

    rejections = [f"{rejected.source}: {rejected.reason}" for rejected in table.rejected_rows]
    rejections += [errors_by_row[row] for row in sorted(errors_by_row)]
    notes = [f"Rejected rows: {len(rejections):,}. The first is {rejections[0]}."] if rejections else []
    return values, notes


def read_labels(table: TableChunk, column_name: str, known_labels: Sequence[str] = ()) -> np.ndarray:
    """Return each row's label. Labels that differ only in case or in surrounding spaces are equal."""
    return np.array(unify_spellings(table.get_names(column_name).tolist(), known_labels), object)


def find_label_column(table: TableChunk) -> str | None:
    """Return a column named like `class` or `species`, if it has a few distinct labels that repeat."""
    column_name = find_column_by_role(infer_column_roles(table), ColumnRole.LABEL)
    if not column_name:
        return None
    label_count = len(set(read_labels(table, column_name)) - {""})
    return column_name if 2 <= label_count <= min(_MAX_DETECTED_LABEL_COUNT, len(table) / 2) else None


def extract_samples(
    table: TableChunk,
    feature_columns: Sequence[str] = (),
    ignored_columns: Sequence[str] = (),
    station_column: str | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    group_column: str | None = None,
) -> SampleTable:
    """Return the rows that have at least one value. If `feature_columns` is empty, the features are detected."""
    roles = infer_column_roles(table)
    exclusion_reasons = {name: str(role) for name, role in roles.items()}
    for name in _split_column_list(table, ignored_columns):
        exclusion_reasons[table.require_column(name)] = "ignored"
    special_columns = (
        (station_column, ColumnRole.STATION.value),
        (label_column, ColumnRole.LABEL.value),
        (weight_column, "weights"),
        (group_column, "groups"),
    )
    exclusion_reasons |= {table.require_column(name): reason for name, reason in special_columns if name}

    features = list(dict.fromkeys(map(table.require_column, _split_column_list(table, feature_columns))))
    parsed_columns: dict[str, ParsedNumbers] = {}
    notes: list[str] = []
    if not features:
        parsed_columns, notes = _detect_feature_columns(table, exclusion_reasons)
        features = list(parsed_columns)
    values, rejection_notes = parse_feature_values(table, features, parsed_columns)
    parsed_columns.clear()  # Free the memory before `values` is copied below.
    for name, column in zip(features, values.T, strict=True):
        if np.isnan(column).all():
            raise InputError(f'{table.source}: column "{name}" has no numeric value. Remove it from --columns.')
    has_value = ~np.isnan(values).all(axis=1)
    if not has_value.all():
        notes.append(f"Skipped rows with no usable value: {np.count_nonzero(~has_value):,}.")

    labels = read_labels(table, label_column) if label_column else None
    station_column = station_column or _find_station_column(table, roles)
    samples = SampleTable(
        source_name=Path(table.source).name,
        features=features,
        units=[table.get_unit(name) for name in features],
        values=values,
        stations=table.get_names(station_column) if station_column else None,
        labels=labels,
        weights=_parse_sample_weights(table, weight_column) if weight_column else None,
        groups=table.get_names(group_column) if group_column else None,
        notes=notes + rejection_notes + _describe_similar_labels(labels),
    )
    return samples.select_rows(has_value)


def _describe_similar_labels(labels: np.ndarray | None) -> list[str]:
    """Return a note on the first two labels that differ only in punctuation, or no note."""
    labels_by_key: dict[str, str] = {}
    for label in dict.fromkeys([] if labels is None else labels.tolist()):
        if (first_label := labels_by_key.setdefault(normalize_name(label), label)) != label:
            pair_text = f"{quote_cell(first_label)} and {quote_cell(label)}"
            return [f"{pair_text} are read as two classes. If they are one, correct the spelling in the file."]
    return []


def _find_station_column(table: TableChunk, roles: dict[str, ColumnRole]) -> str | None:
    """Return the station column, or else an id column or a first column of text to substitute for it."""
    if station_column := find_column_by_role(roles, ColumnRole.STATION):
        return station_column
    first_column = table.column_names[0]
    candidate = find_column_by_role(roles, ColumnRole.IDENTIFIER)
    if not candidate:
        return None if first_column in roles or table.is_numeric(first_column) else first_column
    # A long column of unique numbers holds record numbers, which are useless as names.
    is_record_number = (
        len(table) > 100 and table.is_numeric(candidate) and len(set(table.get_cells(candidate))) == len(table)
    )
    return None if is_record_number else candidate


def _split_column_list(table: TableChunk, arguments: Sequence[str]) -> list[str]:
    """Split each argument at commas, unless the whole argument is a column name."""
    names = []
    for argument in arguments:
        names += [argument] if table.find_column(argument) else argument.split(",")
    return [name.strip() for name in names if name.strip()]


def _detect_feature_columns(
    table: TableChunk, exclusion_reasons: dict[str, str]
) -> tuple[dict[str, ParsedNumbers], list[str]]:
    """Return the numeric columns to train on, and a note on the excluded ones."""
    numeric_columns = {
        name: parsed for name in table.column_names if (parsed := table.parse_numbers(name)).is_mostly_numeric
    }
    valid_values = {
        name: parsed.values[np.isfinite(parsed.values) & ~is_fill_value(parsed.values)]
        for name, parsed in numeric_columns.items()
        if name not in exclusion_reasons
    }
    max_value_count = max(map(len, valid_values.values()), default=0)
    reasons = dict(exclusion_reasons)
    for name, values in valid_values.items():
        can_be_row_index = name == table.column_names[0] and len(numeric_columns) > 2 and len(values) > 20
        if len(values) < MIN_FILLED_FRACTION * max_value_count:
            reasons[name] = "mostly empty"
        elif len(np.unique(values)) < 2:
            reasons[name] = "constant"
        elif can_be_row_index and (np.diff(values) == 1).all():
            reasons[name] = "row index"

    feature_columns = {name: parsed for name, parsed in numeric_columns.items() if name not in reasons}
    excluded_text = ", ".join(f"{name} ({reasons[name]})" for name in numeric_columns if name in reasons)
    if not feature_columns:
        hint = "Check its header and delimiter."
        if excluded_text:
            hint = f"Excluded columns: {excluded_text}. Select the variables with --columns."
        raise InputError(f"{table.source} has no column of varying measurements. {hint}")
    notes = [f"Excluded columns: {excluded_text}. To select others, use --columns."] if excluded_text else []
    return feature_columns, notes


def _parse_sample_weights(table: TableChunk, column_name: str) -> np.ndarray:
    weights = table.require_numbers(column_name)
    invalid_rows = np.flatnonzero(np.isnan(weights) | (weights < 0))
    if len(invalid_rows):
        row = invalid_rows[0]
        raise InputError(
            f'{table.format_location(row)}, column "{column_name}": '
            f"the sample weight is {weights[row]:g}; expected a number of 0 or more."
        )
    return weights
