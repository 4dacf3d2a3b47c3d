"""Benchmark the water pipeline: alert rates, accuracy of classes and flags, and speed."""

import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.timing import DATA_DIRECTORY, ResultRow, measure_command, print_table
from somstream.core.table import select_rows
from somstream.files.tables.serializers import serialize_csv
from somstream.simulate.bay import UNITS, bay_readings
from somstream.water.batch import Readings
from somstream.water.config.stream import WaterConfig
from somstream.water.stream import open_pipeline
from tests.support import water_cases
from tests.support.in_memory_history import InMemoryHistory

MODEL_DISPLAY_NAMES = {"som": "SOM", "kmer": "kMER"}
_CSV_CHUNK_ROW_COUNT = 50_000
# A replay of this many rows measures the start-up cost.
_STARTUP_ROW_COUNT = 1000


def run(quick: bool = False) -> list[ResultRow]:
    rows = [*_measure_pipeline_speed(quick), *_measure_replay(100_000 if quick else 1_000_000)]
    if (DATA_DIRECTORY / "water").exists():
        rows += _measure_alerts()
        for model_type in MODEL_DISPLAY_NAMES:
            rows += _measure_slow_bloom(model_type)
            rows.append(_measure_class_agreement(model_type))
        if find_spec("ioos_qc"):
            rows += _compare_flags_with_ioos_qc()
        else:
            rows.append(ResultRow("Water: flags against ioos_qc", "not run: not installed"))
    return rows


def _measure_alerts() -> Iterator[ResultRow]:
    brisbane = water_cases.measure_brisbane_alerts()
    yield ResultRow(
        "Brisbane: episodes alerted",
        f"{brisbane['alerted']} of {brisbane['episodes']}",
        target="all 7",
        met=brisbane["alerted"] == 7,
        method="An episode is a run of days whose median is above the bound",
    )
    for key, description, max_rate in (("eutrophic", "eutrophic alerts", 1), ("all", "all alerts but silence", 2)):
        yield ResultRow(
            f"Brisbane: {description}",
            f"{brisbane[key]:.2f} a month",
            target=f"≤ {max_rate}",
            met=brisbane[key] <= max_rate,
            method="configs/brisbane.toml: 5 µg/L, default rules",
        )
    oxygen_cases = ((False, "moved_sonde", "hypoxia"), (True, "hypoxia", "moved_sonde"))
    for steady_depth, expected_rule, unexpected_rule in oxygen_cases:
        fired_rules = water_cases.run_oxygen_drop_case(steady_depth=steady_depth)
        yield ResultRow(
            "Texas GEAS: the oxygen fall of 2018-07-18",
            ", ".join(fired_rules),
            target=f"{expected_rule}, not {unexpected_rule}",
            met=expected_rule in fired_rules and unexpected_rule not in fired_rules,
            method="The same, with the depth held steady" if steady_depth else "As logged, with `sonde_depth`",
        )
    delay_days = water_cases.measure_piney_point_delay_days()
    yield ResultRow(
        "Piney Point: first alert after the first survey above the bound",
        f"{delay_days:g} days",
        target="0",
        met=delay_days == 0,
        method="configs/piney_point.toml",
    )


def _measure_slow_bloom(model_type: str) -> Iterator[ResultRow]:
    model_name = MODEL_DISPLAY_NAMES[model_type]
    bloom = water_cases.measure_slow_bloom(model_type)
    yield ResultRow(
        f"Slow bloom, {model_name}: `map_class`",
        f"{bloom['recall']:.1%} caught, {bloom['false_positives']:.1%} false",
        target="≥ 95%, ≤ 5%",
        met=bloom["recall"] >= 0.95 and bloom["false_positives"] <= 0.05,
        method="Brisbane's hourly medians; chlorophyll raised tenfold from day 60 to day 120",
    )
    control_day = water_cases.measure_slow_bloom(model_type, factor=1)["novelty_day"]
    control_text = f"day {control_day:.0f}" if np.isfinite(control_day) else "never"
    yield ResultRow(
        f"Slow bloom, {model_name}: `novelty` fires",
        f"on day {bloom['novelty_day']:.0f}",
        target="fires",
        met=bool(np.isfinite(bloom["novelty_day"])),
        method=f"With no bloom: {control_text}",
    )


def _measure_class_agreement(model_type: str) -> ResultRow:
    agreements = {}
    for series in water_cases.SERIES_FILES:
        config = water_cases.load_series_config(series, model={"kind": model_type})
        results, _ = water_cases.run_pipeline(config, water_cases.load_series_readings(series))
        for class_name, fraction in water_cases.compute_class_agreement(results, config.scale.classes).items():
            agreements[series, class_name] = fraction
    (worst_series, worst_class), min_agreement = min(agreements.items(), key=lambda item: item[1])
    return ResultRow(
        f"Six real series, {MODEL_DISPLAY_NAMES[model_type]}: `map_class` agrees with the scale",
        f"{min_agreement:.1%} in the worst class ({worst_series}, {worst_class})",
        target="≥ 90%",
        met=min_agreement >= 0.9,
        method="Readings with a measured chlorophyll. High by design: the map is split at the bounds",
    )


