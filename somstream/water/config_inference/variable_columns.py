"""Infer which columns of a wide table, or which names in a long table, hold which variables."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from somstream.core.estimate_columns import ESTIMATE_SUFFIXES
from somstream.files.tables.cell_parsing import is_missing
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_names import PREAMBLE_PREFIX, find_layer, parse_column_name
from somstream.files.tables.column_roles import ColumnRole, has_role, infer_column_role
from somstream.files.tables.column_vocabulary import split_words, translate_column_name
from somstream.files.tables.fill_values import POSSIBLE_FILL_VALUES, is_fill_value
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water import units
from somstream.water.config.input import ColumnsConfig, get_variable_name_error
from somstream.water.config_inference.flag_columns import FlagAssignment
from somstream.water.config_inference.row_keys import ColumnsByRole, list_unassigned_columns
from somstream.water.config_inference.variable_names import infer_unit, match_variable_name
from somstream.water.flag_schemes import parse_qualifier
from somstream.water.input.cell_annotations import parse_annotated_numbers
from somstream.water.input.section_columns import SectionColumns, find_unit_column
from somstream.water.input.variable_values import get_column_unit, read_long_units
from somstream.water.variables import KNOWN_VARIABLES

_QUALIFIER_SUFFIXES = ("_q", "_qual", "_qualifier")
_MAX_LONG_TABLE_CANDIDATES = 500
_ADJUSTED_PATTERN = re.compile(r" ?\b(adjusted|adj|corrected|corr|calibrated)\b")
# Above these values in mg/L, a nutrient in seawater is as likely to be molar.
_MAX_MARINE_MASSES = {"no3": 3.0, "nh4": 1.0, "po4": 0.7, "tn": 5.0, "tp": 1.0}
_MIN_MARINE_SALINITY = 20
_SOLUBILITY_TOLERANCE = 0.08
_MAX_CUSTOM_VARIABLES = 6
_MAX_EXTRA_OXYGEN_SENSORS = 16


@dataclass(eq=False)
class CandidateColumn:
    """A column of a wide table, or the results with one name and unit in a long table.

    Attributes
    ----------
    unit : str
        The stated unit, or "".
    values : ndarray
        The finite values.
    flag_code_counts : dict
        For each of its flag columns, how often each code occurs.
    sample_keys : set
        In a long table, the time, station and depth of each result.
    variable : str or None
        The known variable that it holds.
    inferred_unit, unit_evidence : str
        For a known variable with no stated unit, the likeliest one and the reason.
    is_unit_ambiguous : bool
        Whether a nutrient's values are as plausible in mg/L as in umol/L.
    """

    source: str
    unit: str
    values: np.ndarray
    is_long_table: bool = False
    qualifier: str | None = None
    flag_code_counts: dict[str, Counter[str]] = field(default_factory=dict)
    sample_keys: set[int] = field(default_factory=set)
    variable: str | None = field(default=None, init=False)
    unexplained_word_count: int = field(default=0, init=False)
    inferred_unit: str = field(default="", init=False)
    unit_evidence: str = field(default="", init=False)
    is_unit_ambiguous: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.values = self.values[np.isfinite(self.values) & ~is_fill_value(self.values)]
        if match := match_variable_name(self.source, self.unit):
            self.variable, self.unexplained_word_count = match
            if not self.unit:
                measured_values = self.values[~np.isin(self.values, POSSIBLE_FILL_VALUES)]
                self.inferred_unit, self.unit_evidence = infer_unit(match.variable, self.source, measured_values)
                self.variable = "do_sat" if self.inferred_unit == "%" else self.variable


def find_candidates(table: TableChunk, columns: ColumnsByRole, flags: FlagAssignment) -> list[CandidateColumn]:
    """Return everything in `table` that may be a variable, given its key `columns` and its `flags`."""
    if "variable" in columns:
        candidates = _find_long_candidates(table, columns, flags.columns_by_source[columns["value"][0]])
    else:
        candidates = _find_wide_candidates(table, columns, flags.columns_by_source)
        _infer_oxygen_unit(candidates, table)
    _infer_nutrient_units(candidates)
    return candidates


def select_variables(
    candidates_by_table: list[list[CandidateColumn]], *, is_survey: bool
) -> dict[str, list[CandidateColumn]]:
    """Return each known variable's column in each table that has it.

    If there is no known variable but the depth, return custom variables instead.
    """
    known_candidates = [
        [item for item in candidates if item.variable and normalize_unit(item.unit) is not None]
        for candidates in candidates_by_table
    ]
    # Empty columns are used only if no known variable has a value.
    if any(len(item.values) for candidates in known_candidates for item in candidates):
        known_candidates = [[item for item in candidates if len(item.values)] for candidates in known_candidates]
    selections = [_select_known_variables(candidates, is_survey) for candidates in known_candidates]
    if not {name for selection in selections for name in selection} - {"sonde_depth"}:
        selections = list(map(_select_custom_variables, candidates_by_table))

    columns_by_variable: dict[str, list[CandidateColumn]] = {}
    for selection, candidates in zip(selections, known_candidates, strict=True):
        for name, column in selection.items():
            restatements = [
                item for item in candidates if item not in selection.values() and _is_restatement(item, column)
            ]
            columns_by_variable.setdefault(name, []).extend([column, *restatements])
    # One variable cannot have both calibrated and uncalibrated columns.
    for name, columns in columns_by_variable.items():
        if not all(map(_is_uncalibrated, columns)):
            columns_by_variable[name] = [column for column in columns if not _is_uncalibrated(column)]
    order = [*KNOWN_VARIABLES, None]
    return dict(sorted(columns_by_variable.items(), key=lambda item: order.index(item[1][0].variable)))


def _find_wide_candidates(
    table: TableChunk, columns: ColumnsByRole, flag_columns_by_source: dict[str, list[str]]
) -> list[CandidateColumn]:
    names = list_unassigned_columns(table, columns)
    flag_columns = set().union(*flag_columns_by_source.values())
    # somstream's own exports have these beside a variable. They are not further sensors.
    derived_columns = {name + suffix for name in names for suffix in (*ESTIMATE_SUFFIXES, "_raw")}
    candidates = []
    for name in names:
        if (
            name in flag_columns
            or name in derived_columns
            or (has_role(name, ColumnRole.FLAG) and name not in flag_columns_by_source)
        ):
            continue
        numbers, _, cell_units = parse_annotated_numbers(table, name)
        if len(numbers.errors) > np.isfinite(numbers.values).sum():
            continue
        unit_column = find_unit_column(table.header, name)
        row_units = [*cell_units.values(), *(table.get_cells(unit_column) if unit_column else [])]
        unit_counts = Counter(filter(None, row_units))
        unit = get_column_unit(table, name) or max(unit_counts, key=unit_counts.__getitem__, default="")
        candidate = CandidateColumn(name, unit, numbers.values)
        for flag_column in flag_columns_by_source.get(name, []):
            code_counts = table.count_cells(flag_column)
            is_known = all(not code.strip() or parse_qualifier(code) for code in code_counts)
            if flag_column.lower().endswith(_QUALIFIER_SUFFIXES) and is_known and not candidate.qualifier:
                candidate.qualifier = flag_column
            else:
                candidate.flag_code_counts[flag_column] = code_counts
        candidates.append(candidate)
    return candidates


def _find_long_candidates(table: TableChunk, columns: ColumnsByRole, flag_columns: list[str]) -> list[CandidateColumn]:
    """Return one candidate per variable name and unit, with the most frequent first."""
    names = table.get_names(*columns["variable"]).tolist()
    parsed = parse_annotated_numbers(table, columns["value"][0])
    layout = ColumnsConfig.model_validate(
        {key: value[0] if len(value) == 1 else value for key, value in columns.items()}
    )
    row_units = read_long_units(table, SectionColumns(table.header, [layout]), names, parsed)
    for name in columns.get("limit", []):  # A variable may have only non-detects, whose values are their limits.
        np.copyto(parsed.numbers.values, table.parse_numbers(name).values, where=np.isnan(parsed.numbers.values))
    rows_by_key: dict[tuple[str, str], list[int]] = {}
    for row, key in enumerate(zip(names, row_units.tolist(), strict=True)):
        rows_by_key.setdefault(key, []).append(row)
    # Rows without a unit, which are usually non-detects, say nothing if other rows of the variable have one.
    names_with_unit = {name for name, unit in rows_by_key if unit}
    keys = [(name, unit) for name, unit in rows_by_key if name and (unit or name not in names_with_unit)]
    keys.sort(key=lambda key: -len(rows_by_key[key]))
    cells_by_flag_column = {name: table.get_cells(name) for name in flag_columns}
    # The reader ignores a qualifier that it does not know, unless its column is a flag column too.
    for name in columns.get("qualifier", []):
        cells = table.get_cells(name)
        is_boolean = "below" in translate_column_name(name).split()
        if not is_boolean and not all(is_missing(cell) or parse_qualifier(cell) for cell in set(cells)):
            cells_by_flag_column[name] = cells
    key_cells = [table.get_cells(name) for role in ("time", "station", "depth") for name in columns.get(role, [])]
    sample_keys = list(map(hash, zip(*key_cells, strict=True)))
    candidates = []
    known_rows: list[int] = []
    for key in keys[:_MAX_LONG_TABLE_CANDIDATES]:
        rows = rows_by_key[key]
        candidate = CandidateColumn(*key, parsed.numbers.values[rows], is_long_table=True)
        if candidate.variable:
            candidate.sample_keys = {sample_keys[row] for row in rows}
            known_rows += rows
        candidates.append(candidate)
    code_counts = {name: Counter(cells[row] for row in known_rows) for name, cells in cells_by_flag_column.items()}
    for candidate in candidates:
        candidate.flag_code_counts = code_counts if candidate.variable else {}
    return candidates


def _select_known_variables(candidates: list[CandidateColumn], is_survey: bool) -> dict[str, CandidateColumn]:
    selected = {}
    for name in KNOWN_VARIABLES:
        matches = _remove_unadjusted([candidate for candidate in candidates if candidate.variable == name])
        # In a survey, a depth is that of the water column, not of a sonde.
        if not matches or (is_survey and name == "sonde_depth"):
            continue
        primary = _select_primary_sensor(matches)
        selected[name] = primary
        # Blooms appear at the surface, but oxygen is depleted at the bottom, so every oxygen sensor is monitored.
        if name == "do" or (name == "do_sat" and "do" not in selected):
            extra_sensors = [match for match in matches if _is_extra_sensor(match, primary)]
            for number, sensor in enumerate(extra_sensors[-_MAX_EXTRA_OXYGEN_SENSORS:], 2):
                sensor_name = f"{name}_{find_layer(sensor.source) or number}"
                if sensor_name in selected:
                    sensor_name = f"{name}_{number}"
                selected[sensor_name] = sensor
    return selected


def _remove_unadjusted(candidates: list[CandidateColumn]) -> list[CandidateColumn]:
    """Remove each column of which another is the well-filled adjusted version, as `DOXY_ADJUSTED` is of `DOXY`."""
    quantities = {item: parse_column_name(item.source).quantity for item in candidates}
    adjusted_counts = {
        _ADJUSTED_PATTERN.sub("", quantity).strip(): len(item.values)
        for item, quantity in quantities.items()
        if _ADJUSTED_PATTERN.search(quantity)
    }
    return [item for item in candidates if adjusted_counts.get(quantities[item], -1) < len(item.values) / 2]


def _infer_oxygen_unit(candidates: list[CandidateColumn], table: TableChunk) -> None:
    """Set the unit of each oxygen column that states none to the one that agrees with the table's saturation."""
    sources = {item.variable: item for item in reversed(candidates) if item.variable and len(item.values)}
    if not {"do_sat", "temp"} <= sources.keys():
        return
    temp = sources["temp"]
    factor, offset = units.get_canonical_conversion("temp", temp.unit or temp.inferred_unit) or (np.nan, np.nan)
    temperatures = np.clip(table.parse_numbers(temp.source).values * factor + offset, -2, 40)
    # The solubility in mg/L, to within 3%.
    solubilities = 468 / (31.6 + temperatures)
    if "sal" in sources:
        solubilities *= np.exp(-0.0062 * np.clip(table.parse_numbers(sources["sal"].source).values, 0, 45))
    expected_values = table.parse_numbers(sources["do_sat"].source).values / 100 * solubilities
    # Beside oxygen in mg/L, a "saturation" with no unit that follows the solubility is the concentration at 100%.
    saturation = sources["do_sat"]
    if not saturation.unit and "do" in sources and normalize_unit(sources["do"].unit) == "mg/L":
        ratios = table.parse_numbers(saturation.source).values / solubilities
        if (np.abs(ratios - 0.9) < 0.2).sum() > 0.9 * len(saturation.values) and np.median(sources["do"].values) > 3:
            saturation.variable = None
    for item in candidates:
        if item.variable != "do" or item.unit:
            continue
        values = table.parse_numbers(item.source).values
        is_valid = (values > 0) & (expected_values > 0)
        for unit in ("mg/L", "mL/L", "umol/L") if is_valid.any() else ():
            conversion = units.get_canonical_conversion("do", unit) or units.UnitConversion()
            ratio = np.median(values[is_valid] * conversion.factor / expected_values[is_valid])
            # Without salinity, mg/L in seawater resembles mL/L in fresh water.
            if abs(ratio - 1) < _SOLUBILITY_TOLERANCE and ("sal" in sources or unit != "mL/L"):
                item.inferred_unit = unit
                item.unit_evidence = "this one agrees with the saturation and the temperature"


