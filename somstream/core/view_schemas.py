"""Schemas of the retained MQTT views, shared by the streams that publish them and the console that draws them.

The field names of a schema are the keys of the view on the wire.

- A producer calls `build_view`. mypy checks the call against the schema, and nothing is validated at run time.
- A consumer calls `parse_view`, which validates types, ranges and array shapes. A view that passes can be drawn.

Unknown keys are ignored, so that an older console can display a newer daemon. Fields marked `SkipValidation` are
published for other subscribers, and the console does not read them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, PlainValidator, SkipValidation, TypeAdapter

from somstream.core.pipeline import View
from somstream.core.table import TIME_DTYPE, Table

MAX_CELLS = 64_000_000
MAX_NEURONS = 250_000
MAX_MAGNITUDE = 1e30
_MAX_TEXT_LENGTH = 500


def _create_array_validator(dtype_kinds: str, target_dtype: Any = None) -> PlainValidator:
    """Accept arrays of `dtype_kinds` and cast them to `target_dtype`. Floats beyond `MAX_MAGNITUDE` become NaN."""

    def validate_array(value: Any) -> np.ndarray:
        array = np.asarray(value)
        if array.ndim == 0 or (array.size and array.dtype.kind not in dtype_kinds):
            raise ValueError(
                f"value has dtype {array.dtype} and shape {array.shape}; expected an array of kind {dtype_kinds!r}"
            )
        array = array.astype(target_dtype or array.dtype, copy=False)
        if target_dtype is float:
            return np.where(np.abs(array) < MAX_MAGNITUDE, array, np.nan)
        return array

    return PlainValidator(validate_array)


def validate_table(table: Any, **column_kinds: str) -> Table:
    """Return `table` if it has a `time` column and the columns `column_kinds`, each of the given dtype kinds.

    A table without columns is returned with the required columns and no rows.
    """
    if not isinstance(table, dict):
        raise ValueError(f"table has type {type(table).__name__}; expected a mapping of columns")
    column_kinds = {"time": "M", **column_kinds}
    if not table:
        return {name: np.empty(0, TIME_DTYPE if kinds == "M" else kinds[0]) for name, kinds in column_kinds.items()}
    for name, column in table.items():
        if not isinstance(column, np.ndarray) or column.ndim != 1:
            raise ValueError(f"column {name!r} is not a one-dimensional array")
    row_counts = {len(column) for column in table.values()}
    if len(row_counts) != 1:
        raise ValueError(f"columns have different lengths: {sorted(row_counts)}")
    for name, kinds in column_kinds.items():
        if name not in table or table[name].dtype.kind not in kinds:
            raise ValueError(f"table has no column {name!r} of dtype kind {kinds!r}")
    return {**table, "time": table["time"].astype(TIME_DTYPE, copy=False)}


def create_table_validator(**column_kinds: str) -> PlainValidator:
    return PlainValidator(lambda table: validate_table(table, **column_kinds))


def _validate_shape(name: str, array: np.ndarray | None, *expected_shape: int | None) -> None:
    """Raise unless `array` is None or has `expected_shape`, in which None matches any length."""
    if array is None:
        return
    is_match = array.ndim == len(expected_shape) and all(
        expected in (None, actual) for expected, actual in zip(expected_shape, array.shape, strict=True)
    )
    if not is_match:
        raise ValueError(f"{name} has shape {array.shape}; expected {expected_shape}")


def _validate_length(name: str, values: list[Any], expected_length: int) -> None:
    if len(values) != expected_length:
        raise ValueError(f"{name} has {len(values)} items; expected {expected_length}")


FloatArray = Annotated[np.ndarray, _create_array_validator("fiu", float)]
SampleArray = Annotated[np.ndarray, _create_array_validator("f")]
IntArray = Annotated[np.ndarray, _create_array_validator("iu", np.int64)]
BoolArray = Annotated[np.ndarray, _create_array_validator("b", bool)]
ByteArray = Annotated[np.ndarray, _create_array_validator("u", np.uint8)]
Text = Annotated[str, AfterValidator(lambda text: text[:_MAX_TEXT_LENGTH])]
Number = Annotated[float, Field(gt=-MAX_MAGNITUDE, lt=MAX_MAGNITUDE)]
UnixSeconds = Annotated[float, Field(gt=-1e11, lt=1e11)]
PositiveInt = Annotated[int, Field(ge=1)]
WinnerTable = Annotated[Table, create_table_validator(name="O", neuron="i")]
StationTable = Annotated[
    Table,
    create_table_validator(
        **dict.fromkeys(("station", "name", "group", "state"), "O"),
        **dict.fromkeys(("lat", "lon", "excess"), "f"),
        neuron="i",
        silent="bi",
    ),
]
AlertTable = Annotated[
    Table,
    create_table_validator(
        **dict.fromkeys(("station", "rule", "reason", "severity", "family", "group", "label", "watched_variable"), "O"),
        **dict.fromkeys(("acknowledged_by", "comment"), "O"),
        **dict.fromkeys(("acknowledged", "silenced"), "bi"),
        **dict.fromkeys(("alert_id", "incident_id"), "i"),
        current_value="f",
    ),
]


class ViewSchema:
    """Base class of the schemas. A subclass checks that its fields are consistent in `__post_init__`."""

    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)


@dataclass(kw_only=True, eq=False)
class MapView(ViewSchema):
    """The `map` view: the lattice, its weights and labels, and the most recent winners."""

    kind: SkipValidation[str] = ""
    model: Text
    lattice: Literal["chain", "rectangular", "hexagonal"]
    shape: tuple[PositiveInt, PositiveInt]
    features: list[Text]
    units: list[Text]
    weights: FloatArray
    scaled: FloatArray
    hits: FloatArray
    classes: list[Text]
    labels: IntArray
    pinned: BoolArray
    curve: FloatArray = field(default_factory=lambda: np.empty((0, 2)))
    recent: WinnerTable = field(default_factory=lambda: validate_table({}, name="O", neuron="i"))
    frozen: bool = False
    learned: int = 0
    # The remaining fields apply to kMER only.
    radii: FloatArray | None = None
    share: FloatArray | None = None
    rho: Number | None = None
    active: BoolArray | None = None

    @property
    def neuron_count(self) -> int:
        return self.shape[0] * self.shape[1]

    def __post_init__(self) -> None:
        if self.neuron_count > MAX_NEURONS:
            raise ValueError(f"shape {self.shape} has more than {MAX_NEURONS} neurons")
        if self.lattice == "chain" and min(self.shape) != 1:
            raise ValueError(f"shape is {self.shape}; a chain must have one row or one column")
        _validate_length("units", self.units, len(self.features))
        for name in ("hits", "labels", "pinned", "radii", "share", "active"):
            _validate_shape(name, getattr(self, name), self.neuron_count)
        _validate_shape("weights", self.weights, self.neuron_count, len(self.features))
        _validate_shape("scaled", self.scaled, self.neuron_count, None)
        _validate_shape("curve", self.curve, None, 2)
        if np.any((self.labels < -1) | (self.labels >= len(self.classes))):
            raise ValueError(f"labels has a value outside -1 to {len(self.classes) - 1}")
        if np.any(self.recent["neuron"] >= self.neuron_count):
            raise ValueError(f"recent has a neuron index above {self.neuron_count - 1}")


@dataclass(kw_only=True, eq=False)
class LimitView(ViewSchema):
    """A limit on single values of `variable`, in its unit."""

    name: Text
    variable: Text
    threshold: Number
    is_upper: bool


@dataclass(kw_only=True, eq=False)
class ScaleView(ViewSchema):
    """A trophic scale, and the limits of the hypoxia rule and the custom rules. `alert_from` is a class index."""

    classes: list[Text]
    alert_from: Annotated[int, Field(ge=0)]
    bounds: dict[str, list[Number]]
    limits: list[LimitView]

    def __post_init__(self) -> None:
        class_count = len(self.classes)
        if self.alert_from >= class_count:
            raise ValueError(f"alert_from is {self.alert_from}; expected less than {class_count}")
        for variable, bounds in self.bounds.items():
            if not bounds:
                raise ValueError(f"bounds[{variable!r}] is empty")
            _validate_length(f"bounds[{variable!r}]", bounds, class_count - 1)


@dataclass(kw_only=True, eq=False)
class BayView(ScaleView):
    """The `bay` view: the stream's scale and those of its groups, each station's newest result, and the firing alerts.

    A station's `state` is by the scale of its `group`. Its `excess` is positive from that scale's alerting class.
    """

    time: UnixSeconds | None
    timezone: Text
    sampling: Literal["continuous", "survey"]
    variables: Annotated[list[Text], Field(min_length=1)]
    units: list[Text]
    groups: dict[str, ScaleView]
    stations: StationTable
    alerts: AlertTable

    @cached_property
    def station_rows(self) -> dict[str, int]:
        """The row in `stations` of each station name."""
        return {station: row for row, station in enumerate(self.stations["station"].tolist())}

    @cached_property
    def station_scales(self) -> list[ScaleView]:
        return [self.groups.get(group, self) for group in self.stations["group"].tolist()]

    @cached_property
    def class_indices(self) -> np.ndarray:
        """Each station's index into the `classes` of its own scale, or -1 if its class is unknown."""
        pairs = zip(self.stations["state"].tolist(), self.station_scales, strict=True)
        return np.array([scale.classes.index(name) if name in scale.classes else -1 for name, scale in pairs], int)

    def get_scale(self, station: str) -> ScaleView:
        row = self.station_rows.get(station)
        return self if row is None else self.station_scales[row]

    def get_unit(self, variable: str) -> str:
        return self.units[self.variables.index(variable)]

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate_length("units", self.units, len(self.variables))


