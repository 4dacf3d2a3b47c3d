"""Unix seconds in the text columns of tables."""

import math

import numpy as np


def format_iso_time(time_s: float) -> str:
    """Return Unix seconds as ISO 8601 text, and an infinite time as ""."""
    return f"{np.datetime64(round(time_s), 's')}Z" if math.isfinite(time_s) else ""
