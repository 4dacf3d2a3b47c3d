"""A raster layer: one variable at one date, which is read in windows."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from somstream.fields.grid import Grid

# Row and column slices with explicit bounds. Row 0 is the northernmost.
Window = tuple[slice, slice]

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH = r"(?P<month>0[1-9]|1[0-2])"
_DAY = r"(?P<day>0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[T ](?P<hour>[01]\d|2[0-3]):?(?P<minute>[0-5]\d)(?::?\d\d)?Z?)?"
# In order of priority. NASA's ordinal dates come alone or as a pair, of which the first is the start.
_DATE_PATTERNS = [
    re.compile(rf"(?<!\d){pattern}(?!\d)")
    for pattern in (
        rf"{_YEAR}(?P<separator>[-_.]?){_MONTH}(?P=separator){_DAY}{_TIME}",
        rf"{_YEAR}(?P<ordinal>[0-3]\d\d)(?:\d{{7}})?",
        rf"{_YEAR}[-_.]?{_MONTH}",
        _YEAR,
    )
]


class WindowReader(Protocol):
    """Reads the layers of one file. It keeps no file open, and threads may call it concurrently."""

    def read_window(self, keys: Sequence[Any], window: Window) -> Sequence[np.ndarray]:
        """Return a new float array for each of `keys`, in physical units, with NaN for declared NODATA."""


@dataclass(frozen=True)
class RasterLayer:
    """A band of a GeoTIFF, an ESRI ASCII grid, or a NetCDF variable at one time.

    Attributes
    ----------
    band : int or None
        The band number, from 1. It is None in a NetCDF file, and in a file with one band.
    name, unit : str
        As the file declares them, or empty.
    date : str
        ISO 8601 at the precision that is known, or empty.
    block_shape : (int, int)
        The rows and columns that the file compresses together.
    key : hashable
        Identifies the layer to `reader`.
    """

    path: Path
    grid: Grid
    reader: WindowReader
    key: Hashable
    block_shape: tuple[int, int]
    band: int | None = None
    name: str = ""
    unit: str = ""
    date: str = ""

    def __str__(self) -> str:
        """Return the layer in the syntax of the command line."""
        selector = self.band or self.name
        is_single_band = self.band is None and isinstance(self.key, int)
        return str(self.path) if is_single_band else f"{self.path}:{selector}"


def split_date(text: str) -> tuple[str, str]:
    """Return the first date in a file name or band description as ISO 8601, or "", and the text without its dates."""
    for pattern in _DATE_PATTERNS:
        if match := pattern.search(text):
            remainder = re.sub(r"([-_. ])[-_. ]+", r"\1", pattern.sub("", text)).strip("-_. ")
            return _format_date(match.groupdict()), remainder
    return "", text


def _format_date(parts: dict[str, Any]) -> str:
    if ordinal := parts.get("ordinal"):
        return f"{datetime(int(parts['year']), 1, 1) + timedelta(int(ordinal) - 1):%Y-%m-%d}"
    date = "-".join(parts[name] for name in ("year", "month", "day") if name in parts)
    time = f"T{parts['hour']}:{parts['minute']}" if parts.get("hour") else ""
    return date + time.removesuffix("T00:00")


def reverse_range(indices: slice, length: int) -> slice:
    """Return the range that holds `indices` in an axis of `length` that is stored in reverse, as in a south-up file."""
    return slice(length - indices.stop, length - indices.start)
