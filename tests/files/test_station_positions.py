import pytest

from somstream.core.errors import InputError
from somstream.files.station_positions import read_station_positions


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ("a,27,-82\na,28,-82", "line 3: station a is listed twice"),
        ("a,3070000,340000", "line 2: station a has .* out of range"),
    ],
)
def test_invalid_position_error_names_line_and_station(tmp_path, rows, expected_message):
    path = tmp_path / "stations.csv"
    path.write_text(f"station,lat,lon\n{rows}\n")
    with pytest.raises(InputError, match=expected_message):
        read_station_positions(path, ["station"], "lon", "lat")
