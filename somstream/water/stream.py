"""The water `StreamType`: open a pipeline, feed it files and export its model. All file I/O of a stream is here."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from somstream.core.errors import ConfigError
from somstream.core.parallel_compilation import fill_empty_cache
from somstream.core.pipeline import HistoryReader, OutgoingMessage, PipelineOutput, ProgressCallback, RejectedInput
from somstream.core.table import TIME_DTYPE
from somstream.fields.water_mask import WaterMask
from somstream.water.batch import Readings
from somstream.water.classification.model_io import export_model, import_model, read_initial_model
from somstream.water.config.stream import WaterConfig
from somstream.water.deduplication import mark_corrections
from somstream.water.fields.geometry import MAX_GRID_CELLS
from somstream.water.fields.renderer import FieldRenderer
from somstream.water.input.json_encoder import encode_readings
from somstream.water.pipeline import WaterPipeline
from somstream.water.reprocessing import WaterReprocessor
from somstream.water.station_values import LatestStationValues

_REJECTED_ROWS_PER_BATCH = 10_000
# The fraction of a replay's progress that is assigned to reading its files.
_READ_PROGRESS_FRACTION = 0.4


def open_pipeline(name: str, config: WaterConfig) -> WaterPipeline:
    """Create the pipeline of stream `name`, reading the model, mask and station files that `config` names."""
    model_file = None
    if config.model.file:
        config, model_file = read_initial_model(config, config.model.file)
    with fill_empty_cache("somstream.water.precompile"):
        call_kernels(name, config)
    pipeline = WaterPipeline(name, config, open_field_renderer(config, config.scale.classes))
    if model_file:
        import_model(pipeline.classifier, config, model_file)
    return pipeline


def open_field_renderer(config: WaterConfig, class_names: Sequence[str]) -> FieldRenderer:
    """Create a renderer and its empty station values, reading `field.mask` and `field.stations`."""
    mask = read_water_mask(config)
    positions = _read_station_positions(config) | config.station_positions
    is_survey = config.sampling == "survey"
    station_values = LatestStationValues(config.field, list(config.variables), positions, is_survey=is_survey)
    return FieldRenderer(config, class_names, station_values, mask)


def read_messages(
    name: str,
    config: WaterConfig,
    files: Sequence[Path],
    progress: ProgressCallback,
    *,
    paced: bool,
    replace: bool = False,
) -> Iterator[OutgoingMessage | RejectedInput]:
    for item in _iter_file_input(name, config, files, progress, replace=replace):
        yield from encode_readings(name, config, item, paced) if isinstance(item, Readings) else item


def replay_files(
    name: str,
    config: WaterConfig,
    files: Sequence[Path],
    progress: ProgressCallback,
    pipeline: WaterPipeline,
    history: HistoryReader,
) -> Iterator[PipelineOutput]:
    for item in _iter_file_input(name, config, files, progress):
        yield pipeline.process_readings(item, history) if isinstance(item, Readings) else PipelineOutput(rejected=item)
    while pipeline.has_stale_results():
        yield pipeline.revise_next_page(history)
    yield pipeline.finish_replay()


def open_reprocessor(name: str, config: WaterConfig, live_pipeline: WaterPipeline, now: float) -> WaterReprocessor:
    return WaterReprocessor(open_pipeline(name, config), live_pipeline, now)


def save_model(pipeline: WaterPipeline, path: Path) -> None:
    export_model(pipeline.classifier, pipeline.config, path)


# The file readers below are imported on demand, because they load pandas or rasterio, which a daemon may not need.


def read_water_mask(config: WaterConfig) -> WaterMask | None:
    field_config = config.field
    if not (field_config.mask and field_config.enabled):
        return None
    from somstream.files.rasters.masks import read_mask

    mask = read_mask(field_config.mask, field_config.cell_m, field_config.mask_crs, MAX_GRID_CELLS)
    if mask.grid.crs is None:
        raise ConfigError(f'{field_config.mask} names no coordinate system. Set field.mask_crs, as in "EPSG:32617".')
    return mask


def _read_station_positions(config: WaterConfig) -> dict[str, tuple[float, float]]:
    if not config.field.stations:
        return {}
    from somstream.files.station_positions import read_station_positions

    return read_station_positions(config.field.stations, config.columns.station, config.columns.lon, config.columns.lat)


def _iter_file_input(
    stream_name: str, config: WaterConfig, files: Sequence[Path], progress: ProgressCallback, *, replace: bool = False
) -> Iterator[list[RejectedInput] | Readings]:
    """Yield the rejected rows in lists, and then at least one chunk of readings, in time order."""
    from somstream.water.input.file_reader import open_files

    def report_read_progress(fraction_done: float) -> None:
        progress(_READ_PROGRESS_FRACTION * fraction_done)

    def report_output_progress(fraction_done: float) -> None:
        progress(_READ_PROGRESS_FRACTION + (1 - _READ_PROGRESS_FRACTION) * fraction_done)

    with open_files(stream_name, config, files, report_read_progress) as file_input:
        rejected_rows = file_input.iter_rejected_rows()
        while rejected_chunk := list(islice(rejected_rows, _REJECTED_ROWS_PER_BATCH)):
            yield rejected_chunk
        for readings in file_input.iter_readings(report_output_progress):
            if replace or config.sampling != "survey":
                mark_corrections(readings)  # Rows with equal times are in the same chunk.
            yield readings


def call_kernels(stream_name: str, config: WaterConfig) -> None:
    """Run a temporary pipeline, so that the first real reading does not wait for Numba."""
    field_config = config.field.model_copy(update={"mask": None, "stations": None})
    config = config.model_copy(update={"field": field_config})
    pipeline = WaterPipeline(stream_name, config, open_field_renderer(config, config.scale.classes))
    # With this set, new readings need no history.
    pipeline.deduplicator.preexisting_max_time_s = -np.inf
    times = np.arange(2).astype("datetime64[D]").astype(TIME_DTYPE)
    values = np.ones((2, len(config.variables)))
    pipeline.process_readings(Readings.from_columns(times, ["", ""], values), None)  # type: ignore[arg-type]
    pipeline.station_values.create_snapshot()
    pipeline.classify_values(values)
    pipeline.classifier.snapshot_history.add_novelty_references(pipeline.classifier.weights, stream_age_s=0.0)
