"""Model files: a map with the names of its features and classes, as versioned MessagePack. Loading executes no code.

Every file contains the map as `MapArrays`. A file saved from an estimator also contains the estimator's full state, so
that learning can resume exactly.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from somstream.core.errors import InputError
from somstream.core.packing import MAX_UNPACKED_BYTES, pack, unpack
from somstream.files.atomic_write import open_atomic_write
from somstream.models.map_arrays import MapArrays

FORMAT_NAME = "somstream model"
FORMAT_VERSION = 1
# Keys of `ModelFile.extra`: the largest distance of a training sample, and each feature's other names.
MAX_DISTANCE_KEY = "max_training_distance"
ALIASES_KEY = "feature_aliases"

# The class names are stored in files. Their modules load scikit-learn, so they are imported on demand.
_ESTIMATOR_MODULES = {"SOM": "som", "KMER": "kmer", "GHSOM": "ghsom"}


@dataclass
class ModelFile:
    """A map with the names of its features and classes.

    Parameters
    ----------
    model : SOM, KMER, GHSOM or MapArrays
        A trained map.
    features : sequence of str, optional
        One name per feature. The default is the estimator's `feature_names_in_`, or else "x0", "x1" and so on.
    units : sequence of str, optional
        One unit per feature. The default is empty strings.
    classes : sequence of str, optional
        The class names.
    labels : ndarray of shape (n_neurons,), optional
        Each neuron's index into `classes`, or -1 for no class, which is the default.
    extra : dict, optional
        Additional values to store: numbers, strings, arrays, and lists and dicts of those.

    Attributes
    ----------
    model, features, units, classes, labels, extra
        The parameters, with their defaults filled in.

    Raises
    ------
    InputError
        If `features`, `units` or `labels` does not match the map.

    Examples
    --------
    >>> from somstream import SOM
    >>> som = SOM((1, 2), random_state=0).fit([[0.0, 1.0], [5.0, 9.0]])
    >>> model_file = ModelFile(som, classes=["low", "high"])
    >>> model_file.features, model_file.labels.tolist()
    (['x0', 'x1'], [-1, -1])
    """

    model: Any
    features: Sequence[str] = ()
    units: Sequence[str] = ()
    classes: Sequence[str] = ()
    labels: np.ndarray | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.model, MapArrays) and not hasattr(self.model, "find_winners"):
            raise InputError(
                f"a model file holds a {', '.join(_ESTIMATOR_MODULES)} or MapArrays, but model is a "
                f"{type(self.model).__name__}, which cannot be saved"
            )
        weights = self.model.weights if isinstance(self.model, MapArrays) else self.model.weights_
        neuron_count, feature_count = weights.shape
        default_features = getattr(self.model, "feature_names_in_", _generate_feature_names(feature_count))
        self.features = [str(name) for name in list(self.features) or default_features]
        self.units = [str(unit) for unit in self.units] or [""] * feature_count
        self.classes = [str(name) for name in self.classes]
        self.labels = np.full(neuron_count, -1) if self.labels is None else np.asarray(self.labels, np.int64)
        if not len(self.features) == len(self.units) == feature_count:
            raise InputError(
                f"the map has {feature_count} features, but len(features) is {len(self.features)} "
                f"and len(units) is {len(self.units)}"
            )
        if self.labels.shape != (neuron_count,):
            raise InputError(f"labels has shape {self.labels.shape}; expected ({neuron_count},), one per neuron")
        if self.labels.min() < -1 or self.labels.max() >= len(self.classes):
            raise InputError(
                f"labels range from {self.labels.min()} to {self.labels.max()}, "
                f"but must be -1 or indices into the {len(self.classes)} classes"
            )

    def to_arrays(self) -> "ModelFile":
        """Convert the model to `MapArrays`.

        Returns
        -------
        model_file : ModelFile
            This object if its model is a `MapArrays`, and otherwise a converted copy. A GH-SOM is converted to its top
            map, in which each neuron has the label of its nearest leaf.
        """
        if isinstance(self.model, MapArrays):
            return self
        arrays, neuron_indices = self.model.to_arrays()
        return replace(self, model=arrays, labels=np.asarray(self.labels)[neuron_indices])

    def build_view(self) -> dict[str, Any]:
        """Describe the map for the console.

        Returns
        -------
        view : dict
            The map in the format of a stream's `map` view.
        """
        converted = self.to_arrays()
        return converted.model.build_view() | {
            "features": converted.features,
            "units": converted.units,
            "classes": converted.classes,
            "labels": converted.labels,
        }


def save_model(path: str | Path, model_file: ModelFile) -> None:
    """Write a model file.

    Parameters
    ----------
    path : str or Path
        The output path. An existing file is replaced atomically.
    model_file : ModelFile
        The map and its names.

    Raises
    ------
    InputError
        If the file cannot be written.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from somstream import SOM
    >>> som = SOM((1, 2), random_state=0).fit([[0.0, 1.0], [5.0, 9.0]])
    >>> with TemporaryDirectory() as directory:
    ...     save_model(f"{directory}/bay.som", ModelFile(som, features=["chl", "no3"]))
    ...     load_model(f"{directory}/bay.som").features
    ['chl', 'no3']
    """
    if not isinstance(model_file, ModelFile):
        model_file = ModelFile(model_file)
    converted = model_file.to_arrays()
    content = {
        "model": converted.model.get_state(),
        "features": converted.features,
        "units": converted.units,
        "classes": converted.classes,
        "labels": converted.labels,
        "extra": converted.extra,
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
    }
    if not isinstance(model_file.model, MapArrays):
        content["estimator"] = {
            "class": _get_estimator_name(model_file.model),
            "state": model_file.model.get_state(),
            "labels": model_file.labels,
        }
    try:
        with open_atomic_write(Path(path)) as file:
            file.write(pack(content, compress=True))
    except OSError as error:
        raise InputError(f"{path}: the model cannot be written: {error.strerror}") from None


def load_plain(path: str | Path) -> ModelFile:
    """Read a model file as NumPy arrays, without importing scikit-learn or Numba.

    Parameters
    ----------
    path : str or Path
        A file written by `save_model`, `somstream train` or a water stream.

    Returns
    -------
    model_file : ModelFile
        Its `model` is a `MapArrays`. For a GH-SOM, that is the top map.

    Raises
    ------
    InputError
        If the file is unreadable or corrupt, is not a model file, or has an unsupported version.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from somstream import SOM
    >>> som = SOM((1, 3), random_state=0).fit([[0.0, 1.0], [5.0, 9.0]])
    >>> with TemporaryDirectory() as directory:
    ...     save_model(f"{directory}/bay.som", ModelFile(som))
    ...     load_plain(f"{directory}/bay.som").model.weights.shape
    (3, 2)
    """
    content = _read_content(Path(path))
    with _report_corruption(path):
        return _decode_model_file(content)


def load_model(path: str | Path) -> ModelFile:
    """Read a model file as an estimator.

    Parameters
    ----------
    path : str or Path
        A file written by `save_model`, `somstream train` or a water stream.

    Returns
    -------
    model_file : ModelFile
        Its `model` is a fitted `SOM`, `KMER` or `GHSOM`. The first two can continue learning.

    Raises
    ------
    InputError
        If the file is unreadable or corrupt, is not a model file, or has an unsupported version.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from somstream import SOM
    >>> som = SOM((1, 2), random_state=0).fit([[0.0, 1.0], [5.0, 9.0]])
    >>> with TemporaryDirectory() as directory:
    ...     save_model(f"{directory}/bay.som", ModelFile(som))
    ...     loaded = load_model(f"{directory}/bay.som").model
    >>> loaded.learn_one([4.0, 8.0]) == som.learn_one([4.0, 8.0])
    True
    """
    content = _read_content(Path(path))
    with _report_corruption(path):
        model_file = _decode_model_file(content)
        stored_estimator = content.get("estimator")
        if stored_estimator is None:
            estimator_class = _import_estimator_class(model_file.model.kind.upper())
            model_file = replace(model_file, model=estimator_class.from_arrays(model_file.model))
        else:
            estimator = _import_estimator_class(stored_estimator["class"]).from_state(stored_estimator["state"])
            model_file = replace(model_file, model=estimator, labels=stored_estimator["labels"])
    # With names, the estimator rejects a DataFrame whose columns are in another order.
    has_names = model_file.features != _generate_feature_names(len(model_file.features))
    if has_names and not hasattr(model_file.model, "feature_names_in_"):
        model_file.model.feature_names_in_ = np.array(model_file.features, object)
    return model_file


def load_frozen(path: Path) -> ModelFile:
    """Read a model file for `classify`. Its `model` has the `find_winners` of the saved estimator, and cannot learn."""
    from somstream.models.frozen_map import FrozenMap

    content = _read_content(path)
    if content.get("estimator") is None:
        return load_model(path)
    with _report_corruption(path):
        frozen_map = FrozenMap.from_state(content["estimator"]["state"])
        return replace(_decode_model_file(content), model=frozen_map, labels=content["estimator"]["labels"])


def _generate_feature_names(feature_count: int) -> list[str]:
    return [f"x{index}" for index in range(feature_count)]


def _get_estimator_name(estimator: Any) -> str:
    """Return the name of the class in `_ESTIMATOR_MODULES` of which `estimator` is an instance."""
    return next(base.__name__ for base in type(estimator).__mro__ if base.__name__ in _ESTIMATOR_MODULES)


def _import_estimator_class(name: str) -> Any:
    if name not in _ESTIMATOR_MODULES:
        raise ValueError(f"the estimator class is {name!r}; expected one of {list(_ESTIMATOR_MODULES)}")
    return getattr(import_module(f"somstream.models.{_ESTIMATOR_MODULES[name]}"), name)


def _read_content(path: Path) -> dict[str, Any]:
    """Unpack the file, and check its format name and version."""
    try:
        with path.open("rb") as file:
            content = unpack(file.read(MAX_UNPACKED_BYTES))
    except OSError as error:
        raise InputError(f"{path}: the model cannot be read: {error.strerror}") from None
    except InputError as error:
        raise InputError(f'{path}: not a model file: {error}. Create one with "somstream train"') from None
    with _report_corruption(path):
        is_model_file = bool(content.get("format") == FORMAT_NAME)
        is_supported_version = bool(content.get("version") == FORMAT_VERSION)
    if not is_model_file:
        raise InputError(
            f'{path}: not a model file from "somstream train" or a water stream. '
            "A MEG stream's model can be used only as a MEG stream's model.file"
        )
    if not is_supported_version:
        raise InputError(
            f"{path}: the model has version {content.get('version')}, but this somstream reads version "
            f"{FORMAT_VERSION}. Upgrade somstream"
        )
    return content


def _decode_model_file(content: dict[str, Any]) -> ModelFile:
    return ModelFile(
        model=MapArrays.from_state(content["model"]),
        features=content["features"],
        units=content["units"],
        classes=content["classes"],
        labels=content["labels"],
        extra=content["extra"],
    )


@contextmanager
def _report_corruption(path: str | Path) -> Iterator[None]:
    """Convert the exceptions that malformed content causes to an InputError that names `path`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: the model file is corrupt ({error}). Train or export the model again") from None
