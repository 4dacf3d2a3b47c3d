import pytest

from somstream.core.errors import InputError
from somstream.files.tables.timezones import find_timezone


@pytest.mark.parametrize("name", ["-05:00", "UTC-5", "EST"])
def test_fixed_offset_notations(name):
    assert find_timezone(name).utcoffset(None).total_seconds() == -18_000


def test_unknown_timezone_error_suggests_nearest_name():
    with pytest.raises(InputError, match='Nearest: "America/New_York"'):
        find_timezone("America/NewYork")
