"""Infer `station_from_filename` from the names of several files."""

import re
from collections.abc import Collection, Sequence

_SEPARATOR = r"[ _.#-]"
_EXTENSION_PATTERN = re.compile(r"(\.[A-Za-z]\w{0,6})+$")
_PERIOD = r"(?:19|20)\d\d[\d_-]*|\d{6}[\d_-]*"  # A year, a date or a range of dates.
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"


def infer_filename_pattern(file_names: Sequence[str], known_stations: Collection[str]) -> str | None:
    """Return a pattern whose group is the part of `file_names` that varies and is not a date.

    Return None if the names differ only in dates. A name in `known_stations` takes precedence.
    """
    stems = [_EXTENSION_PATTERN.sub("", name) for name in file_names]
    stations = [_find_known_station(stem, known_stations) for stem in stems]
    if not all(stations):
        stations = _find_varying_parts(stems)
    if not all(stations) or len(set(stations)) < min(2, len(stems)):
        return None

    # The pattern has the text before and after the station as generally as it can, so that it matches further files.
    prefixes = set()
    suffixes = set()
    for name, station in zip(file_names, stations, strict=True):
        match = re.search(rf"(?<![^\W_]){re.escape(station)}(?![^\W\d_])", name)
        if match is None:
            return None
        prefixes.add(_generalize_dates(name[: match.start()]))
        suffixes.add(_generalize_dates(_EXTENSION_PATTERN.sub("", name[match.end() :])))
    pattern = rf"^{_format_choices(prefixes)}(.+?){_format_choices(suffixes)}(?:\.[A-Za-z]\w*)*$"
    matches = [re.search(pattern, name) for name in file_names]
    return pattern if [match and match[1] for match in matches] == stations else None


def _find_known_station(stem: str, known_stations: Collection[str]) -> str:
    matches = (name for name in known_stations if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W\d_])", stem))
    return max(matches, key=len, default="")


def _find_varying_parts(stems: list[str]) -> list[str]:
    """Remove the leading and trailing tokens that are dates, or that all `stems` share."""
    token_lists = [re.split(f"({_SEPARATOR}+)", stem) for stem in stems]
    for end in (0, -1):
        while all(token_lists):
            tokens = {token_list[end] for token_list in token_lists}
            is_date = all(re.fullmatch(rf"{_PERIOD}|{_MONTH}|[0-3]\d", token) for token in tokens)
            is_only_token = any(len(token_list) == 1 for token_list in token_lists)
            is_station_number = is_only_token and all(len(token) == 2 for token in tokens)
            if len(tokens) > 1 and (not is_date or is_station_number):
                break
            for token_list in token_lists:
                token_list.pop(end)
    # A year may be attached to the station, as in `pier2024`.
    parts = ["".join(token_list) for token_list in token_lists]
    if all(re.search(r"[A-Za-z](19|20)\d\d$", part) for part in parts):
        return [part[:-4] for part in parts]
    return parts


def _generalize_dates(text: str) -> str:
    escaped_text = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
    return re.sub(r"\d+", lambda match: rf"\d{{{len(match[0])}}}", escaped_text)


def _format_choices(patterns: set[str]) -> str:
    return min(patterns) if len(patterns) == 1 else f"(?:{'|'.join(sorted(patterns))})"
