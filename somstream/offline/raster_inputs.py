"""Resolve the raster arguments of `train` and `classify` to the layers of each variable.

An argument is `[NAME=]PATH[:BAND]`. PATH is a file or a directory, and BAND is a band's number or name, or a NetCDF
variable. The unnamed bands of a file are dates if the file stands for one variable, and otherwise variables.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.files.rasters.io import RASTER_SUFFIXES, list_layers
from somstream.files.rasters.layer import RasterLayer, split_date
from somstream.files.tables.cell_parsing import normalize_name
from somstream.files.tables.column_roles import ColumnRole, infer_column_role
from somstream.files.tables.column_vocabulary import split_words
from somstream.files.tables.layout_detection import TableHeader, strip_unit
from somstream.offline.features import Feature, find_feature

LayersByName = dict[str, list[RasterLayer]]

_MAX_LISTED_LAYERS = 8


class RasterArgument(NamedTuple):
    """One argument. `name` and `selector` are empty if they were omitted."""

    name: str
    path: Path
    selector: str

    @property
    def is_raster(self) -> bool:
        return bool(self.name) or self.path.is_dir() or self.path.suffix.lower() in RASTER_SUFFIXES

    def list_files(self) -> list[Path]:
        if not self.is_raster:
            raise ConfigError(f"{self.path} is not a raster. Pass one table at a time, or only rasters.")
        if not self.path.is_dir():
            return [self.path]
        paths = sorted(path for path in self.path.iterdir() if path.suffix.lower() in RASTER_SUFFIXES)
        if not paths:
            raise InputError(f"{self.path} contains no raster ({', '.join(RASTER_SUFFIXES)}).")
        return paths

    def list_layers(self) -> list[RasterLayer]:
        """Return the layers that the argument selects."""
        layers = []
        for path in self.list_files():
            file_layers = list_layers(path)
            selected_layers = [layer for layer in file_layers if not self.selector or _has_name(layer, self.selector)]
            if not selected_layers:
                choices = [layer.name or str(layer.band or 1) for layer in file_layers]
                hint = format_suggestions(self.selector, choices)
                raise ConfigError(f'{path} has no band or variable "{self.selector}".{hint}')
            layers += selected_layers
        return layers


def parse_raster_argument(text: str) -> RasterArgument:
    """Split `[NAME=]PATH[:BAND]`. An existing path may contain "=" or ":"."""
    name = ""
    if "=" in text and not (Path(text).exists() or Path(text.rpartition(":")[0] or text).exists()):
        name, _, text = text.partition("=")
    path_text, separator, selector = text.rpartition(":")
    if separator and not Path(text).exists() and RasterArgument("", Path(path_text), "").is_raster:
        return RasterArgument(name, Path(path_text), selector)
    return RasterArgument(name, Path(text), "")


def select_training_layers(
    arguments: Sequence[RasterArgument], selected_names: Sequence[str], ignored_names: Sequence[str]
) -> LayersByName:
    """Return the layers of each variable. Without `selected_names`, every variable but quality flags is used."""
    named_layers, other_layers = _list_argument_layers(arguments)
    layers_by_name: LayersByName = defaultdict(list)
    for name, layers in named_layers.items():
        layers_by_name[name] = _select_feature_layers(Feature(name), layers, named_layers)
    for layer in other_layers:
        layers_by_name[_get_default_name(layer)].append(layer)

    def require_name(name: str) -> str:
        matches = [key for key, layers in layers_by_name.items() if _has_name(layers[0], name)]
        match = TableHeader(list(layers_by_name)).find_column(name) or (matches[0] if len(matches) == 1 else None)
        if match is None:
            raise ConfigError(f'The rasters have no variable "{name}".{format_suggestions(name, layers_by_name)}')
        return match

    names = [name for name in layers_by_name if name in named_layers or infer_column_role(name) is not ColumnRole.FLAG]
    names = list(map(require_name, selected_names)) or names
    excluded_names = set(map(require_name, ignored_names))
    if set(names) <= excluded_names:
        raise ConfigError(f"No variable is left. Select some with --columns.{format_suggestions('', layers_by_name)}")
    return {name: _label_dates(name, layers_by_name[name]) for name in names if name not in excluded_names}


def match_feature_layers(arguments: Sequence[RasterArgument], features: Sequence[Feature]) -> LayersByName:
    """Return the layers of each feature, in the order of `features`. An optional feature may be absent."""
    named_layers, other_layers = _list_argument_layers(arguments)
    feature_names = [feature.name for feature in features]
    layers_by_name: LayersByName = {}
    for name, layers in named_layers.items():
        feature = find_feature(name, features)
        if feature is None:
            raise ConfigError(
                f'{name}={layers[0].path}: the model has no variable "{name}".{format_suggestions(name, feature_names)}'
            )
        layers_by_name[feature.name] = _select_feature_layers(feature, layers, named_layers)

    # A layer serves one feature: that of the first rule that matches it.
    for is_match in (_is_layer_name_match, _is_known_variable_match, _is_file_name_match):
        used_layers = {_get_identity(layer) for layers in layers_by_name.values() for layer in layers}
        free_layers = [layer for layer in other_layers if _get_identity(layer) not in used_layers]
        for feature in features:
            if feature.name not in layers_by_name:
                matches = [layer for layer in free_layers if is_match(layer, feature, features)]
                layers_by_name |= {feature.name: matches} if matches else {}
    _require_distinct_layers(layers_by_name)
    for feature in features:
        if feature.name not in layers_by_name and (feature.is_required or not layers_by_name):
            raise ConfigError(
                f'Cannot determine the raster for "{feature.name}": no band, variable or file name contains it. '
                f'Specify it as "{feature.name}=FILE" or "{feature.name}=FILE:BAND". '
                f"The model's variables are {', '.join(feature_names)}. The inputs are {_join_layers(other_layers)}."
            )
    return {name: _label_dates(name, layers_by_name[name]) for name in feature_names if name in layers_by_name}


def _list_argument_layers(arguments: Sequence[RasterArgument]) -> tuple[LayersByName, list[RasterLayer]]:
    """Return the layers of the NAME=PATH arguments, and those of the others. A repeated layer is listed once."""
    layers_by_name: dict[str, dict[object, RasterLayer]] = defaultdict(dict)
    for argument in arguments:
        layers_by_name[argument.name] |= {_get_identity(layer): layer for layer in argument.list_layers()}
    layer_lists = {name: list(layers.values()) for name, layers in layers_by_name.items()}
    other_layers = layer_lists.pop("", [])
    return layer_lists, other_layers


def _get_identity(layer: RasterLayer) -> object:
    return layer.path.resolve(), layer.key


def _get_default_name(layer: RasterLayer) -> str:
    """Return the declared name, else `band3` for one of several bands, else the file's name without its date."""
    file_date, stem = split_date(layer.path.stem)
    is_variable_band = layer.band and layer.date == file_date
    return layer.name or (f"band{layer.band}" if is_variable_band else stem or "value")


