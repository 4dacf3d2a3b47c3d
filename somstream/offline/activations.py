"""Count how many samples of each group activate each neuron of a kMER map."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError
from somstream.core.table import encode_categories
from somstream.files.atomic_write import open_atomic_write
from somstream.files.tables.serializers import serialize_csv, serialize_csv_line
from somstream.models.kmer import KMER
from somstream.offline.samples import SampleTable

MAX_GROUP_COUNT = 100

_CHUNK_ACTIVATION_COUNT = 2**22


class ActivationTable(NamedTuple):
    """`counts` has the shape (n_groups, n_neurons). `inactive_counts` are the samples that activate no neuron."""

    group_names: list[str]
    sample_counts: np.ndarray
    counts: np.ndarray
    inactive_counts: np.ndarray

    @property
    def rates(self) -> np.ndarray:
        return self.counts / self.sample_counts[:, None]

    def format_lines(self) -> list[str]:
        """Return a line for each group, with its mean number of active neurons and its most active neuron."""
        return [
            f"  {name}: {sample_count:,} samples, {rates.sum():.2f} active neurons each, "
            f"{inactive_count / sample_count:.0%} with none; most active: neuron {rates.argmax()} ({rates.max():.0%})"
            for name, sample_count, rates, inactive_count in zip(
                self.group_names, self.sample_counts, self.rates, self.inactive_counts, strict=True
            )
        ]

    def write_csv(self, path: Path) -> None:
        neurons, groups = np.indices(self.counts.T.shape).reshape(2, -1)
        columns = {
            "neuron": neurons,
            "group": np.array(self.group_names, object)[groups],
            "samples": self.sample_counts[groups],
            "activations": self.counts[groups, neurons],
            "rate": self.rates[groups, neurons],
        }
        with open_atomic_write(path) as file:
            file.write(serialize_csv_line(list(columns)) + serialize_csv(columns))


def count_activations(model: KMER, samples: SampleTable) -> ActivationTable:
    """Group the samples by `samples.groups`, else by their labels, else into one group."""
    groups = samples.labels if samples.groups is None else samples.groups
    if groups is None:
        groups = np.full(len(samples.values), "all", object)
    group_names, group_indices = encode_categories(np.where(groups == "", "(empty)", groups).astype(object))
    if len(group_names) > MAX_GROUP_COUNT:
        raise InputError(
            f"--group: the column has {len(group_names):,} distinct values; the limit is {MAX_GROUP_COUNT}."
        )
    counts = np.zeros((len(group_names), model.lattice_.size), np.int64)
    inactive_counts = np.zeros(len(group_names), np.int64)
    for group in range(len(group_names)):
        values = samples.values[group_indices == group]
        for chunk in np.array_split(values, len(values) * model.lattice_.size // _CHUNK_ACTIVATION_COUNT + 1):
            is_active = model.activations(chunk)
            counts[group] += is_active.sum(axis=0)
            inactive_counts[group] += np.count_nonzero(~is_active.any(axis=1))
    return ActivationTable(list(group_names), np.bincount(group_indices), counts, inactive_counts)
