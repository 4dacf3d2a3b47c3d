"""Read reference vectors, and label a map so that each of them is classified as its own class."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somstream.core.errors import InputError, format_suggestions
from somstream.files.tables.column_roles import ColumnRole
from somstream.models import labelling
from somstream.offline.column_roles import find_column_by_role, infer_column_roles
from somstream.offline.features import Feature, match_feature_columns
from somstream.offline.samples import SampleTable, read_wide_table
from somstream.offline.training_options import MAX_CLASS_COUNT

MAX_REFERENCE_COUNT = 10 * MAX_CLASS_COUNT


class ReferenceVectors(NamedTuple):
    """`classes` holds an index into `class_names` for each row of `vectors`, in which an omitted feature is NaN."""

    class_names: list[str]
    classes: np.ndarray
    vectors: np.ndarray
    locations: list[str]


def label_by_references(model: Any, references: ReferenceVectors, clusters: np.ndarray) -> np.ndarray:
    """Return each neuron's class. A reference whose winner has another class gets a neuron, which is moved onto it."""
    weights = np.asarray(model.scaled_weights_, float)
    labels = labelling.label_by_references(weights, model.scale(references.vectors), references.classes, clusters)
    is_moved = np.zeros(len(labels), bool)
    # Each iteration moves another neuron, so the loop ends.
    while len(misclassified_rows := np.flatnonzero(labels[model.predict(references.vectors)] != references.classes)):
        row = misclassified_rows[0]
        distances = model.transform(references.vectors[[row]])[0]
        winner = distances.argmin()
        if is_moved[winner] and distances[winner] == 0:
            raise InputError(
                f"{references.locations[row]}: the map cannot distinguish this vector from a reference of the class "
                f'"{references.class_names[labels[winner]]}". Give them different values.'
            )
        if is_moved.all():
            raise InputError(
                f"{references.locations[row]}: the map's {len(labels)} neurons are too few to give each reference "
                "its class. Use a larger --shape."
            )
        neuron = int(np.where(is_moved, np.inf, distances).argmin())
        model.move_neuron(neuron, references.vectors[row])
        labels[neuron] = references.classes[row]
        is_moved[neuron] = True
    return labels


def read_references(path: Path, samples: SampleTable) -> ReferenceVectors:
    """Return the vectors in the features and units of `samples`."""
    features = list(map(Feature, samples.features, samples.units))
    table = read_wide_table(path, samples.features)
    class_column = find_column_by_role(infer_column_roles(table), ColumnRole.LABEL) or table.column_names[0]
    columns_by_index = match_feature_columns(table, features)
    if class_column in columns_by_index.values():
        raise InputError(f'{path} has no column of class names. Add a column "class".')
    for column in table.column_names:
        if column not in (class_column, *columns_by_index.values()) and table.is_numeric(column):
            hint = format_suggestions(column, samples.features)
            raise InputError(f'{path}: "{column}" is not one of the variables.{hint}')

    vectors = np.full((len(table), len(features)), np.nan)
    for index, column in columns_by_index.items():
        factor, offset = features[index].require_conversion(table.get_unit(column), f'{path}: "{column}"')
        vectors[:, index] = table.require_numbers(column) * factor + offset
    class_names = table.get_names(class_column)
    incomplete_rows = np.flatnonzero(np.isnan(vectors).all(axis=1) | (class_names == ""))
    if len(incomplete_rows):
        location = table.format_location(incomplete_rows[0])
        raise InputError(f"{location}: a reference vector requires a class name and at least one value.")
    if table.rejected_rows:
        rejected = table.rejected_rows[0]
        raise InputError(f"{rejected.source}: {rejected.reason}.")
    if len(table) > MAX_REFERENCE_COUNT:
        raise InputError(
            f"{path} has {len(table):,} rows; the limit for --references is {MAX_REFERENCE_COUNT:,}. "
            "For labeled samples, use --votes."
        )
    distinct_names = list(dict.fromkeys(class_names.tolist()))
    classes = np.array([distinct_names.index(name) for name in class_names])
    return ReferenceVectors(distinct_names, classes, vectors, list(map(table.format_location, range(len(table)))))
