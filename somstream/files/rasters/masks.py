"""Read a water mask from polygons (GeoJSON, Shapefile, GeoPackage), or from a raster that is 0 or NODATA on land."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import CRS, Proj
from pyproj.exceptions import CRSError
from shapely.errors import ShapelyError
from shapely.geometry import shape

from somstream.core.errors import ConfigError, InputError
from somstream.core.extras import import_extra
from somstream.fields.grid import Bounds, Grid
from somstream.fields.projection import LON_LAT_CRS, get_local_crs, project_points
from somstream.fields.water_mask import WaterMask
from somstream.files.rasters.geotiff import import_rasterio
from somstream.files.rasters.io import RASTER_SUFFIXES, read_raster

MAX_GEOJSON_BYTES = 256 * 2**20
# The first bytes of each format.
_VECTOR_SIGNATURES = {".shp": b"\x00\x00\x27\x0a", ".gpkg": b"SQLite format 3"}
# A projection is used as it is if its scale factor is within this tolerance of 1.
_SCALE_TOLERANCE = 0.02
_MAX_LONGITUDE_SPAN_DEGREES = 60
_MALFORMED_GEOMETRY_ERRORS = (
    ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError, ShapelyError,
)  # fmt: skip


def read_mask(path: Path, cell_m: float | None, crs: str | None, max_cells: int) -> WaterMask:
    """Return the mask on a grid in true meters. `crs` overrides the file's coordinate system.

    The grid's `crs` is None if neither the file nor `crs` specifies one and the coordinates are not degrees. A raster
    with square cells in meters keeps its grid, unless `cell_m` is given.
    """
    grid = None
    water = None
    if path.suffix.lower() in RASTER_SUFFIXES:
        grid, values = read_raster(path)
        water = np.nan_to_num(values) != 0
        outline = _convert_to_polygons(grid, water)
        file_crs = grid.crs
    elif path.suffix.lower() in (".geojson", ".json"):
        outline, file_crs = _read_geojson(path)
    elif path.suffix.lower() in _VECTOR_SIGNATURES:
        outline, file_crs = _read_vector_layer(path)
    else:
        raise InputError(
            f'{path}: unsupported mask suffix "{path.suffix}". '
            "Use GeoJSON (.geojson), a Shapefile (.shp), a GeoPackage (.gpkg) or a raster (.tif, .asc, .nc)."
        )
    if outline.area < 1e-12:
        raise InputError(f"{path} contains no water. A mask requires polygons, or cells that are neither 0 nor NODATA.")

    source_crs = crs or file_crs or (LON_LAT_CRS if _is_plausibly_degrees(outline.bounds, grid) else None)
    target_crs = None
    if source_crs:
        target_crs = select_metric_crs(source_crs, outline.bounds, str(path))
        if target_crs != source_crs:
            outline = _project_outline(outline, source_crs, target_crs)

    try:
        if grid is None or water is None or cell_m or target_crs != source_crs or not np.isclose(*grid.cell):
            grid = Grid.create_from_bounds(outline.bounds, cell_m, target_crs, max_cells)
            shapely.prepare(outline)
            water = shapely.intersects_xy(outline, *np.meshgrid(*grid.compute_axes(), sparse=True))
        grid.check_size(max_cells)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if not water.any():
        raise ConfigError(f"{path}: no cell of {grid.cell[0]:g} m has its center in the water. Use smaller cells.")
    coast = _extract_coastline(outline, tolerance_m=grid.cell[0] / 3)
    return WaterMask(replace(grid, crs=target_crs), water, coast)


def select_metric_crs(crs_name: str, bounds: Bounds, location: str) -> str:
    """Return `crs_name` if it measures true meters within `bounds`, and otherwise the local UTM zone.

    `location` is the file or option that error messages name.
    """
    try:
        crs = CRS(crs_name)
    except CRSError:
        raise ConfigError(
            f'{location}: "{crs_name[:80]}" is not a coordinate system. Use a code such as "EPSG:32617".'
        ) from None
    if not (crs.is_projected or crs.is_geographic):
        raise ConfigError(
            f'{location}: {crs.name} is neither projected nor geographic. Use a code such as "EPSG:32617".'
        )
    west, south, east, north = bounds
    center_and_corners = np.array([[(west + east) / 2, (south + north) / 2], [west, south], [east, north]])
    lon_lat = project_points(center_and_corners, crs_name, LON_LAT_CRS)
    if not (np.abs(lon_lat) <= (360, 90)).all():
        raise ConfigError(
            f"{location}: the coordinates are out of range for {crs.name}. Check that x (longitude) comes first."
        )
    center_lon, center_lat = lon_lat[0]
    if crs.is_projected and crs.axis_info[0].unit_conversion_factor == 1:
        factors = Proj(crs).get_factors(center_lon, center_lat)
        if all(abs(scale - 1) < _SCALE_TOLERANCE for scale in (factors.meridional_scale, factors.parallel_scale)):
            return crs_name
    local_crs = get_local_crs(center_lon, center_lat)
    is_too_wide = np.ptp(lon_lat[:, 0]) > _MAX_LONGITUDE_SPAN_DEGREES
    if is_too_wide or not np.isfinite(project_points(lon_lat, LON_LAT_CRS, local_crs)).all():
        raise ConfigError(f"{location} covers too large an area for one projection. Crop it to the monitored water.")
    return local_crs


def _is_plausibly_degrees(bounds: Bounds, grid: Grid | None) -> bool:
    return max(map(abs, bounds)) <= 360 and (grid is None or grid.cell[0] < 0.5)


def _convert_to_polygons(grid: Grid, water: np.ndarray) -> shapely.MultiPolygon:
    import_rasterio("A raster mask")
    from rasterio import Affine, features

    transform = Affine(grid.cell[0], 0, grid.west, 0, -grid.cell[1], grid.north)
    regions = features.shapes(water.astype(np.uint8), water, transform=transform)
    return shapely.MultiPolygon([shape(polygon) for polygon, _ in regions])


def _project_outline(outline: Any, source_crs: str, target_crs: str) -> Any:
    # Subdivide long edges, which become curves in the target projection.
    max_edge_length = max(np.ptp(shapely.get_coordinates(outline), axis=0)) / 100
    return shapely.transform(
        outline.segmentize(max_edge_length), lambda points_xy: project_points(points_xy, source_crs, target_crs)
    )


def _extract_coastline(outline: Any, tolerance_m: float) -> np.ndarray:
    """Return the vertices of the simplified rings, with a row of NaN after each ring."""
    vertex_arrays = []
    for ring in shapely.get_rings(shapely.get_parts(outline.simplify(tolerance_m))):
        vertex_arrays += [ring.coords, [[np.nan, np.nan]]]
    return np.vstack(vertex_arrays)


def _unwrap_antimeridian(points: np.ndarray) -> np.ndarray:
    """Continue longitudes past 180° for a geometry that GeoJSON splits at the antimeridian."""
    lon, lat = points.T
    is_degrees = len(points) and (np.abs(points) <= (180, 90)).all()
    if is_degrees and np.ptp(lon % 360) < _MAX_LONGITUDE_SPAN_DEGREES < np.ptp(lon):
        return np.column_stack([lon % 360, lat])
    return points


def _read_geojson(path: Path) -> tuple[Any, str | None]:
    """Return the union of the file's polygons, and the coordinate system that it declares, if any."""
    if path.stat().st_size > MAX_GEOJSON_BYTES:
        raise InputError(f"{path} exceeds {MAX_GEOJSON_BYTES >> 20} MiB. Simplify its polygons, or use a raster.")
    try:
        document = json.loads(path.read_bytes())
        geometries = [feature.get("geometry", feature) for feature in document.get("features", [document])]
        outline = _merge_polygons([shape(geometry) for geometry in geometries if geometry])
        # Files that predate RFC 7946 may declare a coordinate system.
        crs = (document.get("crs") or {}).get("properties", {}).get("name")
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: invalid JSON ({error.msg}).") from error
    except _MALFORMED_GEOMETRY_ERRORS as error:
        raise InputError(f"{path} does not contain valid GeoJSON polygons ({error}). Export it again.") from error
    return outline, str(crs) if crs else None


