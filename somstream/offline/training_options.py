"""Parse and validate the options of the `train` subcommand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from somstream.core.errors import ConfigError

MAX_CLASS_COUNT = 100
MAX_NEURON_COUNT = 10_000
# The model types that each option applies to. Options that are not listed apply to every type.
_MODEL_TYPES_BY_OPTION = {
    "shape": ("som", "kmer"),
    "lattice": ("som", "kmer"),
    "distance": ("som",),
    "neighbourhood": ("som",),
    "rho": ("kmer",),
}
_CLUSTERING_OPTIONS = ("classes", "clustering", "references")


@dataclass(frozen=True)
class TrainingOptions:
    """The map to train, and how to assign classes to its neurons.

    Attributes
    ----------
    shape : (rows, columns), "auto" or None
        "auto" uses the shape of a GH-SOM's top map. None derives the shape from the sample count.
    classes : int, sequence of str or None
        The number of classes, or their names. None estimates the number.
    references : Path or None
        A table of named reference vectors.
    manual_labels : sequence of (class name, neuron indices)
        Assignments that override the automatic labels.
    """

    model_type: str = "som"
    shape: tuple[int, int] | str | None = None
    lattice: str = "hexagonal"
    distance: str = "euclidean"
    neighbourhood: str = "gaussian"
    preparation: str = "auto"
    feature_weights: dict[str, float] = field(default_factory=dict)
    rho: float = 2.0
    seed: int = 0
    classes: int | Sequence[str] | None = None
    clustering: str = "kmeans"
    references: Path | None = None
    manual_labels: Sequence[tuple[str, Sequence[int]]] = ()


def parse_training_options(
    model_type: str = "som",
    *,
    preparation: str = "auto",
    seed: int = 0,
    weights: Sequence[str] = (),
    labels: Sequence[str] = (),
    votes_column: str | None = None,
    **raw_options: Any,
) -> TrainingOptions:
    """Convert command-line values to `TrainingOptions`.

    `raw_options` holds the remaining fields of `TrainingOptions`, with None for an omitted option.
    An option that would have no effect raises `ConfigError`.
    """
    provided = {name: value for name, value in raw_options.items() if value is not None}
    for option_name in provided:
        _validate_option_applies(option_name, model_type, votes_column)
    if "rho" in provided and not 0 < provided["rho"] < MAX_NEURON_COUNT:
        raise ConfigError(f"--rho {provided['rho']}: expected a value above 0 and below the number of neurons.")
    if "shape" in provided:
        provided["shape"] = _parse_shape(provided["shape"])
    if "classes" in provided:
        provided["classes"] = _parse_classes(provided["classes"])
    if "references" in provided and isinstance(provided.get("classes"), list):
        raise ConfigError("--references provides the class names, so --classes must be a number of clusters.")
    return TrainingOptions(
        model_type,
        preparation=preparation,
        seed=seed,
        feature_weights=dict(_parse_feature_weight(text) for text in weights),
        manual_labels=[_parse_manual_label(text) for text in labels],
        **provided,
    )


def _validate_option_applies(option_name: str, model_type: str, votes_column: str | None) -> None:
    model_types = _MODEL_TYPES_BY_OPTION.get(option_name)
    if model_types and model_type not in model_types:
        raise ConfigError(
            f"--{option_name} is for --model {' or '.join(model_types)}, not {model_type}. Remove the option."
        )
    if votes_column and option_name in _CLUSTERING_OPTIONS:
        raise ConfigError(f"--votes and --{option_name} are mutually exclusive labeling methods. Choose one.")


def _parse_shape(text: str) -> tuple[int, int] | str:
    if text == "auto":
        return text
    match = re.fullmatch(r"(?:([1-9]\d{0,8}) *[x×,*] *)?([1-9]\d{0,8})", text.strip(), re.IGNORECASE)
    if not match:
        raise ConfigError(f"--shape {text}: expected rows and columns, as in 6x16, or auto.")
    row_count = int(match[1] or 1)
    column_count = int(match[2])
    if not 2 <= row_count * column_count <= MAX_NEURON_COUNT:
        raise ConfigError(f"--shape {text}: the map must have from 2 to {MAX_NEURON_COUNT:,} neurons.")
    return row_count, column_count


def _parse_classes(text: str) -> int | list[str]:
    if re.fullmatch(r"[1-9]\d{0,8}", text) and int(text) <= MAX_CLASS_COUNT:
        return int(text)
    class_names = [name.strip() for name in text.split(",")]
    is_unique = len(set(class_names)) == len(class_names)
    if not (all(class_names) and is_unique and 2 <= len(class_names) <= MAX_CLASS_COUNT):
        raise ConfigError(
            f"--classes {text}: expected an integer from 1 to {MAX_CLASS_COUNT}, "
            "or distinct names, as in low,medium,high."
        )
    return class_names


def _parse_feature_weight(text: str) -> tuple[str, float]:
    match = re.fullmatch(r"(.+)= *(\d{1,9}\.?\d*|\.\d+)", text)
    if not match or float(match[2]) == 0:
        raise ConfigError(f"--weight {text}: expected a variable and a number above 0, as in chl=2.")
    return match[1].strip(), float(match[2])


def _parse_manual_label(text: str) -> tuple[str, list[int]]:
    match = re.fullmatch(r" *(\S.*)=( *\d{1,9}( *, *\d{1,9})*)", text)
    if not match:
        raise ConfigError(f"--label {text}: expected a class and its neuron indices, as in bloom=0,1,2.")
    return match[1].strip(), [int(neuron) for neuron in match[2].split(",")]
