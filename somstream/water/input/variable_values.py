"""Read the values of a chunk's variables, with their units, qualifiers and provider flags.

A wide table has one column per variable. A long table has one row per result, with `variable` and `value` columns.
Both are reduced to `_Results`, so that one implementation converts and flags them.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from somstream.core.errors import ConfigError, InputError
from somstream.files.tables.cell_parsing import ParsedNumbers, normalize_name, quote_cell
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import parse_column_name
from somstream.files.tables.column_vocabulary import translate_column_name
from somstream.files.tables.unit_parsing import add_speciation
from somstream.water import units
from somstream.water.config.input import WaterInputConfig
from somstream.water.flag_schemes import FlagMeaning, parse_flag, parse_qualifier, split_codes
from somstream.water.input.cell_annotations import AnnotatedNumbers, parse_annotated_numbers
from somstream.water.input.section_columns import SectionColumns
from somstream.water.input.summary import InputSummary
from somstream.water.input.validation import ReadingValidator
from somstream.water.parameter_codes import get_stated_unit
from somstream.water.quality.flags import FLAG_FAIL, FLAG_SUSPECT

# In a qualifier column with a name like `BelowLOQ`, these mark a non-detect.
_TRUE_CELLS = ("1", "true", "t", "yes", "y")


@dataclass
class VariableValues:
    """The variables of a chunk. Each array has shape (row_count, variable_count) unless noted."""

    values: np.ndarray  # In the configured units.
    is_below_limit: np.ndarray
    provider_flags: np.ndarray
    has_variable: np.ndarray  # (row_count,): False if the table has no column of any variable.
    is_converted: np.ndarray  # (row_count,): a value was stated in another unit than the configured one.
    is_marked_missing: np.ndarray  # (row_count,): the provider's flag says that a value is missing.
    cell_errors: dict[str, dict[int, str]]  # By variable and row index.


class _Results(NamedTuple):
    """The cells of `column` that hold one variable."""

    column: str
    row_mask: np.ndarray
    parsed: AnnotatedNumbers
    stated_units: str | np.ndarray  # One for the column, or one per row.


class VariableReader:
    """Read chunks, and record which variables occur in any of them.

    Attributes
    ----------
    available_names : dict
        An ordered set of the names that could hold a variable: a wide table's columns, or a long table's variables.
    found_keys : set
        The variables that were found, and their keys that name a column that was found, such as `do.qualifier`.
    """

    def __init__(self, key_path: str, config: WaterInputConfig, summary: InputSummary) -> None:
        self.available_names: dict[str, None] = {}
        self.found_keys: set[str] = set()
        self.sources_by_variable = {name: variable.sources or (name,) for name, variable in config.variables.items()}
        self._variables_by_source: dict[str, list[str]] = {}
        for name, sources in self.sources_by_variable.items():
            for source in sources:
                self._variables_by_source.setdefault(normalize_name(source), []).append(name)
        self._key_path = key_path
        self._config = config
        self._summary = summary
        self._validator = ReadingValidator(config)
        self._non_detect_codes = {normalize_name(code) for code in config.non_detect}

    def find_configured_rows(self, chunk: TableChunk, section: SectionColumns) -> np.ndarray:
        """Return a mask of a long table's rows whose variable is configured, and record the names of all."""
        names = chunk.get_names(*section.get_columns("variable")).tolist()
        name_counts = Counter(names)
        self.available_names |= dict.fromkeys(name_counts)
        is_configured = {name: normalize_name(name) in self._variables_by_source for name in name_counts}
        self._summary.skipped_variables.update(
            {name: count for name, count in name_counts.items() if not is_configured[name]}
        )
        return np.fromiter(map(is_configured.__getitem__, names), bool, len(names))

    def read_values(self, chunk: TableChunk, section: SectionColumns) -> VariableValues:
        shape = (len(chunk), len(self._config.variables))
        output = VariableValues(
            values=np.full(shape, np.nan),
            is_below_limit=np.zeros(shape, bool),
            provider_flags=np.zeros(shape, np.uint8),
            has_variable=np.zeros(len(chunk), bool),
            is_converted=np.zeros(len(chunk), bool),
            is_marked_missing=np.zeros(len(chunk), bool),
            cell_errors={name: {} for name in self._config.variables},
        )
        find_results = self._find_long_results if section.is_long_table else self._find_wide_results
        for index, (name, all_results) in enumerate(find_results(chunk, section).items()):
            for results in all_results:
                self.found_keys.add(name)
                output.has_variable |= results.row_mask
                # The first column that has a value takes precedence.
                is_unset = results.row_mask & np.isnan(output.values[:, index]) & ~output.is_below_limit[:, index]
                output.provider_flags[is_unset, index] = 0
                unset_results = results._replace(row_mask=is_unset)
                self._set_values(output, index, name, unset_results, chunk)
                self._apply_flags(output, index, name, unset_results, chunk, section)
        return output

    def _find_wide_results(self, chunk: TableChunk, section: SectionColumns) -> dict[str, list[_Results]]:
        self.available_names |= dict.fromkeys(chunk.column_names)
        all_rows = np.ones(len(chunk), bool)
        results: dict[str, list[_Results]] = {name: [] for name in self._config.variables}
        for name, sources in self.sources_by_variable.items():
            columns = [column for source in sources for column in chunk.header.find_variable_columns(source)]
            for column in dict.fromkeys(columns):
                section.used_columns.add(column)
                stated_units: str | np.ndarray = get_column_unit(chunk, column)
                if unit_column := section.find_unit_column(column):
                    section.used_columns.add(unit_column)
                    stated_units = _combine_units([column] * len(chunk), chunk.get_cells(unit_column), None)
                results[name].append(_Results(column, all_rows, parse_annotated_numbers(chunk, column), stated_units))
        return results

    def _find_long_results(self, chunk: TableChunk, section: SectionColumns) -> dict[str, list[_Results]]:
        names = chunk.get_names(*section.get_columns("variable")).tolist()
        (value_column,) = section.get_columns("value")
        parsed = parse_annotated_numbers(chunk, value_column)
        row_units = read_long_units(chunk, section, names, parsed)
        keys = list(zip(names, row_units.tolist(), strict=True))
        variables_by_key = {key: self._select_long_variable(*key) for key in set(keys)}
        row_variables = np.array([variables_by_key[key] for key in keys], object)
        if section.get_columns("qualifier"):
            qualifiers = section.read_texts(chunk, "qualifier").tolist()
            meanings = {cell: self._parse_qualifier(cell) for cell in set(qualifiers)}
            if "below" in translate_column_name(section.get_columns("qualifier")[0]).split():
                meanings |= {cell: "non_detect" for cell in meanings if cell.casefold() in _TRUE_CELLS}
            parsed.meanings.update(
                (row, meaning) for row, cell in enumerate(qualifiers) if (meaning := meanings[cell]) != "good"
            )
        if limit_columns := section.get_columns("limit"):
            # A non-detect without a value takes its value and unit from the limit columns.
            needs_limit = parsed.numbers.is_below_limit.copy()
            needs_limit[[row for row, meaning in parsed.meanings.items() if meaning == "non_detect"]] = True
            needs_limit &= ~(parsed.numbers.values > 0)
            limits = chunk.parse_numbers(limit_columns[0]).values
            needs_limit &= limits > 0
            parsed.numbers.values[needs_limit] = limits[needs_limit]
            has_limit_unit = section.read_texts(chunk, "limit_unit") != ""
            limit_units = read_long_units(chunk, section, names, parsed, "limit_unit")
            row_units = np.where(needs_limit & has_limit_unit, limit_units, row_units)
        return {
            name: [_Results(value_column, row_mask, parsed, row_units)]
            if (row_mask := row_variables == name).any()
            else []
            for name in self._config.variables
        }

    def _select_long_variable(self, source: str, unit: str) -> str:
        """Return the variable of a long table's row. The unit decides if several variables have `source`."""
        names = self._variables_by_source[normalize_name(source)]
        return min(names, key=lambda name: len(names) > 1 and self._validator.get_conversion(name, unit) is None)

    def _set_values(self, output: VariableValues, index: int, name: str, results: _Results, chunk: TableChunk) -> None:
        """Convert and store `results`. A header's incompatible unit is a `ConfigError`, and a row's is a cell error."""
        values, is_below_limit, errors = results.parsed.numbers
        # Fill values differ between variables, so each variable needs its own copy of the values.
        numbers = ParsedNumbers(
            values.copy(), is_below_limit, {row: error for row, error in errors.items() if results.row_mask[row]}
        )
        numbers.values[list(errors)] = np.nan
        cells = chunk.get_cells(results.column) if numbers.errors else []
        self._validator.apply_missing_values(name, numbers, cells, output.cell_errors[name])

        row_units = results.stated_units
        if isinstance(row_units, str):
            self._require_column_conversion(name, results, chunk)
            if results.parsed.units:
                row_units = np.full(len(chunk), row_units, object)
                row_units[list(results.parsed.units)] = list(results.parsed.units.values())
        for unit in [row_units] if isinstance(row_units, str) else set(row_units[results.row_mask].tolist()):
            unit_mask = results.row_mask & (row_units == unit)
            try:
                conversion = self._validator.require_conversion(name, unit)
            except InputError as error:
                output.cell_errors[name].update(dict.fromkeys(np.flatnonzero(unit_mask).tolist(), f"{name}: {error}"))
                continue
            np.copyto(output.values[:, index], numbers.values * conversion.factor + conversion.offset, where=unit_mask)
            output.is_below_limit[:, index] |= unit_mask & is_below_limit
            if conversion != units.UnitConversion():
                output.is_converted |= unit_mask

    def _require_column_conversion(self, name: str, results: _Results, chunk: TableChunk) -> None:
        try:
            self._validator.require_conversion(name, str(results.stated_units))
        except InputError as error:
            message = f'{self._key_path}.variables.{name}: column "{results.column}" of {chunk.source}: {error}.'
            raise ConfigError(message) from None

    def _apply_flags(
        self,
        output: VariableValues,
        index: int,
        name: str,
        results: _Results,
        chunk: TableChunk,
        section: SectionColumns,
    ) -> None:
        """Apply the qualifiers in the cells, the qualifier column and the flag column to the rows in `row_mask`."""
        variable = self._config.variables[name]
        row_mask = results.row_mask
        apply_meaning = partial(_apply_meaning, output, index)
        for meaning in set(results.parsed.meanings.values()):
            rows = np.array([row for row, cell_meaning in results.parsed.meanings.items() if cell_meaning == meaning])
            apply_meaning(meaning, rows[row_mask[rows]])

        interpreters: list[tuple[str, Callable[[str], FlagMeaning | None]]] = []
        if variable.qualifier and (column := chunk.find_column(variable.qualifier)):
            self.found_keys.add(f"{name}.qualifier")
            interpreters.append((column, self._parse_qualifier))
        if column := chunk.find_column("below_limit"):  # somstream's own export lists each row's non-detects.
            interpreters.append((column, lambda cell: "non_detect" if name in cell.split() else "good"))
        for column in self._find_flag_columns(name, results.column, chunk, section):
            self.found_keys.add(f"{name}.flag_column")
            interpreters.append((column, partial(parse_flag, scheme=variable.flag_scheme)))
        for column, interpret in interpreters:
            section.used_columns.add(column)
            cells = chunk.get_cells(column)
            for cell in sorted(set(cells)):
                if (cell_meaning := interpret(cell)) == "good":
                    continue
                rows = np.flatnonzero(row_mask & np.fromiter(map(cell.__eq__, cells), bool, len(cells)))
                if cell_meaning:
                    apply_meaning(cell_meaning, rows)
                elif len(rows):
                    self._summary.warnings.setdefault(
                        ("flag", column),
                        f'{chunk.format_location(rows[0])}: the code {quote_cell(cell)} in column "{column}" is '
                        f"unknown, and is not applied. Define it in {self._key_path}.variables.{name}.flag_scheme.",
                    )

    def _find_flag_columns(self, name: str, value_column: str, chunk: TableChunk, section: SectionColumns) -> list[str]:
        """Return the configured flag columns, or else `<name>_flag`. Warn of any other that is not applied."""
        variable = self._config.variables[name]
        paired_column = None if section.is_long_table else section.find_flag_column(value_column)
        columns = list(filter(None, map(chunk.find_column, variable.flag_columns or (f"{name}_flag",))))
        if not columns and paired_column and not variable.qualifier:
            self._summary.warnings.setdefault(
                ("flag", paired_column),
                f'{chunk.source}: the flags in column "{paired_column}" are not applied. '
                f"Set {self._key_path}.variables.{name}.flag_column.",
            )
        # If the variable has several columns in one file, each has its own flags.
        has_several_columns = sum(map(bool, map(chunk.find_column, self.sources_by_variable[name]))) > 1
        return [paired_column] if has_several_columns and paired_column and paired_column in columns else columns

    def _parse_qualifier(self, cell: str) -> FlagMeaning:
        if self._non_detect_codes.intersection(map(normalize_name, split_codes(cell.strip()))):
            return "non_detect"
        meaning = parse_qualifier(cell) or "good"
        # A configured `non_detect` replaces the built-in codes and phrases.
        return "good" if meaning == "non_detect" and "non_detect" in self._config.model_fields_set else meaning


