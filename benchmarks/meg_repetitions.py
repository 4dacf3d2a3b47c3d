"""Evidence over repetitions, on real P300 recordings: how often a result is right at its stated confidence."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from benchmarks.meg_recordings import EVOKED_RECORDINGS, SPELLER_RECORDING, get_default_result, load_speller_runs
from benchmarks.timing import ResultRow
from somstream.runtime.bridges.decisions import Decision, SelectionAccumulator, combine_decisions
from tests.support.meg_tasks import TaskResult

FLASHES_PER_REPETITION = 12
REPETITION_COUNT = 15
CALIBRATION_CHARACTERS = 3
CONFIDENCES = (0.8, 0.9, 0.95, 0.99)
# A cell of the 6 by 6 matrix is the pair of stimulus codes that flash its column and its row.
_CELLS = [(column, row) for column in range(1, 7) for row in range(7, 13)]

# The probability of the best candidate after each stimulus, and whether that candidate is right.
_Trajectory = list[tuple[float, bool]]


def measure_repetitions() -> list[ResultRow]:
    rows = _measure_speller()
    for is_held_out in (False, True):
        recordings = [each for each in EVOKED_RECORDINGS if "p300" in each.name and each.is_held_out == is_held_out]
        trajectories = [each for recording in recordings for each in _iter_class_runs(get_default_result(recording))]
        half_name = "held-out" if is_held_out else "tuning"
        method = (
            f"{len(recordings)} recordings; {len(trajectories):,} overlapping runs of up to {REPETITION_COUNT} "
            "successive trials of one class, summed as by `DecisionClient`"
        )
        rows.append(_summarize_stops(f"`wait_for_decision`, {half_name} P300 recordings", trajectories, method))
    return rows


def _measure_speller() -> list[ResultRow]:
    task_result = get_default_result(SPELLER_RECORDING)
    decisions = _list_decisions(task_result)
    codes = np.concatenate(
        [run["StimulusCode"][1:][np.diff(run["Flashing"].astype(int), axis=0) > 0] for run in load_speller_runs()]
    )
    rows_by_character = np.arange(len(codes)).reshape(-1, REPETITION_COUNT * FLASHES_PER_REPETITION)

    def compute_trajectory(rows: np.ndarray, **options: float) -> _Trajectory:
        target_cell = tuple(np.unique(codes[rows][task_result.labels[rows] == 1]).tolist())
        accumulator = SelectionAccumulator(_CELLS, target_class="target", **options)
        trajectory = []
        for row in rows:
            accumulator.add_decision(decisions[row], [cell for cell in _CELLS if codes[row] in cell])
            cell, probability = accumulator.get_best_item()
            trajectory.append((probability, cell == target_cell))
        return trajectory

    row_orders = [
        np.roll(rows, -start * FLASHES_PER_REPETITION)
        for rows in rows_by_character[CALIBRATION_CHARACTERS:]
        for start in range(REPETITION_COUNT)
    ]
    trajectories = [compute_trajectory(rows) for rows in row_orders]
    is_correct = np.array(trajectories[::REPETITION_COUNT], int)[..., 1]
    correct_counts = [is_correct[:, count * FLASHES_PER_REPETITION - 1].sum() for count in (1, 3, 5, 15)]
    summed_trajectories = [compute_trajectory(rows, error_correlation=0) for rows in row_orders]
    return [
        ResultRow(
            "`p300_speller`, `SelectionAccumulator`: correct characters after 1, 3, 5 and 15 repetitions",
            f"{', '.join(map(str, correct_counts))} of {len(is_correct)}",
            method=f"After {CALIBRATION_CHARACTERS} calibration characters. Each flash is predicted, then learned",
        ),
        _summarize_stops(
            "`p300_speller`, `SelectionAccumulator`",
            trajectories,
            f"The same characters, each started at every one of its {REPETITION_COUNT} repetitions. The default "
            "`error_correlation` was fitted to this recording",
        )._replace(peer=f"{_summarize_stops('', summed_trajectories, '').ours} (`error_correlation=0`)"),
    ]


def _list_decisions(task_result: TaskResult) -> list[Decision]:
    results = task_result.results
    assert results is not None
    class_names = [name.removeprefix("evidence_") for name in results if name.startswith("evidence_")]
    decisions = []
    for row in range(len(task_result.labels)):
        probabilities, evidence = (
            {name: float(results[f"{prefix}_{name}"][row]) for name in class_names} for prefix in ("p", "evidence")
        )
        texts = [results[name][row] for name in ("event", "label", "flag")]
        decisions.append(Decision(probabilities, evidence, *texts, bool(results["warming_up"][row]), "", onset_s=0))
    return decisions


def _iter_class_runs(task_result: TaskResult) -> Iterator[_Trajectory]:
    """Start a run at each valid trial, so that the classes of the runs have their usual frequencies."""
    decisions = [each for each in _list_decisions(task_result) if not (each.flag or each.warming_up)]
    for label in {decision.label for decision in decisions}:
        class_decisions = [decision for decision in decisions if decision.label == label]
        for start in range(len(class_decisions)):
            run = accumulate(class_decisions[start : start + REPETITION_COUNT], combine_decisions)
            yield [(combined.confidence, combined.predicted == label) for combined in run]


def _summarize_stops(title: str, trajectories: list[_Trajectory], method: str) -> ResultRow:
    summaries = []
    is_met = True
    for confidence in CONFIDENCES:
        stops = [
            next((is_correct for probability, is_correct in trajectory if probability >= confidence), None)
            for trajectory in trajectories
        ]
        outcomes = [is_correct for is_correct in stops if is_correct is not None]
        if outcomes:
            is_met &= bool(np.mean(outcomes) >= confidence)
            summaries.append(f"{np.mean(outcomes):.1%} ({len(outcomes) / len(stops):.0%} stop)")
        else:
            summaries.append("none stops")
    return ResultRow(
        f"{title}: right when stopping at {', '.join(map(str, CONFIDENCES))}",
        ", ".join(summaries),
        target="the confidence",
        met=is_met,
        method=method,
    )
