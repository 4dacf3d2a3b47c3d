from contextlib import suppress
from math import nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.errors import InputError
from somstream.files.tables.cell_parsing import NotANumberError, clean_name, parse_degrees, parse_number, parse_numbers


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"),
    [
        ("<  .005", None, (0.005, True)),
        ("> 7", None, (7, False)),
        ("ND", None, (nan, True)),
        ("−1,5", None, (-1.5, False)),
        ("1,234.5", None, (1234.5, False)),
        ("1.234,5", None, (1234.5, False)),
        ("1\xa0234,5", ",", (1234.5, False)),
        ("1,234", ",", (1.234, False)),
        ("1,234", ".", (1234, False)),
        ("1.234", ",", (1234, False)),
        *((zero, None, (0.0, False)) for zero in ("-0", "-0.0", "-.0")),
        *((word, None, (nan, False)) for word in ("", "NAN", "-INF", "1e999", "#DIV/0!", "n/a", "--", "Eqp")),
    ],
)
def test_number_notations(cell, decimal, expected):
    numbers = parse_numbers([cell], decimal)
    np.testing.assert_equal((numbers.values[0], numbers.is_below_limit[0]), expected)
    assert numbers.errors == {}


@pytest.mark.parametrize("cell", ["1,234", "1_000", "about 3", "1.2.3", "<", "3 4"])
def test_number_error_quotes_the_cell(cell):
    assert cell in str(parse_numbers(["1", cell]).errors[1])


def test_only_unrecognized_text_is_a_not_a_number_error():
    errors = parse_numbers(["high", "1,234", "9" * 400]).errors
    assert [type(errors[row]) for row in range(3)] == [NotANumberError, InputError, InputError]


@settings(max_examples=300)
@given(st.text("0123456789.,<>-+eE_ naif'", max_size=9), st.sampled_from([None, ".", ","]))
def test_column_parser_agrees_with_cell_parser(cell, decimal):
    expected = None
    with suppress(InputError):
        expected = parse_number(cell, decimal)
    numbers = parse_numbers([cell], decimal)
    np.testing.assert_equal(None if numbers.errors else (numbers.values[0], numbers.is_below_limit[0]), expected)


def test_clean_name_normalizes_integer_spellings():
    assert {clean_name(text) for text in ("6", "6.0", " 6,00 ", "6.0E+00", "６")} == {"6"}


def test_clean_name_preserves_other_numeric_names():
    assert [clean_name(text) for text in ("02177000", "6.10", "1E5")] == ["02177000", "6.10", "1E5"]


@pytest.mark.parametrize(
    ("cell", "axis", "expected"),
    [
        ("41,5 s", "lat", -41.5),
        ("-72.5 W", "lon", -72.5),
        ("41°30′36″N", "lat", 41.51),
        ("-0 30", "lon", -0.5),
        ("72.5 W", "lat", nan),
        ("10.1 O", "lon", nan),
        ("41 75 N", "lat", nan),
        ("41.5 30 N", "lat", nan),
    ],
)
def test_coordinate_notations(cell, axis, expected):
    assert parse_degrees(cell, axis) == pytest.approx(expected, nan_ok=True)