def _compare_flags_with_ioos_qc() -> Iterator[ResultRow]:
    """Use regular timestamps without gaps, because ioos_qc counts readings where somstream measures time."""
    from ioos_qc import qartod

    readings = water_cases.load_series_readings("geas")
    row_indices = np.arange(len(readings))
    times = readings.time[0] + row_indices * np.timedelta64(10, "m")
    chl = readings.values[:, 0]
    stuck_chl = chl.copy()
    stuck_chl[1000:1100] = 7.7
    stuck_chl[3000:3030] = 3.3
    lat = 28 + 0.05 * (row_indices // 900)
    lon = np.where(row_indices == 2000, -80.0, -96.0)
    climatology = qartod.ClimatologyConfig()
    climatology.add(tspan=(7, 7), vspan=(2, 25), period="month")
    climatology.add(tspan=(6, 6), vspan=(1, 15), period="month")
    # Each case holds the values, somstream's thresholds and ioos_qc's flags.
    cases = {
        "gross range": (
            chl,
            {"range": [0, 40], "suspect_range": [1, 25]},
            qartod.gross_range_test(chl, (0, 40), (1, 25)),
        ),
        "climatology": (
            chl,
            {"climatology": [{"months": [7], "range": [2, 25]}, {"months": [6], "range": [1, 15]}]},
            qartod.climatology_test(climatology, chl, times, np.zeros(len(chl))),
        ),
        "rate of change": (
            chl,
            {"rate_per_h": {"suspect": 30.1, "fail": 90.1}},
            qartod.rate_of_change_test(chl, times, 30.1 / 3600, 90.1 / 3600),
        ),
        "flat line": (
            stuck_chl,
            {"flat_line": {"suspect_h": 3, "fail_h": 6, "tolerance": 0.001}},
            qartod.flat_line_test(stuck_chl, times, 3 * 3600, 6 * 3600, 0.001),
        ),
        "location": (chl, {"range": [-99, 999]}, qartod.location_test(lon, lat, range_max=1000)),
    }
    scale = {"classes": ["low", "high"], "bounds": {"x": [20]}, "alert_from": "high"}
    for test_name, (values, thresholds, ioos_flags) in cases.items():
        config = WaterConfig.model_validate(
            {"scale": scale, "variables": {"x": ""}, "qc": {"variables": {"x": thresholds}}}
        )
        positions = {"lat": lat, "lon": lon} if test_name == "location" else {}
        test_readings = Readings.from_columns(times, ["a"] * len(times), values[:, None], **positions)
        results, _ = water_cases.run_pipeline(config, test_readings)
        expected_flags = np.asarray(ioos_flags)
        mismatch_count = np.count_nonzero(results["x_flag"] != expected_flags)
        yield ResultRow(
            f"Flags against ioos_qc: {test_name}",
            f"{mismatch_count} of {len(expected_flags):,} differ",
            f"ioos_qc flags {np.count_nonzero(expected_flags > 2):,}",
            target="0",
            met=not mismatch_count,
            method="Texas GEAS chlorophyll, with the same limits",
        )


def _measure_pipeline_speed(quick: bool) -> Iterator[ResultRow]:
    """Time the second half of the batches; the first half is the warm-up."""
    table = bay_readings(100_000 if quick else 400_000)
    values = np.column_stack([table[name] for name in UNITS])
    readings = Readings.from_columns(table["time"], table["station"], values, lat=table["lat"], lon=table["lon"])
    for batch_size, batch_count in ((5000, len(readings) // 5000), (1, 5000)):
        pipeline = open_pipeline("bay", WaterConfig.model_validate({"scale": "estuary", "variables": UNITS}))
        history = InMemoryHistory()
        batch_starts = range(0, batch_count * batch_size, batch_size)
        batches = [readings.select_rows(slice(start, start + batch_size)) for start in batch_starts]
        for batch in batches[: batch_count // 2]:
            pipeline.process_readings(batch, history)
        timed_batches = batches[batch_count // 2 :]
        start_time_s = time.process_time()
        for batch in timed_batches:
            pipeline.process_readings(batch, history)
        cpu_per_reading_s = (time.process_time() - start_time_s) / len(timed_batches) / batch_size
        yield ResultRow(
            f"Water monitor, batches of {batch_size:,}",
            f"{cpu_per_reading_s * 1e6:.3g} µs a reading",
            method="CPU time; 34 simulated buoys, six variables, all rules and areas; no decoding",
        )


def _measure_replay(row_count: int) -> Iterator[ResultRow]:
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "bay.toml")
        variables = "".join(f'variables.{name} = "{unit}"\n' for name, unit in UNITS.items())
        config_path.write_text(f'[streams.bay]\nkind = "water"\nscale = "estuary"\n{variables}')
        startup_cpu_s, _ = _run_replay_process(config_path, _STARTUP_ROW_COUNT)
        cpu_s, peak_memory_mb = _run_replay_process(config_path, row_count)
    rate = (row_count - _STARTUP_ROW_COUNT) / (cpu_s - startup_cpu_s)
    yield ResultRow(
        "Water `replay`",
        f"{rate:,.0f} readings a second",
        target="≥ 100,000",
        met=rate >= 100_000,
        method=f"{row_count:,} simulated rows of CSV, to CSV and report; CPU time, less a replay of 1,000",
    )
    yield ResultRow(
        "Water `replay`, peak memory",
        f"{peak_memory_mb:.0f} MB",
        target="< 500 MB",
        met=peak_memory_mb < 500,
        method=f"{row_count:,} rows",
    )


def _run_replay_process(config_path: Path, row_count: int) -> tuple[float, float]:
    """Replay `row_count` simulated rows, and return the CPU time in seconds and the peak memory in megabytes."""
    table = bay_readings(row_count)
    csv_path = config_path.with_suffix(".csv")
    with csv_path.open("wb") as file:
        file.write(",".join(table).encode() + b"\n")
        for start in range(0, row_count, _CSV_CHUNK_ROW_COUNT):
            file.write(serialize_csv(select_rows(table, slice(start, start + _CSV_CHUNK_ROW_COUNT))))
    output_directory = config_path.with_name(str(row_count))
    command = [sys.executable, "-m", "somstream", "replay", config_path, csv_path, "--out", output_directory]
    return measure_command(*command)


if __name__ == "__main__":
    print_table(run())
