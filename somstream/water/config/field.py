"""The `field` section of a water stream."""

from typing import Annotated, Literal

from pydantic import Field

from somstream.core.config_base import ConfigFile, ConfigSection

BoundedPositiveFloat = Annotated[float, Field(gt=0, le=1e7)]
MethodName = Literal[
    "auto", "exponential", "matern32", "matern52", "gaussian", "multiquadric", "inverse_multiquadric", "linear",
    "thin_plate", "idw",
]  # fmt: skip


class FieldConfig(ConfigSection):
    """Spatial interpolation. An omitted length or duration is derived from the stations."""

    enabled: bool = True
    """Whether fields are computed."""
    mask: ConfigFile | None = None
    """The water: polygons with islands as holes (GeoJSON, Shapefile or GeoPackage), or a raster that is 0 or NODATA on
    land. Without it, the grid surrounds the stations and no area is stated."""
    mask_crs: str | None = None
    """The coordinate system of a mask that declares none, such as `"EPSG:32617"`. The default is degrees."""
    cell_m: BoundedPositiveFloat | None = None
    """The cell size. The default gives about 100,000 cells, or keeps those of a raster mask in meters. A grid may have
    4,000,000 cells."""
    stations: ConfigFile | None = None
    """A table of `station`, `lat` and `lon`, or of the names in `columns`. It overrides positions in readings."""
    method: MethodName = "auto"
    """The interpolation kernel. `"auto"` selects one by leave-one-out error."""
    stale_h: BoundedPositiveFloat | None = None
    """The maximum age of a reading that is interpolated. The default follows each sensor's usual interval."""
    reach_m: BoundedPositiveFloat | None = None
    """A cell farther than this from every current station is unknown. The default is 1.5 times the stations'
    spacing."""
    census_h: Annotated[float, Field(ge=0.01, le=1e5)] = 6
    """The minimum interval between two rows of the `areas` table."""
