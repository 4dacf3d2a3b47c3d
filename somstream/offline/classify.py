"""Apply a trained map to the rows of a table."""

from pathlib import Path

import numpy as np
from numpy.dtypes import StringDType

from somstream.core.errors import ConfigError
from somstream.core.pipeline import ProgressCallback
from somstream.core.table import Table, select_rows
from somstream.files.atomic_write import open_atomic_write
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.serializers import serialize_csv, serialize_csv_line
from somstream.offline.accuracy import compute_accuracy_table
from somstream.offline.class_ranges import ClassRanges
from somstream.offline.features import Feature, match_feature_columns
from somstream.offline.reports.figures import write_classification_figure
from somstream.offline.sample_classifier import SampleClassifier
from somstream.offline.samples import find_label_column, parse_feature_values, read_labels, read_wide_table
from somstream.offline.training_options import MAX_CLASS_COUNT

_CHUNK_ROW_COUNT = 50_000


def classify_table(
    classifier: SampleClassifier,
    table_path: Path,
    output_path: Path,
    label_column: str | None,
    progress: ProgressCallback,
) -> tuple[np.ndarray, ClassRanges, list[str]]:
    """Write the table with `neuron`, `map_class` and `distance` columns to `output_path`, and a PNG with that stem.

    Return each row's class index, the classes' ranges, and notes for the user.
    """
    if output_path.suffix.lower() != ".csv":
        raise ConfigError(f"{output_path}: a classified table is written as CSV. Use the suffix .csv.")
    feature_names = [feature.name for feature in classifier.features]
    table = read_wide_table(table_path, feature_names, lambda fraction: progress(0.4 * fraction))
    values, rejection_notes = _read_feature_values(table, classifier.features)
    neurons, row_classes, distances = classifier.classify_values(values)
    accuracy_notes = _describe_accuracy(table, label_column, row_classes, classifier.class_names)
    # The class index -1 selects the trailing empty name.
    row_class_names = np.array([*classifier.class_names, ""], object)[row_classes]
    # An input's own `distance` is usually a measurement, such as the distance from the shore.
    is_distance_taken = "distance" in table.column_names and "map_class" not in table.column_names
    result_columns = {
        "neuron": neurons,
        "map_class": row_class_names,
        "map_distance" if is_distance_taken else "distance": distances,
    }
    _write_classified_table(table, result_columns, output_path, lambda fraction: progress(0.6 + 0.3 * fraction))
    figure_path = output_path.with_suffix(".png")
    write_classification_figure(
        figure_path, table, feature_names, values, classifier.class_names, classifier.class_colors, row_classes
    )

    notes = []
    if partial_row_count := np.count_nonzero(np.isnan(values).any(axis=1) & (neurons >= 0)):
        notes.append(f"Rows with a missing variable, matched on the others: {partial_row_count:,}.")
    matched_count = int(np.count_nonzero(~np.isnan(values).all(axis=1)))
    notes += classifier.describe_outliers(classifier.count_outliers(distances), matched_count, "rows")
    ranges = ClassRanges(len(classifier.class_names), np.flatnonzero(~np.isnan(values).all(axis=0)).tolist())
    ranges.add_samples(values, row_classes)
    return row_classes, ranges, notes + rejection_notes + accuracy_notes


def _read_feature_values(table: TableChunk, features: list[Feature]) -> tuple[np.ndarray, list[str]]:
    """Return the values in the features' units, with NaN for an absent optional feature, and notes on rejected rows."""
    columns_by_index = match_feature_columns(table, features)
    for index, feature in enumerate(features):
        if index not in columns_by_index and (feature.is_required or not columns_by_index):
            columns_by_index[index] = table.require_column(feature.name)
    column_values, notes = parse_feature_values(table, list(columns_by_index.values()))
    values = np.full((len(table), len(features)), np.nan)
    for (index, name), column in zip(columns_by_index.items(), column_values.T, strict=True):
        factor, offset = features[index].require_conversion(table.get_unit(name), f'{table.source}: "{name}"')
        values[:, index] = column * factor + offset
    return values, notes


def _describe_accuracy(
    table: TableChunk, label_column: str | None, row_classes: np.ndarray, class_names: list[str]
) -> list[str]:
    """Return the accuracy table for `label_column`, or for a detected column that holds some of the class names."""
    column_name = table.require_column(label_column) if label_column else find_label_column(table)
    if not column_name:
        return []
    labels = read_labels(table, column_name, class_names)
    distinct_labels = set(labels[row_classes >= 0].tolist())
    if distinct_labels.isdisjoint(class_names) or len(distinct_labels) > MAX_CLASS_COUNT:
        if label_column:
            raise ConfigError(
                f'--labels: "{column_name}" has {len(distinct_labels):,} distinct values; expected at most '
                f"{MAX_CLASS_COUNT}, with some of the classes {', '.join(class_names[:MAX_CLASS_COUNT])}."
            )
        return []
    accuracy_table = compute_accuracy_table(labels, row_classes, class_names)
    return [f'Accuracy against "{column_name}": {accuracy_table.accuracy:.1%}.', *accuracy_table.format_lines()]


def _write_classified_table(
    table: TableChunk, result_columns: Table, output_path: Path, progress: ProgressCallback
) -> None:
    # A million rows of Python strings would take a gigabyte, so they are created one chunk at a time.
    input_columns = {name: np.array(table.get_cells(name), StringDType()) for name in table.column_names}
    with open_atomic_write(output_path) as file:
        file.write(serialize_csv_line(list(input_columns | result_columns)))
        for start in range(0, len(table), _CHUNK_ROW_COUNT):
            row_slice = slice(start, start + _CHUNK_ROW_COUNT)
            chunk = {name: column[row_slice].astype(object) for name, column in input_columns.items()}
            file.write(serialize_csv(chunk | select_rows(result_columns, row_slice)))
            progress(start / len(table))
