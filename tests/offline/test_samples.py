import numpy as np
import pytest

from somstream.core.errors import InputError
from somstream.offline.samples import extract_samples, read_wide_table

CSV_WITH_UNINFORMATIVE_COLUMNS = "n,a,b,same,rare\n" + "".join(
    f"{row},{row % 3},{row % 5},7,{row if row < 3 else ''}\n" for row in range(30)
)
LONG_CSV = """\
station,date,var,val,unit
A,2021-01-01,chl,1,ug/L
B,2021-01-01,chl,2,ug/L
A,2021-01-01,do,7,mg/L
A,2021-01-01,chl,3,ug/L
B,2021-01-01,do,8,mg/L
"""


@pytest.fixture
def parse_samples(tmp_path):
    def parse_csv_text(text, *feature_columns, **options):
        path = tmp_path / "table.csv"
        path.write_text(text, "utf-8")
        return extract_samples(read_wide_table(path, feature_columns), feature_columns, **options)

    return parse_csv_text


def test_x_and_y_are_coordinates_only_with_another_measurement(parse_samples):
    assert parse_samples("x,y,z\n1,2,3\n4,5,7\n").features == ["x", "y", "z"]
    assert parse_samples("x,y,chl\n1,2,3\n4,5,7\n").features == ["chl"]


def test_constant_sparse_and_index_columns_are_excluded(parse_samples):
    samples = parse_samples(CSV_WITH_UNINFORMATIVE_COLUMNS)
    assert samples.features == ["a", "b"]
    assert "n (row index), same (constant), rare (mostly empty)" in samples.notes[0]


def test_requested_columns_override_exclusion(parse_samples):
    assert parse_samples(CSV_WITH_UNINFORMATIVE_COLUMNS, "rare", "same").features == ["rare", "same"]


def test_ignored_column_is_excluded(parse_samples):
    assert parse_samples(CSV_WITH_UNINFORMATIVE_COLUMNS, ignored_columns=["a"]).features == ["b"]


def test_first_text_column_provides_station_names(parse_samples):
    assert parse_samples("lake,chl\nErie,9\nHuron,1\n").stations.tolist() == ["Erie", "Huron"]


def test_record_numbers_are_not_station_names(parse_samples):
    assert parse_samples("id,chl\n" + "".join(f"{row},{row % 7}\n" for row in range(200))).stations is None


def test_fill_values_become_nan(parse_samples):
    samples = parse_samples("a,b\n1,-9999\n2,5\n-999,NA\n3,6\n")
    np.testing.assert_equal(samples.values, [[1, np.nan], [2, 5], [3, 6]])


def test_long_table_is_pivoted_to_one_row_per_sample(parse_samples):
    samples = parse_samples(LONG_CSV)
    assert samples.feature_titles == ["chl (ug/L)", "do (mg/L)"]
    assert samples.stations.tolist() == ["A", "B", "A"]
    np.testing.assert_equal(samples.values, [[1, 7], [2, 8], [3, np.nan]])


def test_station_medians_skip_missing_values(parse_samples):
    np.testing.assert_equal(parse_samples(LONG_CSV).compute_station_medians().values, [[2, 7], [2, 8]])


def test_variable_in_two_units_becomes_two_features(parse_samples):
    samples = parse_samples("site,var,value,unit\nA,do,7,mg/L\nA,do,90,%\nB,do,8,mg/L\nB,do,99,%\n")
    assert samples.features == ["do (%)", "do (mg/L)"]


def test_rare_invalid_cell_rejects_only_its_row(parse_samples):
    valid_rows = "".join(f"{row % 7},{row % 5}\n" for row in range(200))
    samples = parse_samples(f"a,b\n{valid_rows}5>,1\n")
    assert len(samples.values) == 200
    assert 'line 202, column "a": "5>" is not a number' in samples.notes[-1]


def test_frequent_invalid_cells_raise_error(parse_samples):
    with pytest.raises(InputError, match='line 4, column "a"'):
        parse_samples("a,b\n1,2\n3,4\n5>,1\n")


def test_error_for_table_without_features_lists_excluded_columns(parse_samples):
    with pytest.raises(InputError, match=r"id \(an id\), a \(constant\)"):
        parse_samples("id,a\n1,5\n2,5\n")


def test_negative_sample_weight_error_gives_location(parse_samples):
    with pytest.raises(InputError, match='line 3, column "w"'):
        parse_samples("a,w\n1,1\n2,-1\n", weight_column="w")


@pytest.mark.parametrize("dash", ["-", "–", "—", "(-)", "[–]"])
def test_unit_row_of_dashes_is_ignored(parse_samples, dash):
    samples = parse_samples(f"site,a,b\n{dash},{dash},{dash}\nx,1,2\ny,2,3\nz,4,4\n")
    assert samples.values.tolist() == [[1, 2], [2, 3], [4, 4]]
    assert samples.feature_titles == ["a", "b"]
    assert samples.notes == []
