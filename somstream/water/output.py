"""The tables that a processed batch adds to the store."""

import numpy as np

from somstream.core.pipeline import PipelineOutput
from somstream.core.table import REPLACEMENT_COLUMN, Table
from somstream.water.batch import ReadingBatch, convert_to_datetimes
from somstream.water.classification.neuron_labels import NeuronLabeler
from somstream.water.config.stream import WaterConfig
from somstream.water.estimation.result_columns import build_estimate_columns
from somstream.water.quality.flags import CodeFormatter, format_test_result
from somstream.water.revisions.stored_readings import build_received_columns
from somstream.water.station_groups import create_group_scales, find_group_indices


class OutputBuilder:
    def __init__(self, config: WaterConfig, labeler: NeuronLabeler) -> None:
        variables = list(config.variables)
        self._estimated_variables = variables if config.has_estimates else []
        self._variables = variables
        self._labeler = labeler
        self._config = config
        self._group_scales = create_group_scales(config)
        self._flag_column_names = [f"{variable}_flag" for variable in variables]
        self._test_formatter = CodeFormatter(variables, format_test_result)
        self._direction_formatter = CodeFormatter(variables, _format_direction)
        self._variable_formatter = CodeFormatter(variables)

    def build_output(self, batch: ReadingBatch) -> PipelineOutput:
        tables = {}
        if batch.area_table is not None:
            tables["areas"] = batch.area_table
        if batch.health_rows:
            tables["health"] = _build_health_table(batch.health_rows)
        tables["results"] = self._build_result_table(batch)
        return PipelineOutput(tables, batch.rejected, batch.counts)

    def build_measured_columns(self, batch: ReadingBatch) -> Table:
        """Return the columns of `results` that a revision recomputes. The others are keys, or learned."""
        return self._build_value_columns(batch) | self._build_class_column(batch) | self._build_detail_columns(batch)

    def _build_value_columns(self, batch: ReadingBatch) -> Table:
        table = {}
        for column, variable in enumerate(self._variables):
            table[variable] = batch.readings.values[:, column]
            table[self._flag_column_names[column]] = batch.quality.flags[:, column]
        return table

    def _build_class_column(self, batch: ReadingBatch) -> Table:
        """Return `state`, by the scale of each station's group. `batch.trophic` is by the scale of the stream."""
        states = self._labeler.get_class_name_lookup()[batch.trophic.classes]
        if self._group_scales:
            group_indices = find_group_indices(self._config, batch.readings.station)
            for group_index in self._group_scales.keys() & set(group_indices.tolist()):
                scale = self._group_scales[group_index]
                rows = group_indices == group_index
                class_names = np.array([*scale.class_names, ""], object)
                states[rows] = class_names[scale.classify_values(batch.quality.usable_values[rows])]
        return {"state": states}

    def _build_detail_columns(self, batch: ReadingBatch) -> Table:
        return {
            "below_limit": self._variable_formatter.format_rows(batch.readings.below),
            "qc": self._test_formatter.format_rows(batch.quality.tests),
            **build_received_columns(self._variables, batch),
        }

    def _build_result_table(self, batch: ReadingBatch) -> Table:
        readings = batch.readings
        table = {
            "time": readings.time,
            "station": readings.station,
            "depth": readings.depth,
            "replicate": readings.replicate,
            "lat": readings.lat,
            "lon": readings.lon,
        }
        class_names = self._labeler.get_class_name_lookup()
        classification = batch.classification
        if np.count_nonzero(batch.merges.is_merged):
            table[REPLACEMENT_COLUMN] = np.asarray(batch.merges.is_merged.any(axis=1))
        return (
            table
            | self._build_value_columns(batch)
            | {
                "neuron": classification.neurons,
                "map_class": class_names[classification.map_classes],
                "confidence": classification.confidence.round(3),
                "novelty": classification.novelty.round(3),
                "novelty_variables": self._direction_formatter.format_rows(classification.novelty_directions),
                **self._build_class_column(batch),
                "estimated": self._variable_formatter.format_rows(~np.isnan(batch.estimation.estimates[0])),
                **self._build_detail_columns(batch),
                **build_estimate_columns(batch.estimation, self._estimated_variables),
            }
        )


def _format_direction(variable: str, direction: int) -> str:
    return f"{variable}:{'high' if direction == 1 else 'low'}"


def _build_health_table(rows: list[dict[str, float]]) -> Table:
    table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    table["time"] = convert_to_datetimes(table["time"])
    return table
