"""Check, after all files are read, that each column and variable in the config occurred in at least one of them."""

import logging
import re

from somstream.core.errors import ConfigError, format_suggestions
from somstream.files.tables.cell_parsing import normalize_name
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.input.column_mapping import ColumnMapper

logger = logging.getLogger(__name__)


def check_configured_columns(mapper: ColumnMapper, location: str) -> None:
    """Raise `ConfigError` for a column that no file has, which is probably misspelled. Some files may omit it."""
    existing_keys = set(map(normalize_name, mapper.summary.columns))
    for name in mapper.config.exclude_rows:
        if normalize_name(name) not in existing_keys:
            logger.warning('%s.exclude_rows: no column "%s" in %s.', mapper.key_path, name, location)
    if mapper.config.alternative_columns:  # The files may all have another layout.
        return
    columns = mapper.config.columns
    for key in sorted(columns.model_fields_set - {"time", "station", "date_order"} - mapper.found_column_keys):
        for name in columns.get_column_names(key):
            if normalize_name(name) not in existing_keys and not (key == "depth_unit" and normalize_unit(name)):
                suggestions = format_suggestions(name, mapper.summary.columns)
                raise ConfigError(f'{mapper.key_path}.columns.{key}: no column "{name}" in {location}.{suggestions}')


def check_configured_variables(mapper: ColumnMapper, location: str) -> None:
    """Raise `ConfigError`, or log a warning, for a variable, qualifier or flag column that no file has."""
    config = mapper.config
    found_keys = mapper.variable_reader.found_keys
    available_names = mapper.variable_reader.available_names
    used_keys = {normalize_name(name) for name in mapper.expected_names}
    unused_names = [name for name in available_names if normalize_name(name) not in used_keys]
    for name, variable in config.variables.items():
        if name in found_keys:
            columns_by_key = {"qualifier": variable.qualifier, "flag_column": next(iter(variable.flag_columns), None)}
            for key, column in columns_by_key.items():
                if column and f"{name}.{key}" not in found_keys and not variable.optional:
                    suggestions = format_suggestions(column, mapper.summary.columns)
                    key_path = f"{mapper.key_path}.variables.{name}.{key}"
                    raise ConfigError(f'{key_path}: no column "{column}" in {location}.{suggestions}')
        elif not variable.optional and available_names:
            message = mapper.format_missing_variable(name, location)
            has_similar_column = any(_is_similar_name(name, column) for column in unused_names)
            # Without these variables, alerts that the user relies on would never fire.
            is_needed_for_alerts = name in (*config.scale_variables, "do")
            if variable.sources or (has_similar_column and is_needed_for_alerts):
                raise ConfigError(f"{message} Set from to its column, or set optional = true if the files omit it.")
            logger.warning("%s The variable is missing from every reading. Set from to its column.", message)


def _is_similar_name(variable: str, column: str) -> bool:
    if len(variable) > 2:
        return normalize_name(column).startswith(variable)
    return variable in re.split(r"[\W_\d]+", column.lower())
