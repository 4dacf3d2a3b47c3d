"""Render a raster as a PNG with a legend, and write a sidecar file that georeferences it."""

import textwrap
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import PcolorImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from pyproj import CRS

from somstream.fields.grid import Grid
from somstream.files.atomic_write import create_atomic_path
from somstream.files.rasters.metadata import RasterMetadata

_LAND_COLOR = "#f3f1ea"
_UNKNOWN_COLOR = "#c3c8d0"
_CAPTION_COLOR = "#5a6780"
_DPI = 150
MAX_LEGEND_ROWS = 30
# Math parsing is off, so that a dollar sign in a user's label is rendered literally.
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.formatter.useoffset": False}


@mpl.rc_context(_STYLE)
def write_png(path: Path, grid: Grid, values: np.ndarray, metadata: RasterMetadata) -> None:
    """Write the image, and `<path>.aux.xml` if the grid has a coordinate system."""
    crs = CRS(grid.crs) if grid.crs else None
    image_options, height_to_width = _compute_image_geometry(grid)
    figure = _create_figure(height_to_width)
    axes = figure.add_subplot(facecolor=_LAND_COLOR)

    handles: list[Artist] = []
    if metadata.water is not None and (metadata.water & np.isnan(values)).any():
        if metadata.water.all():
            axes.set_facecolor(_UNKNOWN_COLOR)
        else:
            axes.imshow(np.where(metadata.water, 0, np.nan), cmap=ListedColormap([_UNKNOWN_COLOR]), **image_options)
        handles.append(Patch(color=_UNKNOWN_COLOR, label="no data"))
    if metadata.classes is None:
        _draw_values(figure, axes, values, metadata, image_options)
    else:
        handles = _draw_classes(axes, values, metadata, image_options) + handles
    if metadata.stations_xy is not None:
        handles.append(_draw_stations(axes, metadata.stations_xy))

    if handles and metadata.classes is None:
        figure.legend(handles=handles, loc="outside upper right", ncols=2, frameon=False)
    elif handles:
        column_count = 1 + len(handles) // MAX_LEGEND_ROWS
        axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, ncols=column_count)
    axes.set_title(metadata.title, loc="left", fontsize=12)
    _label_axes(axes, crs)
    figure.supxlabel(textwrap.fill(metadata.note, int(15 * figure.get_figwidth())), fontsize=8, color=_CAPTION_COLOR)
    _save_figure(figure, path)
    if crs:
        _write_georeference(path, figure, axes, crs)