def _infer_nutrient_units(candidates: list[CandidateColumn]) -> None:
    """Decide between mg/L and umol/L for the nutrients that state no unit, or record that both are plausible."""
    nutrients = [
        item for item in candidates if item.variable in _MAX_MARINE_MASSES and item.inferred_unit and len(item.values)
    ]
    is_marine = any(item.variable == "sal" and (item.values > _MIN_MARINE_SALINITY).any() for item in candidates)
    is_oceanographic = is_marine and not any(
        "degF" in (normalize_unit(item.unit), item.inferred_unit) for item in candidates
    )
    is_molar = any(
        (normalize_unit(item.unit) or item.inferred_unit).startswith("umol")
        and (is_oceanographic or item not in nutrients or "molar" in item.unit_evidence)
        for item in candidates
    )
    has_context = any(item.variable and item not in nutrients for item in candidates)
    has_high_values = any(
        item.inferred_unit == "umol/L"
        or (is_marine and np.percentile(item.values, 90) > _MAX_MARINE_MASSES[item.variable or ""])
        for item in nutrients
    )
    for item in nutrients:
        if is_molar and item.inferred_unit == "mg/L":
            item.inferred_unit = "umol/L"
            item.unit_evidence = "other columns are molar"
        # One laboratory reports all nutrients alike, so a doubt about one applies to each.
        item.is_unit_ambiguous = not is_molar and (has_high_values or not has_context)


