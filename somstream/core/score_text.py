"""The `scores` entry of a stream's status as sentences, for `status`, `replay` and its report."""

from collections.abc import Mapping
from typing import Any


def format_score_lines(scores: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return one line for each learned output. `scores` maps result columns to their scores of the last 13 weeks."""
    lines = []
    for column, score in scores.items():
        if "rmse_ratio" in score:
            ratio = score["rmse_ratio"]
            skill = "constant values" if ratio is None else f"RMSE {ratio:.2f} × that of persistence"
            coverage = f"{score['coverage']:.0%} within the 90% interval"
            text = f"{skill}, {coverage}, in {score['predictions']:,} simulated gaps"
        elif score["brier_skill"] is None:
            text = f"no hypoxia to score in {score['predictions']:,} forecasts"
        else:
            text = f"Brier skill {score['brier_skill']:.2f} over persistence, in {score['predictions']:,} forecasts"
        if score["withheld_series"]:
            text += f"; withheld at {score['withheld_series']} series, where persistence did better"
        lines.append(f"{column}: {text}")
    return lines
