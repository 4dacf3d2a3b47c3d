"""Convert and interpolate colors."""

from collections.abc import Sequence

import numpy as np


def to_rgb(hex_colors: Sequence[str]) -> np.ndarray:
    """Return an array of shape (colors, 3) with values from 0 to 255."""
    return np.array([list(bytes.fromhex(color[1:])) for color in hex_colors], float).reshape(-1, 3)


def to_hex(rgb_color: np.ndarray) -> str:
    return "#" + rgb_color.round().astype(np.uint8).tobytes().hex()


def interpolate_colors(stops: Sequence[str], fractions: np.ndarray) -> np.ndarray:
    """Return the RGB colors at `fractions`, from 0 to 1, along the evenly spaced `stops`."""
    stop_positions = np.linspace(0, 1, len(stops))
    return np.stack([np.interp(fractions, stop_positions, channel) for channel in to_rgb(stops).T], axis=-1)