def _is_restatement(candidate: CandidateColumn, column: CandidateColumn) -> bool:
    """Return whether `candidate` is `column` in another unit, or in a long table's other samples by another name."""
    if candidate.variable != column.variable or bool(candidate.unit) != bool(column.unit):
        return False
    if units.get_conversion(column.variable or "", candidate.unit, column.unit) is None:
        return False
    candidate_name, column_name = (parse_column_name(item.source) for item in (candidate, column))
    if not column.is_long_table:
        is_other_unit = normalize_unit(candidate.unit) != normalize_unit(column.unit)
        return is_other_unit and candidate_name._replace(unit="") == column_name._replace(unit="")
    return (
        candidate.sample_keys.isdisjoint(column.sample_keys)
        and candidate.unexplained_word_count <= column.unexplained_word_count
        and candidate_name.statistic == column_name.statistic
        and find_layer(candidate.source) == find_layer(column.source)
    )


def _is_uncalibrated(candidate: CandidateColumn) -> bool:
    return candidate.variable is not None and units.is_uncalibrated(candidate.unit)


def _select_primary_sensor(candidates: list[CandidateColumn]) -> CandidateColumn:
    """Prefer a calibrated and well-filled column, then one at the surface, then the plainest name."""
    max_value_count = max(len(candidate.values) for candidate in candidates)

    def get_sort_key(candidate: CandidateColumn) -> tuple[int, ...]:
        is_sparse = len(candidate.values) < max_value_count / 2
        is_below_surface = find_layer(candidate.source) in ("mid", "bottom")
        is_extreme = parse_column_name(candidate.source).statistic == "extreme"
        # A long table may state one result both as the ion and as the element.
        is_ion = bool(re.search(r" as \w\w", normalize_unit(candidate.unit) or ""))
        return (
            _is_uncalibrated(candidate),
            is_sparse,
            is_below_surface,
            is_extreme,
            candidate.unexplained_word_count,
            not candidate.unit,
            "water" not in translate_column_name(candidate.source).split(),
            is_ion,
        )

    return min(candidates, key=get_sort_key)


