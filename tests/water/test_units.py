import pytest

from tests.support.water_input import create_input_config


@pytest.mark.parametrize(
    ("variable", "unit", "value", "expected"),
    [
        *(("no3", unit, 1.4007, 100) for unit in ("mg/L as N", "mg N/L", "mg-N/l", "mg/l NO3-N", "mgN l-1")),
        ("no3", "mg/L as NO3", 6.2005, 100),
        ("po4", "µg P/L", 30.974, 1),
        ("tn", "mg/L", 1.4007, 100),
        ("tp", "mg/l", 3.0974, 100),
        ("nh4", "µM", 2, 2),
        ("chl", "mg m⁻³", 2, 2),
        ("do", "umol/L", 250, 8),
        ("temp", "°F", 212, 100),
        ("temp", "℃", 20, 20),
        ("sal", "PSU", 30, 30),
        ("sonde_depth", "feet", 10, 3.048),
    ],
)
def test_conversion_to_canonical_unit(variable, unit, value, expected):
    factor, offset = create_input_config(variables={variable: unit}).get_canonical_conversion(variable)
    assert value * factor + offset == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("variable", "unit"), [("chl", "RFU"), ("no3", "mg/L"), ("po4", "mg/L")])
def test_ambiguous_or_uncalibrated_unit_has_no_conversion(variable, unit):
    assert create_input_config(variables={variable: unit}).get_canonical_conversion(variable) is None
