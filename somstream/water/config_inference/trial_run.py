"""Read the files with a generated config, and report the results that show that the config is probably wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from somstream.core.errors import ConfigError
from somstream.water.batch import Readings
from somstream.water.config.input import WaterInputConfig
from somstream.water.input.file_reader import FileInput
from somstream.water.quality.flags import FLAG_FAIL
from somstream.water.variables import KNOWN_VARIABLES

# The range in canonical units that holds most values of any natural or polluted water.
_PLAUSIBLE_RANGES = {
    "chl": (-1, 2000), "no3": (-5, 10_000), "nh4": (-5, 5000), "po4": (-1, 1000), "tn": (0, 10_000), "tp": (0, 1000),
    "do": (-0.5, 25), "do_sat": (-5, 300), "sal": (-0.1, 100), "temp": (-3, 45), "ph": (2, 12), "turb": (-10, 5000),
    "sonde_depth": (-12, 11_000),
}  # fmt: skip
_SOLUBILITY_RANGE = (2, 40)  # In mg/L, with a margin for two sensors at different depths.
_MAX_IMPLAUSIBLE_FRACTION = 0.3
_MAX_INVALID_FRACTION = 0.1
_MAX_SATURATION_RATIO = 1.6  # A saturation that never exceeds this is a ratio, or else the water is anoxic.
_MAX_LINES_PER_TABLE = 5000
_MAX_READING_CHUNKS = 5
_PLAUSIBLE_YEARS = (np.datetime64("1901"), np.datetime64("2060"))


def find_trial_errors(config: WaterInputConfig, paths: Sequence[Path]) -> list[str]:
    """Return a message for each problem, with its cause and the setting that solves it."""
    with closing(FileInput("bay", config, _MAX_LINES_PER_TABLE)) as file_input:
        try:
            file_input.read_tables(paths, lambda fraction_done: None)
        except ConfigError as error:
            return [str(error)]
        chunks = islice(file_input.iter_readings(lambda fraction_done: None), _MAX_READING_CHUNKS)
        readings = Readings.concatenate_parts(list(chunks))
        return [
            *_iter_lost_input(file_input, readings),
            *_iter_implausible_values(config, readings),
            *_check_saturation(config, readings),
        ]


def _iter_lost_input(file_input: FileInput, readings: Readings) -> Iterator[str]:
    summary = file_input.summary
    invalid_rows = [row for row in file_input.iter_rejected_rows() if not row.reason.startswith("no value")]
    row_count = summary.used_count + len(invalid_rows)
    if len(invalid_rows) > min(summary.used_count, 1) + _MAX_INVALID_FRACTION * row_count:
        key = Counter(row.reason.split(":")[0] for row in invalid_rows).most_common(1)[0][0]
        example = next(row for row in invalid_rows if row.reason.startswith(key))
        yield f"{len(invalid_rows)} of {row_count} rows are rejected, as at {example.source}: {example.reason}."
    for name, count in summary.invalid_cell_counts.items():
        if count > max(1, _MAX_INVALID_FRACTION * row_count):
            yield f"{count} values of {name} are invalid, as at {summary.warnings['cell', name]}"
    if "position" in summary.warnings and np.isnan(readings.lon).sum() > len(readings) / 2:
        yield summary.warnings["position"]
    first_year, last_year = _PLAUSIBLE_YEARS
    if len(readings) and not first_year <= (median_time := readings.time[len(readings) // 2]) < last_year:
        yield f"The times are near {median_time.astype('datetime64[D]')}. Check columns.time and date_order."


def _check_saturation(config: WaterInputConfig, readings: Readings) -> list[str]:
    """Return a message if the oxygen concentration and its saturation imply an impossible solubility."""
    names = list(config.variables)
    if not {"do", "do_sat"} <= set(names) or not (conversion := config.get_canonical_conversion("do")):
        return []
    concentrations, saturations = (readings.values[:, names.index(name)] for name in ("do", "do_sat"))
    is_valid = (concentrations * conversion.factor > 1) & (saturations > 0)
    solubilities = 100 * conversion.factor * concentrations[is_valid] / saturations[is_valid]
    if len(solubilities) < 2 or _SOLUBILITY_RANGE[0] < np.median(solubilities) < _SOLUBILITY_RANGE[1]:
        return []
    return [
        f"do and do_sat disagree: they put 100% at {np.median(solubilities):.3g} mg/L. "
        "Check from and unit of variables.do and variables.do_sat, or delete one of them."
    ]


def _iter_implausible_values(config: WaterInputConfig, readings: Readings) -> Iterator[str]:
    for index, (name, variable) in enumerate(config.variables.items()):
        known_name = config.get_canonical_name(name)
        conversion = config.get_canonical_conversion(name)
        values = readings.values[readings.provider_flags[:, index] != FLAG_FAIL, index]
        # One repeated value is a fill value or a failed sensor, which quality control flags.
        values = np.unique(values[np.isfinite(values)])
        if known_name not in KNOWN_VARIABLES or conversion is None or len(values) < 2:
            continue
        low, high = _PLAUSIBLE_RANGES[known_name]
        canonical_values = values * conversion.factor + conversion.offset
        is_implausible = (canonical_values < low) | (canonical_values > high)
        is_ratio = known_name == "do_sat" and values[0] > 0.1 and values[-1] < _MAX_SATURATION_RATIO
        if is_ratio or (is_implausible.sum() > 1 and is_implausible.mean() > _MAX_IMPLAUSIBLE_FRACTION):
            yield (
                f'The values of "{variable.sources[0]}", {values[0]:g} to {values[-1]:g}, are implausible for '
                f'{KNOWN_VARIABLES[known_name].title} in "{variable.unit}". Check variables.{name}: its from, unit and '
                "missing, and the key decimal."
            )
