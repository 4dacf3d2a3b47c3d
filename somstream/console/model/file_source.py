"""Update the console state from a model file. Each label change is saved immediately and can be undone."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from somstream.console.model.connection_status import BannerStatus
from somstream.console.model.state import ConsoleState
from somstream.core.commands import Command
from somstream.core.errors import SomstreamError
from somstream.core.view_schemas import MapView, build_view, parse_view
from somstream.files.models import ModelFile, load_model, save_model
from somstream.models.labelling import assign_label


class ClassifiedRaster(NamedTuple):
    """`cells` has shape (rows, columns) and holds indices into `classes`, or -1 where there is no data."""

    path: Path
    classes: list[str]
    cells: np.ndarray


class ModelFileDataSource:
    """A `DataSource` for a model file. It executes label commands itself, and classifies rasters in a thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = ConsoleState(path.name, "model")
        self.classified_raster: ClassifiedRaster | None = None
        self.fraction_done: float | None = None
        self._undo_stack = [load_model(path)]
        self._executor = ThreadPoolExecutor(1)
        self._classification: Future[ClassifiedRaster] | None = None
        self._update_map_view()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._executor.shutdown()

    @property
    def model_file(self) -> ModelFile:
        return self._undo_stack[-1]

    def get_banner_status(self) -> BannerStatus:
        return BannerStatus("muted", "Model file")

    def is_loading_finished(self) -> bool:
        return True

    def update_state(self) -> None:
        classification = self._classification
        if classification is None or not classification.done():
            return
        self._classification = None
        self.fraction_done = None
        try:
            self.classified_raster = classification.result()
            self.state.show_notification(f"Wrote {self.classified_raster.path}")
        except (SomstreamError, OSError) as error:
            self.state.show_notification(str(error), is_error=True)
        self.state.increment_revision("rasters")

    def send_command(self, command: Command) -> None:
        """Apply a label command, and drop the classes that no longer have a neuron."""
        model_file = self.model_file
        neurons = self._get_leaf_neurons(command.neurons)
        classes, labels = assign_label(model_file.classes, np.asarray(model_file.labels), command.label or "", neurons)
        if command.label is None:
            labels[neurons] = -1
        used_indices = np.unique(labels[labels >= 0])
        used_classes = [classes[index] for index in used_indices]
        labels = np.where(labels >= 0, np.searchsorted(used_indices, labels), -1)
        self._save_undo_stack([*self._undo_stack, replace(model_file, classes=used_classes, labels=labels)])

    def undo_label_change(self) -> None:
        if len(self._undo_stack) > 1:
            self._save_undo_stack(self._undo_stack[:-1])
        else:
            self.state.show_notification("There is nothing to undo.")

    def start_classification(self, raster_paths: Sequence[Path], output_path: Path) -> None:
        """Classify rasters in the background. Each raster is matched to a variable by its file name."""
        if self._classification is None:
            self.fraction_done = 0
            self._classification = self._executor.submit(
                self._classify_rasters, self.model_file, raster_paths, output_path
            )

    def _classify_rasters(
        self, model_file: ModelFile, raster_paths: Sequence[Path], output_path: Path
    ) -> ClassifiedRaster:
        from somstream.offline.classify_rasters import classify_rasters
        from somstream.offline.raster_inputs import RasterArgument, match_feature_layers
        from somstream.offline.raster_stack import RasterStack
        from somstream.offline.sample_classifier import create_model_classifier

        if output_path.resolve() in {path.resolve() for path in raster_paths}:
            raise SomstreamError(f"{output_path} is one of the input rasters. Choose another output file.")
        classifier = create_model_classifier(model_file)
        arguments = [RasterArgument("", path, "") for path in raster_paths]
        stack = RasterStack(match_feature_layers(arguments, classifier.features), classifier.features)
        result = classify_rasters(classifier, stack, output_path, None, self._set_fraction_done)
        return ClassifiedRaster(output_path, classifier.class_names, result.preview_image)

    def _set_fraction_done(self, fraction_done: float) -> None:
        self.fraction_done = fraction_done

    def _get_leaf_neurons(self, displayed_neurons: list[int]) -> list[int]:
        """Return the model's neurons that `displayed_neurons` represent.

        A GH-SOM is displayed as its top map, in which a neuron represents the leaves that are nearest to it.
        """
        assert self.state.map is not None
        leaf_weights = self.model_file.model.scaled_weights_
        top_weights = self.state.map.scaled
        if len(leaf_weights) == len(top_weights):
            return displayed_neurons
        distances = np.linalg.norm(leaf_weights[:, None] - top_weights, axis=-1)
        assigned_leaves = np.flatnonzero(np.isin(distances.argmin(axis=1), displayed_neurons))
        nearest_leaves = distances.argmin(axis=0)[displayed_neurons]
        return sorted({*assigned_leaves, *nearest_leaves})

    def _save_undo_stack(self, undo_stack: list[ModelFile]) -> None:
        """Write the last model of `undo_stack` to the file. If that fails, the current stack stays in effect."""
        try:
            save_model(self.path, undo_stack[-1])
        except SomstreamError as error:
            self.state.show_notification(str(error), is_error=True)
            return
        self._undo_stack = undo_stack
        self._update_map_view()
        self.state.show_notification(f"Saved in {self.path.name}. Ctrl+Z undoes a name.")

    def _update_map_view(self) -> None:
        model_fields = self.model_file.build_view()
        view = build_view(MapView, **model_fields, pinned=np.zeros(len(model_fields["labels"]), bool))
        self.state.set_view("map", parse_view(MapView, view))
