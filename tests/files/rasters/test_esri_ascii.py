from contextlib import suppress

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.errors import InputError
from somstream.fields.grid import Grid
from somstream.files.rasters.io import read_raster
from tests.support.requirements import require_real_data

GRID_TEXT = "ncols 2\nnrows 2\nxllcorner 10\nyllcorner 20\ncellsize 5\nNODATA_value -1\n1.5 -1\n3 4\n"


def read_grid_text(directory, text):
    path = directory / "grid.asc"
    path.write_text(text)
    return read_raster(path)


@pytest.mark.parametrize("name", ["hugo_site", "srtm_gdal", "west_bijou_gully"])
def test_real_grid_matches_gdal(name):
    path = require_real_data(f"formats/esri_ascii/{name}.asc")
    grid, values = read_raster(path)
    with rasterio.open(path) as dataset:
        assert grid.bounds == pytest.approx(tuple(dataset.bounds))
        np.testing.assert_allclose(values, dataset.read(1, masked=True, out_dtype=float).filled(np.nan), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + GRID_TEXT.replace("\n", "\r\n"),
        GRID_TEXT.upper().replace(" ", "\t") + "\n\n",
        GRID_TEXT.replace("1.5", "1,5"),
        GRID_TEXT.replace("xllcorner 10", "xllcenter 12.5").replace("-1\n3", "nan 3\n"),
    ],
    ids=["BOM and CRLF", "uppercase and tabs", "decimal comma", "cell center and nan"],
)
def test_format_variant_is_parsed(tmp_path, text):
    grid, values = read_grid_text(tmp_path, text)
    assert grid == Grid((2, 2), 10, 30, (5, 5))
    np.testing.assert_array_equal(values, [[1.5, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (GRID_TEXT.replace("3 4", "3 4o"), 'line 8: "4o" is not a number'),
        (GRID_TEXT[:-3], "3 values, but its header declares 2 rows of 2"),
        (GRID_TEXT.replace("cellsize", "celsize"), 'Nearest: "cellsize"'),
        (GRID_TEXT.replace("nrows 2\n", ""), "no valid nrows"),
        (GRID_TEXT.replace("nrows 2", "nrows 2e9"), "Crop it to"),
    ],
    ids=["malformed cell", "truncated", "unknown key", "missing key", "too large"],
)
def test_invalid_grid_error_names_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_grid_text(tmp_path, text)


@settings(max_examples=200)
@given(st.integers(0, len(GRID_TEXT)), st.integers(0, 6), st.text("0159 .,-e\nnaifx\0é", max_size=6))
def test_mutated_grid_is_parsed_or_raises_input_error(tmp_path, offset, deleted_count, inserted_text):
    with suppress(InputError):
        grid, values = read_grid_text(
            tmp_path, GRID_TEXT[:offset] + inserted_text + GRID_TEXT[offset + deleted_count :]
        )
        assert values.shape == grid.shape
        assert np.isfinite(grid.bounds).all()
