"""Exceptions that are shown to users without a traceback. A message names the location, the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_SUGGESTIONS = 3
_MAX_LISTED_CHOICES = 12


class SomstreamError(Exception):
    """A failure of the environment, such as an unreachable broker, a full disk or a missing library."""

    exit_status = 1


class InputError(SomstreamError, ValueError):
    """An invalid file, payload, array or command."""


class ConfigError(SomstreamError, ValueError):
    """Invalid usage, or a config that is invalid or does not match its input."""

    exit_status = 2


def format_suggestions(name: str, choices: Iterable[str]) -> str:
    """Return a sentence to append to an error: the `choices` similar to `name`, or else the first few choices."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    key = name.casefold()
    containing_keys = [candidate for candidate in choices_by_key if key and key in candidate]
    similar_keys = list(dict.fromkeys(containing_keys + get_close_matches(key, choices_by_key)))
    listed_keys = similar_keys[:_MAX_SUGGESTIONS] or list(choices_by_key)[:_MAX_LISTED_CHOICES]
    if not listed_keys:
        return ""
    listing = ", ".join(f'"{choices_by_key[listed_key]}"' for listed_key in listed_keys)
    return f" {'Nearest' if similar_keys else 'Choose from'}: {listing}."
