"""Benchmark the learned outputs of a water stream: accuracy on real series, and their cost."""

import resource
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks import estimate_scores
from benchmarks.estimate_scores import NERRS_STATIONS, score_gaps
from benchmarks.timing import DATA_DIRECTORY, ResultRow, print_table
from somstream.core.packing import pack
from somstream.simulate.bay import UNITS, bay_readings
from somstream.water.batch import Readings
from somstream.water.config.stream import WaterConfig
from somstream.water.stream import open_pipeline
from tests.support.in_memory_history import InMemoryHistory

_GAP_SERIES = [*((name, "do") for name in NERRS_STATIONS), ("brisbane", "chl"), ("yolo", "chl")]
# With one neuron, every gap has the same local model.
_WITHOUT_MAP = "model.shape = [1, 1]\n"
_STATION_COUNT = 34


def run(quick: bool = False) -> list[ResultRow]:
    rows = [*_measure_cost(100_000 if quick else 300_000)]
    if (DATA_DIRECTORY / "water").exists() and not quick:
        rows += [*_measure_gaps(), *_measure_map_contribution(), *_measure_alerts(), *_measure_silent_stations()]
    return rows


def _format_values(values: list[float], format_spec: str) -> str:
    return ", ".join(format(value, format_spec) for value in values)


def _measure_gaps() -> Iterator[ResultRow]:
    scores = [score_gaps(name, variable, 24) for name, variable in _GAP_SERIES]
    ratios = [score.rmse_ratio for score in scores]
    yield ResultRow(
        "Oxygen RMSE in hours 13 to 24 of a gap ÷ persistence, mean of three NERRS stations",
        f"{np.mean(ratios[:3]):.3f}",
        target="≤ 0.62",
        met=np.mean(ratios[:3]) <= 0.62,
        method=f"apacp, elksm, noczb: {_format_values(ratios[:3], '.3f')}. Five runs of `replay` "
        "hide each hour after day 30 once",
    )
    yield ResultRow(
        "The same for log chlorophyll: Brisbane, Yolo",
        _format_values(ratios[3:], ".3f"),
        target="≤ 0.85",
        met=max(ratios[3:]) <= 0.85,
    )
    for gap_h in (24, 168):
        scores = [score_gaps(name, variable, gap_h) for name, variable in _GAP_SERIES]
        coverages = [score.coverage for score in scores]
        yield ResultRow(
            f"Coverage of the 90% interval in gaps of {gap_h} h, on those five series",
            _format_values(coverages, ".1%"),
            target="85 to 95%",
            met=all(0.85 <= coverage <= 0.95 for coverage in coverages),
            method=f"At least {min(score.availability for score in scores):.1%} of the hidden values got an estimate",
        )


def _measure_map_contribution() -> Iterator[ResultRow]:
    series = [_GAP_SERIES[0], *_GAP_SERIES[3:]]
    with_map = [score_gaps(name, variable, 24).rmse_ratio for name, variable in series]
    without_map = [score_gaps(name, variable, 24, _WITHOUT_MAP).rmse_ratio for name, variable in series]
    yield ResultRow(
        "RMSE ÷ persistence with the map's local models: apacp, Brisbane, Yolo",
        _format_values(with_map, ".3f"),
        peer=f"the regression alone {_format_values(without_map, '.3f')}",
        method="Gaps of 24 h. The regression alone has a map of one neuron",
    )


