"""Initialize a stream's map from a model file, and export it as one."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.files.models import ALIASES_KEY, ModelFile, load_plain, save_model
from somstream.models.map_arrays import MapArrays
from somstream.water.classification.classifier import ReadingClassifier
from somstream.water.classification.model_scaling import ModelScaling
from somstream.water.config.stream import WaterConfig
from somstream.water.units import get_conversion

# A model file has no margins at the bounds. Stretching the scale's variables keeps the classes nearly as separate.
_SCALE_VARIABLE_STRETCH = 4


def read_initial_model(config: WaterConfig, path: Path) -> tuple[WaterConfig, ModelFile]:
    """Return `config` with the kind, shape and lattice of the model file, and the file's content."""
    try:
        model_file = load_plain(path)
    except InputError as error:
        raise ConfigError(f"model.file: {error}") from None
    arrays: MapArrays = model_file.model
    file_settings = {"kind": arrays.kind, "shape": tuple(arrays.shape), "lattice": arrays.lattice}
    for key in config.model.model_fields_set & file_settings.keys():
        configured_value = getattr(config.model, key)
        if configured_value != file_settings[key]:
            raise ConfigError(
                f"model.{key}: {path.name} has {file_settings[key]}, but the config gives {configured_value}. "
                f"Remove model.{key} to use the file's value."
            )
    return config.model_copy(update={"model": config.model.model_copy(update=file_settings)}), model_file


def import_model(classifier: ReadingClassifier, config: WaterConfig, model_file: ModelFile) -> None:
    """Set the map's weights. A feature matches the variable that has its name, or that is read from such a column."""
    variables = list(config.variables)
    variables_by_feature = {source: name for name, variable in config.variables.items() for source in variable.sources}
    variables_by_feature |= {name: name for name in variables}
    file_weights = model_file.model.weights
    weights = np.full((len(file_weights), len(variables)), np.nan)
    columns = []
    conversions = []
    for feature, unit, feature_weights in zip(model_file.features, model_file.units, file_weights.T, strict=True):
        if feature not in variables_by_feature:
            hint = format_suggestions(feature, variables_by_feature)
            raise ConfigError(f'model.file: the feature "{feature}" is not among the variables.{hint}')
        variable = variables_by_feature[feature]
        configured_unit = config.variables[variable].unit
        conversion = get_conversion(variable, unit, configured_unit)
        if conversion is None:
            raise ConfigError(
                f'model.file: {variable} is in "{unit}", which cannot be converted to "{configured_unit}". '
                f"Change the unit of variables.{variable}, or use another model file."
            )
        weights[:, variables.index(variable)] = feature_weights * conversion.factor + conversion.offset
        columns.append(variables.index(variable))
        conversions.append(conversion)

    if config.map.labels == "file":
        factors, offsets = np.transpose(conversions)
        limits = np.full(len(columns), np.inf)
        center, spread, log_floor = model_file.model.get_scaling()
        file_scaling = ModelScaling(np.array(columns), factors, offsets, center, spread, log_floor, limits)
        is_learned = ~np.isnan(file_weights).all(axis=0)
        file_scaling = ModelScaling(*(array[is_learned] for array in file_scaling))
        classifier.scaler.model_scaling = file_scaling.center_on_weights(weights)
        classifier.file_class_names = list(model_file.classes)
    classifier.set_weights(weights)
    classifier.snapshot_history.add_novelty_references(weights, stream_age_s=0.0)
    if config.map.labels == "file":
        class_indices = np.asarray(model_file.labels).tolist()
        labels = {neuron: model_file.classes[index] for neuron, index in enumerate(class_indices) if index >= 0}
        classifier.labeler.pin_labels(weights, labels)


def export_model(classifier: ReadingClassifier, config: WaterConfig, path: Path) -> None:
    if not classifier.is_trained:
        raise InputError("the map has learned nothing yet, so there is no model to save.")
    variables = list(config.variables)
    parameters = classifier.scaler.parameters
    log_floors = parameters["log_floor"].copy()
    view = classifier.map.build_view()
    arrays = MapArrays(
        view["model"],
        tuple(view["shape"]),
        view["lattice"],
        classifier.weights,
        hits=view["hits"],
        curve=view["curve"],
        centre=parameters["center"] + np.log(np.where(log_floors > 0, log_floors, 1)),
        spread=parameters["spread"] / np.where(np.isin(variables, config.scale_variables), _SCALE_VARIABLE_STRETCH, 1),
        log_floor=log_floors,
        **{key: view[key] for key in ("radii", "rho") if key in view},
    )
    units = [variable.unit for variable in config.variables.values()]
    class_names = classifier.labeler.class_names
    labels, _ = classifier.compute_neuron_labels()
    if scaling := classifier.scaler.model_scaling:
        # The map is exported in the space of its file: with that file's variables and units.
        assert config.model.file is not None
        source_file = load_plain(config.model.file)
        is_learned = ~np.isnan(source_file.model.weights).all(axis=0)
        arrays = replace(
            arrays,
            weights=(arrays.weights[:, scaling.columns] - scaling.offset) / scaling.factor,
            centre=scaling.center,
            spread=scaling.spread,
            log_floor=scaling.log_floor,
        )
        variables = [variables[column] for column in scaling.columns]
        units = [
            unit or units[column]
            for unit, column in zip(np.array(source_file.units)[is_learned], scaling.columns, strict=True)
        ]
    aliases = {name: list(config.variables[name].sources) for name in variables}
    save_model(path, ModelFile(arrays, variables, units, class_names, labels, {ALIASES_KEY: aliases}))