@mpl.rc_context(_STYLE)
def write_class_panels(
    path: Path, grid: Grid, images_by_title: dict[str, np.ndarray], metadata: RasterMetadata
) -> None:
    """Write one panel for each class image, in which -1 is NODATA, with a shared legend."""
    image_options, height_to_width = _compute_image_geometry(grid)
    height_to_width = float(np.clip(height_to_width, 0.2, 3))
    column_count = int(np.clip(round(np.sqrt(1.5 * len(images_by_title) * height_to_width)), 1, len(images_by_title)))
    row_count = -(-len(images_by_title) // column_count)
    panel_width_inches = min(10 / column_count, 4.5 / height_to_width)
    height_inches = row_count * (panel_width_inches * height_to_width + 0.3) + 0.8
    figure = Figure((panel_width_inches * column_count + 2, height_inches), layout="compressed")
    handles: list[Artist] = []
    for number, (title, image) in enumerate(images_by_title.items(), 1):
        axes = figure.add_subplot(row_count, column_count, number, facecolor=_UNKNOWN_COLOR, xticks=[], yticks=[])
        handles = _draw_classes(axes, np.ma.masked_less(image, 0), metadata, image_options)
        axes.set_title(title, loc="left", fontsize=9)
    handles.append(Patch(color=_UNKNOWN_COLOR, label="no data"))
    figure.legend(handles=handles, loc="outside right upper", frameon=False, ncols=1 + len(handles) // MAX_LEGEND_ROWS)
    figure.supxlabel(textwrap.fill(metadata.note, 150), fontsize=8, color=_CAPTION_COLOR)
    _save_figure(figure, path)
    _get_sidecar_path(path).unlink(missing_ok=True)


def _compute_image_geometry(grid: Grid) -> tuple[dict[str, Any], float]:
    """Return the options of `imshow`, and the ratio of the image's height to its width."""
    west, south, east, north = grid.bounds
    is_geographic = grid.crs and CRS(grid.crs).is_geographic
    aspect = 1 / np.cos(np.radians((south + north) / 2)) if is_geographic else 1
    options = {"extent": (west, east, south, north), "aspect": aspect, "interpolation": "nearest"}
    return options, aspect * (north - south) / (east - west)


def _save_figure(figure: Figure, path: Path) -> None:
    with create_atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=_DPI, format="png")


def _get_sidecar_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.aux.xml")


def _create_figure(height_to_width: float) -> Figure:
    map_width_inches = np.clip(6.5 / height_to_width, 3.5, 7.5)
    map_height_inches = np.clip(7.5 * height_to_width, 1.5, 6.5)
    return Figure((map_width_inches + 2.2, map_height_inches + 1.7), dpi=_DPI, layout="compressed")


def _draw_values(
    figure: Figure, axes: Axes, values: np.ndarray, metadata: RasterMetadata, image_options: dict[str, Any]
) -> None:
    has_values = np.isfinite(values).any()
    min_value = float(np.nanmin(values)) if has_values else 0
    max_value = float(np.nanmax(values)) if has_values else 1
    is_log_scale = metadata.log and 0 < 4 * min_value < max_value
    norm = LogNorm(min_value, max_value) if is_log_scale else Normalize(min_value, max_value)
    image = axes.imshow(values, norm=norm, **image_options)
    colorbar = figure.colorbar(image, label=metadata.unit, shrink=0.8, format=StrMethodFormatter("{x:g}"))
    if is_log_scale:
        colorbar.locator = LogLocator(subs=(1, 2, 5) if max_value < 1e4 * min_value else (1,))
        colorbar.ax.yaxis.set_minor_formatter(NullFormatter())


def _draw_classes(
    axes: Axes, class_indices: np.ndarray, metadata: RasterMetadata, image_options: dict[str, Any]
) -> list[Artist]:
    """Draw the classes, and return their legend handles."""
    assert metadata.classes is not None
    class_count = max(len(metadata.classes), 1)
    colors = metadata.colors or mpl.colormaps["viridis"](np.linspace(0.15, 0.98, class_count))
    # `imshow` would resample in float64, which takes 100 MB more.
    west, east, south, north = image_options["extent"]
    x_edges = np.linspace(west, east, class_indices.shape[1] + 1)
    y_edges = np.linspace(north, south, class_indices.shape[0] + 1)
    norm = Normalize(-0.5, class_count - 0.5)
    image = PcolorImage(axes, x_edges, y_edges, class_indices, cmap=ListedColormap(colors), norm=norm)
    image.set_extent(image_options["extent"])
    axes.add_image(image)
    axes.set(xlim=(west, east), ylim=(south, north), aspect=image_options["aspect"])
    listed_classes = metadata.classes[: 4 * MAX_LEGEND_ROWS - 2]
    return [Patch(color=color, label=name) for name, color in zip(listed_classes, colors, strict=False)]


def _draw_stations(axes: Axes, stations_xy: np.ndarray) -> Artist:
    """Draw the station markers, and return their legend handle."""
    size = float(np.clip(40 / np.sqrt(len(stations_xy) + 1), 1, 4.5))
    style: dict[str, Any] = {"linestyle": "", "marker": "o", "markerfacecolor": "white", "markeredgecolor": "black"}
    axes.plot(*stations_xy.T, markersize=size, markeredgewidth=size / 7, scalex=False, scaley=False, **style)
    return Line2D([], [], markersize=4.5, markeredgewidth=0.6, label="station", **style)


def _label_axes(axes: Axes, crs: CRS | None) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    if crs is None:
        axes.set(xlabel="x", ylabel="y")
    elif crs.is_geographic:
        axes.set(xlabel="Longitude", ylabel="Latitude")
    else:
        unit = f"{crs.axis_info[0].unit_name}s".replace("foots", "feet")
        axes.set(xlabel=f"Easting ({unit}), {crs.name}", ylabel=f"Northing ({unit})")


def _write_georeference(path: Path, figure: Figure, axes: Axes, crs: CRS) -> None:
    """Write GDAL's sidecar file, which maps the image's pixels to map coordinates."""
    height_px = int(figure.bbox.height)
    # The corners of the top-left pixel, in map coordinates.
    (west, north), (east, south) = axes.transData.inverted().transform([(0, height_px), (1, height_px - 1)])
    dataset = ElementTree.Element("PAMDataset")
    ElementTree.SubElement(dataset, "SRS").text = crs.to_wkt()
    ElementTree.SubElement(dataset, "GeoTransform").text = f"{west}, {east - west}, 0, {north}, 0, {south - north}"
    ElementTree.ElementTree(dataset).write(_get_sidecar_path(path), encoding="utf-8")
