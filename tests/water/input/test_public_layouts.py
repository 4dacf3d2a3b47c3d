"""Layouts of public exports, rebuilt with invented values. A model wrote the files and their expected readings."""

import re
from pathlib import Path

import pytest

from somstream.core.errors import ConfigError, InputError
from tests.support.layout_cases import STOP_PREFIX, find_differences, load_layout_cases

CASES = [case for path in sorted(Path(__file__).parent.glob("layouts/*.txt")) for case in load_layout_cases(path)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.file_name)
def test_layout_is_read_correctly_or_stops(case):
    if case.expected_text.startswith(STOP_PREFIX):
        with pytest.raises((ConfigError, InputError), match=re.escape(case.expected_text[len(STOP_PREFIX) :].strip())):
            find_differences(case)
    else:
        assert not find_differences(case)