def get_column_unit(chunk: TableChunk, column: str) -> str:
    """Return the unit that the table states for `column`, or "". It may be one that cannot be converted."""
    return get_stated_unit(chunk.header.parse_name(column))


def read_long_units(
    chunk: TableChunk, section: SectionColumns, names: list[str], parsed: AnnotatedNumbers, key: str = "unit"
) -> np.ndarray:
    """Return the unit of each row of a long table: from its value, its unit column, or its variable in `names`."""
    declared_units = section.read_texts(chunk, key, default=get_column_unit(chunk, section.get_columns("value")[0]))
    declared_units[list(parsed.units)] = list(parsed.units.values())
    return _combine_units(names, declared_units.tolist(), section.read_texts(chunk, "speciation").tolist())


def _combine_units(names: list[str], declared_units: list[str], speciations: list[str] | None) -> np.ndarray:
    keys = list(zip(names, declared_units, speciations or [""] * len(names), strict=True))
    units_by_key = {
        (name, unit, speciation): add_speciation(
            get_stated_unit(parse_column_name(name, add_speciation(unit, speciation))), speciation
        )
        for name, unit, speciation in set(keys)
    }
    return np.array([units_by_key[key] for key in keys], object)


def _apply_meaning(output: VariableValues, index: int, meaning: FlagMeaning, rows: np.ndarray) -> None:
    if meaning == "missing":
        output.values[rows, index] = np.nan
        output.is_marked_missing[rows] = True
    elif meaning == "non_detect":
        output.is_below_limit[rows, index] = True
    elif meaning != "good":
        flag = FLAG_FAIL if meaning == "fail" else FLAG_SUSPECT
        output.provider_flags[rows, index] = np.maximum(output.provider_flags[rows, index], flag)
