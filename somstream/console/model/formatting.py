"""Format numbers, times and units for display."""

import math
import re
from html import escape

from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE

_UNIT_SYMBOLS = {"ug/L": "µg/L", "umol/L": "µmol/L", "degC": "°C", "degF": "°F", "uV": "µV", "mg/m3": "mg/m³"}
_SIGNAL_DISPLAY_UNITS = {"T": (1e15, "fT"), "T/m": (1e13, "fT/cm"), "V": (1e6, "µV")}
_DURATION_UNITS_S = {
    "years": SECONDS_PER_DAY * 365.25,
    "months": SECONDS_PER_DAY * 30.44,
    "days": SECONDS_PER_DAY,
    "h": SECONDS_PER_HOUR,
    "min": SECONDS_PER_MINUTE,
}


def format_unit(unit: str) -> str:
    return _UNIT_SYMBOLS.get(unit, unit)


def format_units_in_text(text: str) -> str:
    """Replace each unit in `text` by its symbol, and prevent line breaks inside a unit."""
    return re.sub(r"[\w/]+", lambda match: format_unit(match[0]).replace("/", "/\N{WORD JOINER}"), text)


def format_number(value: float, unit: str = "") -> str:
    """Return `value` with three significant digits, or as an integer from 100 upward."""
    if not math.isfinite(value):
        return "–"
    digits = f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
    return f"{digits.replace('-', '−')} {format_unit(unit)}".rstrip()


def format_range(low: float, high: float) -> str:
    """Return "low to high", with five significant digits if three do not distinguish the limits."""
    if format_number(low) == format_number(high):
        return f"{low:.5g} to {high:.5g}".replace("-", "−")
    return f"{format_number(low)} to {format_number(high)}"


def format_tick(value: float, axis_maximum: float) -> str:
    """Return a tick label. The SI prefix depends only on `axis_maximum`, so that all ticks of an axis share it."""
    if value == 0 or axis_maximum < 1e4:
        text = f"{value:.6g}"
    elif axis_maximum < 2e6:
        text = f"{value / 1e3:.6g}k"
    else:
        text = f"{value / 1e6:.6g}M"
    return text.replace("-", "−")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_age(age_s: float) -> str:
    """Return `age_s` as an integer in the largest unit, from seconds to years, that gives at least 2."""
    for unit, unit_s in _DURATION_UNITS_S.items():
        if age_s >= 2 * unit_s:
            return f"{age_s / unit_s:.0f} {unit}"
    return f"{age_s:.0f} s"


def get_signal_display_unit(unit: str) -> tuple[float, str]:
    """Return the factor from `unit` to the unit in which a signal is displayed, and that unit."""
    return _SIGNAL_DISPLAY_UNITS.get(unit, (1, unit))


def format_signal_value(value: float, unit: str) -> str:
    """Convert a sample from SI units, in which it has about twelve leading zeros, to fT, fT/cm or µV."""
    factor, display_unit = get_signal_display_unit(unit)
    return format_number(value * factor, display_unit)


def format_tooltip(text: str) -> str:
    """Return `text` escaped inside HTML. Qt would otherwise guess whether a tooltip is HTML."""
    if not text:
        return ""
    return f"<div style='white-space: pre'>{escape(text)}</div>"


def round_down_to_preferred_number(limit: float) -> float:
    """Return the largest number of the series 1, 2, 5, 10, 20, ... that is at most `limit`."""
    power_of_ten = 10.0 ** math.floor(math.log10(limit))
    for mantissa in (5, 2):
        if mantissa * power_of_ten <= limit:
            return mantissa * power_of_ten
    return power_of_ten
