"""Compare the classes that a map assigns with known labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somstream.models.labelling import by_votes

FOLD_COUNT = 5


class AccuracyTable(NamedTuple):
    """A confusion matrix. `counts` has a row for each of `labels`, and a column for each of `class_names`."""

    labels: list[str]
    class_names: list[str]
    counts: np.ndarray

    @property
    def correct_counts(self) -> np.ndarray:
        """The number of samples of each label that were assigned the class of the same name."""
        is_same_name = np.array(self.labels, object)[:, None] == np.array(self.class_names, object)
        return (self.counts * is_same_name).sum(axis=1)

    @property
    def recalls(self) -> np.ndarray:
        return self.correct_counts / self.counts.sum(axis=1)

    @property
    def accuracy(self) -> float:
        return float(self.correct_counts.sum() / max(self.counts.sum(), 1))

    def format_lines(self) -> list[str]:
        """Return the table as aligned text."""
        rows = [["label", *self.class_names, "correct"]]
        for label, counts, recall in zip(self.labels, self.counts, self.recalls, strict=True):
            rows.append([label, *(f"{count:,}" for count in counts), f"{recall:.1%}"])
        label_width, *widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(["", label.ljust(label_width), *map(str.rjust, cells, widths)]) for label, *cells in rows]


def compute_accuracy_table(labels: np.ndarray, classes: np.ndarray, class_names: Sequence[str]) -> AccuracyTable:
    """Tabulate the samples that have a label other than "" and a class index other than -1."""
    is_used = (labels != "") & (classes >= 0)
    present_labels = set(labels[is_used].tolist())
    row_labels = [name for name in class_names if name in present_labels] + sorted(present_labels - set(class_names))
    counts = [np.bincount(classes[is_used & (labels == label)], minlength=len(class_names)) for label in row_labels]
    return AccuracyTable(row_labels, list(class_names), np.array(counts).reshape(-1, len(class_names)))


def cross_validate_votes(
    weights: np.ndarray, winners: np.ndarray, labels: np.ndarray, class_names: Sequence[str], seed: int
) -> AccuracyTable:
    """Tabulate each sample's class when the neurons are labeled by the votes of the other folds.

    The map itself is trained without labels, so it need not be trained again for each fold.
    """
    indices_by_name = {name: index for index, name in enumerate(class_names)}
    votes = np.array([indices_by_name.get(label, -1) for label in labels.tolist()])
    folds = np.random.default_rng(seed).permutation(len(labels)) % FOLD_COUNT
    classes = np.empty(len(labels), np.int64)
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        classes[is_held_out] = by_votes(weights, winners, np.where(is_held_out, -1, votes))[winners[is_held_out]]
    return compute_accuracy_table(labels, classes, class_names)