def _is_extra_sensor(candidate: CandidateColumn, primary: CandidateColumn) -> bool:
    """Return True for another sensor, like `DO 9m`, and False for `DO gain` or `primary` in another unit."""
    statistics = {parse_column_name(column.source).statistic for column in (candidate, primary)}
    if candidate.source == primary.source or not len(candidate.values) or len(statistics) > 1:
        return False
    if find_layer(candidate.source) != find_layer(primary.source):
        return True
    unit = normalize_unit(candidate.unit)
    if unit != normalize_unit(primary.unit):
        return False
    return bool(unit) or _strip_sensor_suffix(candidate.source) == _strip_sensor_suffix(primary.source)


def _strip_sensor_suffix(name: str) -> str:
    """Remove the numbers, depths and single letters that distinguish sensors."""
    return re.sub(r"\d+ ?(m|ft)?|\b\w\b| ", "", translate_column_name(name))


def _is_metadata(name: str) -> bool:
    return bool(
        name.startswith(PREAMBLE_PREFIX)
        or infer_column_role(name)
        or re.search(r"\b(time|depth)\b|^column \d+$", translate_column_name(name))
    )


def _select_custom_variables(candidates: list[CandidateColumn]) -> dict[str, CandidateColumn]:
    measurements = [
        candidate for candidate in candidates if len(candidate.values) and not _is_metadata(candidate.source)
    ]
    selected: dict[str, CandidateColumn] = {}
    first_measurements = {candidate.source: candidate for candidate in reversed(measurements)}
    for source in list(dict.fromkeys(candidate.source for candidate in measurements))[:_MAX_CUSTOM_VARIABLES]:
        candidate = first_measurements[source]
        name = re.sub("[^a-z0-9]+", "_", " ".join(split_words(candidate.source))).strip("_")[:48]
        if get_variable_name_error(name) or name in KNOWN_VARIABLES or name in selected:
            name = f"measured_{len(selected) + 1}"
        candidate.variable = None
        selected[name] = candidate
    return selected
