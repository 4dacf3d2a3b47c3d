import pytest

from somstream.files.rasters.layer import split_date


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bay_chl_2021-04-09", ("2021-04-09", "bay_chl")),
        ("S2A_20210409T160859_chl", ("2021-04-09T16:08", "S2A_chl")),
        ("AQUA_MODIS.20210401_20210430.L3m", ("2021-04-01", "AQUA_MODIS.L3m")),
        ("S20092742009304.L3m", ("2009-10-01", "S.L3m")),
        ("chl_2021_04", ("2021-04", "chl")),
        ("2021 chl", ("2021", "chl")),
        ("Rrs_443", ("", "Rrs_443")),
        ("tile_120210409", ("", "tile_120210409")),
    ],
)
def test_date_is_split_from_name(text, expected):
    assert split_date(text) == expected