def _read_vector_layer(path: Path) -> tuple[Any, str | None]:
    """Return the union of the polygons of a Shapefile or GeoPackage, and its coordinate system, if any."""
    pyogrio = import_extra("pyogrio", "formats", f"{path}: this mask format")
    with path.open("rb") as file:
        # GDAL selects its driver by content, and some formats would make it open other files or URLs.
        if not file.read(16).startswith(_VECTOR_SIGNATURES[path.suffix.lower()]):
            raise InputError(f"{path} is not a valid {path.suffix} file. Export it again.")
    try:
        layers = pyogrio.list_layers(path.absolute())
        layer_names = [name for name, kind in layers if kind and not ("Point" in kind or "Line" in kind)]
        if len(layer_names) != 1:
            raise InputError(
                f"{path} has {len(layer_names)} polygon layers ({', '.join(layer_names)}); expected one. "
                "Export the layer of water to its own file."
            )
        metadata, _, geometries, _ = pyogrio.raw.read(path.absolute(), layer=layer_names[0], columns=[], force_2d=True)
        return _merge_polygons(shapely.from_wkb(geometries)), metadata["crs"]
    except InputError:
        raise
    except (RuntimeError, *_MALFORMED_GEOMETRY_ERRORS) as error:
        raise InputError(f"{path} does not contain valid polygons ({error}). Export it again.") from error


def _merge_polygons(shapes: Any) -> Any:
    """Return the union of the polygons among `shapes`. Other geometries are ignored."""
    if not (np.abs(shapely.get_coordinates(shapes)) < 1e9).all():
        raise ValueError("a coordinate is NaN or outside ±1e9")
    # Twice, because a geometry collection may contain multipolygons.
    parts = shapely.get_parts(shapely.get_parts(shapes))
    polygons = shapely.transform(parts[shapely.get_dimensions(parts) == 2], _unwrap_antimeridian)
    return shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))
