"""Map the rows of a batch to the station groups, whose settings the stages hold in the order of `group_configs`."""

import numpy as np

from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.stream import WaterConfig


def find_group_indices(config: WaterConfig, stations: np.ndarray) -> np.ndarray:
    """Return the index into `config.group_configs` of each item of `stations`."""
    if not config.groups:
        return np.zeros(len(stations), np.int64)
    indices = {group: index for index, group in enumerate(config.group_configs)}
    return np.array([indices[config.get_station_group(station)] for station in stations.tolist()], np.int64)


def create_group_scales(config: WaterConfig) -> dict[int, TrophicScale]:
    """Return, by group index, the scales that differ from the stream's."""
    return {
        index: TrophicScale(group_config)
        for index, group_config in enumerate(config.group_configs.values())
        if group_config.scale != config.scale
    }
