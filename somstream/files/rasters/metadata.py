"""The descriptive data that is written with a raster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class RasterMetadata(NamedTuple):
    """Labels and overlays for a raster. A PNG shows all of them; a GeoTIFF stores the text.

    Attributes
    ----------
    title, unit : str
        The name and unit of the values.
    log : bool
        Whether a PNG may use a logarithmic color scale.
    classes : sequence of str, optional
        Class names. If given, the raster's values are indices into them.
    note : str
        A caption.
    stations_xy : ndarray of shape (n_stations, 2), optional
        Station positions in the grid's coordinate system.
    water : ndarray of shape (n_rows, n_columns), optional
        True for water. It distinguishes unknown cells from land.
    colors : sequence of str, optional
        One color for each class.
    """

    title: str = ""
    unit: str = ""
    log: bool = False
    classes: Sequence[str] | None = None
    note: str = ""
    stations_xy: np.ndarray | None = None
    water: np.ndarray | None = None
    colors: Sequence[str] | None = None

    def build_tiff_tags(self) -> dict[str, str]:
        """Return the caption and the class names as GeoTIFF metadata."""
        class_tags = {f"CLASS_{index}": name for index, name in enumerate(self.classes or ())}
        return {"TIFFTAG_IMAGEDESCRIPTION": self.note, **class_tags}