def _has_name(layer: RasterLayer, name: str) -> bool:
    """Return whether `name` is the layer's declared name, or its band number as `3` or `band3`."""
    band = layer.key if isinstance(layer.key, int) else None
    band_names = (f"{band}", f"band{band}") if band else ()
    return normalize_name(name) in (normalize_name(layer.name), normalize_name(strip_unit(layer.name)), *band_names)


def _select_feature_layers(
    feature: Feature, layers: list[RasterLayer], named_layers: LayersByName
) -> list[RasterLayer]:
    """Return those of the layers of a NAME=PATH argument that hold `feature`."""
    for is_match in (_is_layer_name_match, _is_known_variable_match):
        if len({layer.name for layer in layers}) > 1:
            layers = [layer for layer in layers if is_match(layer, feature, ())] or layers
    identities = set(map(_get_identity, layers))
    sharing_count = sum(identities == set(map(_get_identity, others)) for others in named_layers.values())
    if sharing_count > 1 and len(layers) > 1 and not layers[0].name:
        raise ConfigError(
            f"{layers[0].path} is given for {sharing_count} variables, but its bands have no names. "
            f'Specify each band by its number, as in "{feature.name}={layers[0]}".'
        )
    return layers


def _is_layer_name_match(layer: RasterLayer, feature: Feature, features: Sequence[Feature]) -> bool:
    layer_name = normalize_name(strip_unit(_get_default_name(layer)))
    return any(layer_name == normalize_name(strip_unit(name)) for name in feature.names)


def _is_file_name_match(layer: RasterLayer, feature: Feature, features: Sequence[Feature]) -> bool:
    """Return whether `feature` has the longest name that occurs in the file's, so that `do_sat.tif` is not `do`."""
    words = split_words(layer.path.stem)
    word_runs = {"".join(words[start:stop]) for stop in range(len(words) + 1) for start in range(stop)}

    def get_match_length(candidate: Feature) -> int:
        joined_names = {"".join(split_words(name)) for name in candidate.names}
        return max(map(len, joined_names & word_runs), default=0)

    return 0 < get_match_length(feature) == max(map(get_match_length, features))


def _is_known_variable_match(layer: RasterLayer, feature: Feature, features: Sequence[Feature]) -> bool:
    return feature.is_synonym(_get_default_name(layer))


def _require_distinct_layers(layers_by_name: LayersByName) -> None:
    names_by_layer: dict[object, str] = {}
    for name, layers in layers_by_name.items():
        for layer in layers:
            if (other_name := names_by_layer.setdefault(_get_identity(layer), name)) != name:
                raise ConfigError(
                    f'{layer} could be "{other_name}" or "{name}". Specify each variable as "{name}=FILE:BAND".'
                )


def _label_dates(name: str, layers: list[RasterLayer]) -> list[RasterLayer]:
    """Return the layers of one variable, each with a distinct `date`. Undated bands of one file are `band 1` on."""
    paths = {layer.path for layer in layers}
    is_one_variable = len({(layer.path, layer.name) for layer in layers}) == len(paths)
    dates = {layer.date for layer in layers}
    if is_one_variable and len(dates) == len(layers) and (len(layers) == 1 or all(dates)):
        return sorted(layers, key=lambda layer: layer.date)
    if is_one_variable and len(paths) == len(dates) == 1:
        return [replace(layer, date=f"band {number}") for number, layer in enumerate(layers, 1)]
    raise ConfigError(
        f'Cannot determine the raster for "{name}": it could be {_join_layers(layers, " or ")}. Specify it as '
        f'"{name}=FILE" or "{name}=FILE:BAND". For a series, put a date such as 2021-04-09 in each file name.'
    )


def _join_layers(layers: Sequence[RasterLayer], separator: str = ", ") -> str:
    labels = list(dict.fromkeys(map(str, layers)))
    if len(labels) > _MAX_LISTED_LAYERS:
        labels[_MAX_LISTED_LAYERS:] = [f"{len(labels) - _MAX_LISTED_LAYERS:,} more"]
    return separator.join(labels) or "all assigned"