@dataclass(kw_only=True, eq=False)
class GridView(ViewSchema):
    """The `grid` view: the raster geometry that all field views share. Coordinates are in meters."""

    crs: SkipValidation[str | None] = None
    shape: tuple[PositiveInt, PositiveInt]
    origin: tuple[Number, Number]
    cell_m: Annotated[Number, Field(gt=1e-3)]
    water: BoolArray
    coast: FloatArray
    stations: list[Text]
    stations_xy: FloatArray

    def __post_init__(self) -> None:
        if self.water.size > MAX_CELLS:
            raise ValueError(f"water has {self.water.size} cells; expected at most {MAX_CELLS}")
        _validate_shape("water", self.water, *self.shape)
        _validate_shape("coast", self.coast, None, 2)
        _validate_shape("stations_xy", self.stations_xy, len(self.stations), 2)


@dataclass(kw_only=True, eq=False)
class RasterView(ViewSchema):
    """A raster with one byte per cell, in which 0 is land or unknown."""

    cells: ByteArray

    def __post_init__(self) -> None:
        _validate_shape("cells", self.cells, None, None)


@dataclass(kw_only=True, eq=False)
class QuantizedRasterView(RasterView):
    """A raster whose bytes 1 to 255 span `low` to `high`. One cell covers `stride` grid cells on each axis."""

    log: bool
    low: Number
    high: Number
    stride: Annotated[int, Field(ge=1, le=1024)] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low > self.high:
            raise ValueError(f"low is {self.low}; expected at most high, {self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"low is {self.low}; a logarithmic range must be positive")


@dataclass(kw_only=True, eq=False)
class FieldView(QuantizedRasterView):
    """A `field/<variable>` view: one interpolated variable and its standard error."""

    unit: Text
    method: SkipValidation[str] = ""
    error: Number | None = None
    summary: Text = ""
    uncertainty: QuantizedRasterView | None = None
    time: SkipValidation[float | None] = None
    live: SkipValidation[list[str] | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.uncertainty is not None:
            expected_shape = [math.ceil(length / self.uncertainty.stride) for length in self.cells.shape]
            _validate_shape("uncertainty.cells", self.uncertainty.cells, *expected_shape)


@dataclass(kw_only=True, eq=False)
class TrophicView(RasterView):
    """The `field/trophic` view. A cell holds its index into `classes` plus one."""

    classes: list[Text]
    # Both are None without a water mask.
    areas_km2: list[Number] | None
    unknown_km2: SkipValidation[float | None] = 0.0
    time: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.areas_km2 is not None:
            _validate_length("areas_km2", self.areas_km2, len(self.classes))


@dataclass(kw_only=True, eq=False)
class SignalView(ViewSchema):
    """The `signal` view: the newest filtered samples. A row of `events` is (sample number, class index)."""

    channels: Annotated[list[Text], Field(min_length=1, max_length=4096)]
    positions: SkipValidation[np.ndarray | None] = None
    recording: Text = ""
    units: list[Text]
    # Empty in the retained view of an earlier release.
    types: list[Text] = field(default_factory=list)
    classes: list[Text]
    sfreq: Annotated[float, Field(ge=1, le=5000)]
    first_sample: Annotated[int, Field(gt=-(2**53), lt=2**53)]
    data: SampleArray
    scales: FloatArray
    events: IntArray
    bad: BoolArray
    bad_channels: dict[str, Text] = field(default_factory=dict)

    def __post_init__(self) -> None:
        channel_count = len(self.channels)
        _validate_length("units", self.units, channel_count)
        if self.types:
            _validate_length("types", self.types, channel_count)
        _validate_shape("scales", self.scales, channel_count)
        _validate_shape("bad", self.bad, channel_count)
        _validate_shape("data", self.data, channel_count, None)
        _validate_shape("events", self.events, None, 2)
        if np.any(self.events[:, 1] >= len(self.classes)):
            raise ValueError(f"events has a class index above {len(self.classes) - 1}")


@dataclass(kw_only=True, eq=False)
class PredictionView(ViewSchema):
    """The prediction for one trial, nested in `TrialsView`."""

    label: Text
    predicted: Text
    probabilities: FloatArray
    flag: Text = ""
    trial: int = 0


@dataclass(kw_only=True, eq=False)
class TrialsView(ViewSchema):
    """The `trials` view: class averages, neuron waveforms and classification scores.

    For a rhythm, `averages` and `waveforms` hold relative spectra at `frequencies_hz` instead of values at `times_s`.
    """

    mode: SkipValidation[str] = ""
    classes: Annotated[list[Text], Field(min_length=1, max_length=256)]
    channels: Annotated[list[Text], Field(min_length=1)]
    positions: FloatArray | None
    unit: Text
    times_s: FloatArray
    frequencies_hz: FloatArray | None = None
    averages: FloatArray
    counts: IntArray
    waveforms: FloatArray
    activations: FloatArray
    latest: PredictionView | None
    auc: Number | None
    auc_interval: tuple[Number, Number] | None
    at_chance: bool | None
    confounded: bool = False
    verdict: Text = ""
    auc_curve: FloatArray
    confusion: IntArray

    @property
    def axis_values(self) -> np.ndarray:
        """The coordinates of the last axis of `averages`, in `axis_unit`."""
        return 1000 * self.times_s if self.frequencies_hz is None else self.frequencies_hz

    @property
    def axis_unit(self) -> str:
        return "ms" if self.frequencies_hz is None else "Hz"

    @cached_property
    def contrast(self) -> np.ndarray:
        """The range of the class averages, of shape (channels, samples). With one class, its absolute average."""
        averages = np.nan_to_num(self.averages)
        return np.ptp(averages, axis=0) if len(averages) > 1 else np.abs(averages[0])

    def __post_init__(self) -> None:
        class_count = len(self.classes)
        channel_count = len(self.channels)
        sample_count = len(self.times_s)
        _validate_shape("times_s", self.times_s, sample_count)
        if sample_count == 0 or not np.isfinite(self.times_s).all():
            raise ValueError("times_s is empty or has a value that is not finite")
        _validate_shape("positions", self.positions, channel_count, 2)
        _validate_shape("frequencies_hz", self.frequencies_hz, None)
        if not len(self.axis_values) or not np.isfinite(self.axis_values).all():
            raise ValueError("frequencies_hz is empty or has a value that is not finite")
        _validate_shape("averages", self.averages, class_count, channel_count, len(self.axis_values))
        _validate_shape("counts", self.counts, class_count)
        _validate_shape("waveforms", self.waveforms, None, len(self.axis_values))
        _validate_shape("activations", self.activations, len(self.waveforms), class_count)
        _validate_shape("auc_curve", self.auc_curve, None, 2)
        _validate_shape("confusion", self.confusion, class_count, class_count)
        if self.latest is not None:
            _validate_shape("latest.probabilities", self.latest.probabilities, class_count)


TROPHIC_VIEW_KEY = "field/trophic"
_SCHEMAS_BY_KEY: dict[str, type[ViewSchema]] = {
    "map": MapView,
    "bay": BayView,
    "grid": GridView,
    "signal": SignalView,
    "trials": TrialsView,
    TROPHIC_VIEW_KEY: TrophicView,
}

Fields = ParamSpec("Fields")
Schema = TypeVar("Schema", bound=ViewSchema)


def build_view(schema: Callable[Fields, ViewSchema], /, *args: Fields.args, **fields: Fields.kwargs) -> View:
    """Return the keyword arguments as a view, in order and unconverted. mypy checks them against `schema`.

    >>> build_view(TrophicView, classes=["clear"], areas_km2=[2.5], cells=np.ones((1, 1), np.uint8))["areas_km2"]
    [2.5]
    """
    return fields


def nest_view(view: View | None) -> Any:
    """Return `view` unchanged, typed so that `build_view` accepts it for a field that has a schema of its own."""
    return view


def get_view_schema(view_key: str) -> type[ViewSchema]:
    """Return the schema of the view that is published under the topic suffix `view_key`."""
    return _SCHEMAS_BY_KEY.get(view_key, FieldView)


def parse_view(schema: type[Schema], view: Any) -> Schema:
    """Validate an unpacked view. Raise `ValueError` if it does not match `schema`."""
    return _get_type_adapter(schema).validate_python(view)  # type: ignore[arg-type]


@cache
def _get_type_adapter(schema: type[ViewSchema]) -> TypeAdapter[Any]:
    return TypeAdapter(schema)
