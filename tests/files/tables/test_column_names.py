import pytest

from somstream.files.tables.column_names import find_timezone_text, parse_column_name
from somstream.files.tables.reader import read_table
from somstream.files.tables.unit_parsing import normalize_unit
from tests.support.input_files import write_input_file


@pytest.mark.parametrize(
    ("name", "quantity", "unit"),
    [
        ("oxygen_umol_L", "oxygen", "umol/L"),
        ("DEP ft-10D000004", "depth", "ft"),
        ("Temp, °F (LGR S/N: 1000001)", "temperature", "degF"),
        ("NO3-N mg/L", "no3 n", "mg/L as N"),
        ("Nitrates (mg(NO3)/L)", "nitrate", "mg/L as NO3"),
        ("DO_mgL_bottom_Avg", "do bottom", "mg/L"),
        ("Temp at 1 m", "temperature at 1 m", ""),
        ("DO sensor C", "do sensor c", ""),
        ("Chl (lab)", "chl lab", ""),
        ("Depth (fathoms)", "depth fathoms", None),
        ("CTDSAL", "ctd sal", ""),
    ],
)
def test_name_is_split_into_quantity_and_unit(name, quantity, unit):
    parts = parse_column_name(name)
    assert (parts.quantity, normalize_unit(parts.unit)) == (quantity, unit)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("ug/L", ["micrograms/L", "mg m^-3", "milligram m-3", "µg.l-1"]),
        ("ug/L as N", ["mg N/m3", "µg(N)/L"]),
        ("mg/L as NO3", ["mg NO3-/L", "mg{NO3}/L"]),
        ("umol/L", ["µmol N/L", "micromoles per liter", "mmol m-3", "µM"]),
        ("umol/kg", ["micromole/kg", "µmol kg-1"]),
        (None, ["mg/L as CaCO3", "lb/gal"]),
    ],
)
def test_unit_spellings_are_normalized(expected, spellings):
    assert set(map(normalize_unit, spellings)) == {expected}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Date Time, GMT -07:00", "GMT-07:00"), ("time_utc", "UTC"), ("Time (PST/PDT)", "PDT/PST"), ("Test date", None)],
)
def test_timezone_is_found_in_a_name(name, expected):
    assert find_timezone_text(name) == expected


@pytest.mark.parametrize(
    ("text", "first_name"),
    [
        ("412,443,490,555,670\n0.01,0.02,0.03,0.02,0.01\n0.02,0.01,0.03,0.02,0.01\n", "412"),
        ("0,1,2\n5.1,3.5,1.4\n4.9,3.0,1.4\n", "0"),
        ("1,2,3\n4,5,6\n7,8,9\n", "column 1"),
        ("1.5,2.5,3.5\n4.5,5.5,6.5\n", "column 1"),
    ],
)
def test_numeric_first_row_is_a_header_only_with_evidence(text, first_name):
    assert read_table(write_input_file(text)).column_names[0] == first_name


def test_section_with_new_names_is_not_read_under_the_old_header():
    table = read_table(write_input_file("time,a,b\n2026-07-01,1,2\nDate,c,d\n2026-07-02,3,4\n"))
    assert table.get_cells("a") == ["1", ""]
    assert table.get_cells("c") == ["", "3"]
