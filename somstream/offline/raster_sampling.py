"""Draw the training samples of `train` from rasters."""

import numpy as np

from somstream.core.errors import InputError
from somstream.core.pipeline import ProgressCallback
from somstream.offline.features import Feature
from somstream.offline.raster_inputs import LayersByName
from somstream.offline.raster_stack import RasterStack, StackWindow
from somstream.offline.samples import SampleTable


def sample_cells(layers_by_name: LayersByName, sample_count: int, seed: int, progress: ProgressCallback) -> SampleTable:
    """Return a uniform random sample of the cells, over all dates, that have a value of every variable."""
    features = [Feature(name, layers[0].unit) for name, layers in layers_by_name.items()]
    stack = RasterStack(layers_by_name, features)

    # Each cell gets a random key, and the cells with the lowest keys are the sample.
    def select_lowest_keys(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.sort(np.argpartition(keys, sample_count)[:sample_count]) if len(keys) > sample_count else slice(None)
        return keys[rows], values[rows]

    def assign_keys(window: StackWindow) -> tuple[np.ndarray, np.ndarray]:
        return np.random.default_rng([seed, window.number]).random(len(window.values)), window.values

    keys = np.empty(0)
    values = np.empty((0, len(features)))
    complete_count = 0
    for window_keys, window_values in stack.map_windows(assign_keys, progress):
        complete_count += len(window_keys)
        is_candidate = window_keys < (keys.max() if len(keys) == sample_count else 1)
        keys, values = select_lowest_keys(
            np.append(keys, window_keys[is_candidate]), np.vstack([values, window_values[is_candidate]])
        )

    file_names = list(dict.fromkeys(layer.path.name for layers in layers_by_name.values() for layer in layers))
    source_name = file_names[0] + (f" and {len(file_names) - 1:,} more" if len(file_names) > 1 else "")
    if not complete_count:
        raise InputError(
            f"{source_name}: no cell has a value of each of {', '.join(layers_by_name)}. Select fewer with --columns."
        )
    date_text = f" over {len(stack.dates):,} dates" if len(stack.dates) > 1 else ""
    note = f"Sampled {len(values):,} of the {complete_count:,} cells that have every variable{date_text}."
    return SampleTable(source_name, list(layers_by_name), [feature.unit for feature in features], values, notes=[note])
