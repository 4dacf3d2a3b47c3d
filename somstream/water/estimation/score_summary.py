"""The weekly scores of many models, pooled for `status` and `replay`."""

from typing import Any

import numpy as np

from somstream.water.estimation.scores import HIT_COUNT, MODEL_ERROR, PERSISTENCE_ERROR, SAMPLE_COUNT


def summarize_estimate_scores(models: np.ndarray) -> dict[str, Any]:
    """Pool the gap models of one variable. `models` has shape (series, gap ranges)."""
    totals = _sum_scores(models)
    error_ratio = _compute_ratio(totals[MODEL_ERROR], totals[PERSISTENCE_ERROR])
    return {
        "predictions": int(totals[SAMPLE_COUNT]),
        "rmse_ratio": _round_score(np.sqrt(error_ratio)),
        "coverage": _round_score(_compute_ratio(totals[HIT_COUNT], totals[SAMPLE_COUNT])),
        "withheld_series": int(models["is_withheld"].any(axis=1).sum()),
    }


def summarize_forecast_scores(forecasters: np.ndarray) -> dict[str, Any]:
    """Pool the hypoxia forecasters, of shape (series, oxygen variables). The skill is None without an event."""
    totals = _sum_scores(forecasters)
    skill = 1 - _compute_ratio(totals[MODEL_ERROR], totals[PERSISTENCE_ERROR]) if totals[HIT_COUNT] else np.nan
    return {
        "predictions": int(totals[SAMPLE_COUNT]),
        "events": int(totals[HIT_COUNT]),
        "brier_skill": _round_score(skill),
        "withheld_series": int(forecasters["is_withheld"].any(axis=1).sum()),
    }


def _sum_scores(models: np.ndarray) -> np.ndarray:
    return np.asarray(models["weekly_scores"].sum(axis=(0, 1, 2), dtype=np.float64))


def _compute_ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan


def _round_score(score: float) -> float | None:
    return None if np.isnan(score) else round(float(score), 3)