def _measure_alerts() -> Iterator[ResultRow]:
    forecast = estimate_scores.score_hypoxia_forecast("noczb")
    yield ResultRow(
        "Brier skill of `hypoxia_probability` over the base rate, noczb",
        f"{forecast['skill']:.3f}",
        peer=f"logistic regression {forecast['baseline_skill']:.3f}",
        target="≥ 0.45, and the peer + 0.05",
        met=forecast["skill"] >= max(0.45, forecast["baseline_skill"] + 0.05),
        method="Through `replay`; good hours above 2 mg/L. The peer has the level, the 24 h minimum and the hour, "
        "and is refitted monthly",
    )
    yield ResultRow(
        "`hypoxia_risk`, noczb",
        f"open 2 h before {forecast['warned']} of {forecast['hypoxia_alerts']} hypoxia alerts",
        method=f"{forecast['confirmed']} of its {forecast['risk_alerts']} firings had a good value "
        "under 2 mg/L within 24 h",
    )
    faults = estimate_scores.compute_open_fractions("sensor_fault")
    yield ResultRow(
        "`sensor_fault` is open: fault hours under 2 mg/L, good hours under 2 mg/L, all good hours",
        f"{faults['low_fault']:.0%}, {faults['low_good']:.1%}, {faults['good']:.2%}",
        target="≥ 50%, ≤ 5%, ≤ 0.5%",
        met=faults["low_fault"] >= 0.5 and faults["low_good"] <= 0.05 and faults["good"] <= 0.005,
        method="Three NERRS stations, with their technicians' labels. The tests were chosen with these data in view",
    )
    novelty = estimate_scores.compute_open_fractions("novelty")["good"]
    yield ResultRow(
        "`novelty` is open: good hours", f"{novelty:.1%}", target="≤ 3%", met=novelty <= 0.03, method="The same"
    )


def _measure_silent_stations() -> Iterator[ResultRow]:
    for name, target in (("Tampa", 0.148), ("Peconic", 0.245)):
        score = estimate_scores.score_silent_stations(name, is_monthly=True)
        visit_rmse = estimate_scores.score_silent_stations(name, is_monthly=False)["rmse"]
        yield ResultRow(
            f"A silent station's RMSE of log₁₀ chlorophyll, {name}",
            f"{score['rmse']:.4f}",
            target=f"≤ {target}",
            met=score["rmse"] <= target,
            method="Through `replay` of monthly means, each station left out of each survey since 2010. "
            f"On single visits, {visit_rmse:.4f}. "
            f"Coverage by station {score['min_coverage']:.0%} to {score['max_coverage']:.0%}",
        )


def _measure_cost(row_count: int) -> Iterator[ResultRow]:
    table = pd.DataFrame(bay_readings(row_count, _STATION_COUNT))
    # The simulator reports every 30 minutes.
    table["time"] = table["time"].min() + (table["time"] - table["time"].min()) // 2
    cpu_times_s = {"true": [], "false": []}
    for is_enabled in [*cpu_times_s] * 3:
        startup_s, total_s = (_measure_replay_cpu(rows, is_enabled) for rows in (table[:1000], table))
        cpu_times_s[is_enabled].append((total_s - startup_s) / (row_count - 1000))
    with_s, without_s = map(min, cpu_times_s.values())
    yield ResultRow(
        "CPU a reading in `replay`",
        f"{with_s * 1e6:.3g} µs",
        peer=f"without estimates {without_s * 1e6:.3g} µs",
        target="≤ +15%",
        met=with_s <= 1.15 * without_s,
        method=f"{row_count:,} simulated rows at 15 minutes, six variables, less a replay of 1,000; best of 3",
    )
    pipeline = open_pipeline("bay", WaterConfig.model_validate({"scale": "estuary", "variables": UNITS}))
    rows = table[:10_000]
    values = np.ascontiguousarray(rows[list(UNITS)])
    pipeline.process_readings(
        Readings.from_columns(rows["time"].to_numpy(), rows["station"], values), InMemoryHistory()
    )
    station_bytes = len(pack(pipeline.estimator.get_state())) / _STATION_COUNT
    yield ResultRow(
        "State of one station",
        f"{station_bytes / 1e3:.0f} kB",
        target="≤ 1 MB",
        met=station_bytes <= 1e6,
        method="Six variables, in a checkpoint. Memory holds up to twice that",
    )


def _measure_replay_cpu(table: pd.DataFrame, is_enabled: str) -> float:
    """Return the CPU time of the `replay` process."""
    start_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with estimate_scores.open_replay_output(table, UNITS, f"estimates.enabled = {is_enabled}\n"):
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_s


if __name__ == "__main__":
    print_table(run())
