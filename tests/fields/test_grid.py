from dataclasses import replace

import pytest

from somstream.fields.grid import Grid

GRID = Grid((3, 4), 340_000.0, 3_070_000.0, (30.0, 30.0), "EPSG:32617")


def test_difference_ignores_small_offset_and_missing_crs():
    assert GRID.describe_difference(replace(GRID, west=340_000.1, crs=None)) is None


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"shape": (4, 3)}, "4 × 3"),
        ({"west": 0.0}, "corner"),
        ({"cell": (10.0, 10.0)}, "10 × 10"),
        ({"crs": "EPSG:32618"}, "18N"),
    ],
)
def test_difference_names_mismatched_property(changes, expected_text):
    assert expected_text in replace(GRID, **changes).describe_difference(GRID)
