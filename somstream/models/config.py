"""The `model` section of a stream's config."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from somstream.core.config_base import ConfigFile, ConfigSection

SideLength = Annotated[int, Field(ge=1, le=200)]


class ModelConfig(ConfigSection):
    """The kind, shape and initial state of a stream's map."""

    kind: Literal["som", "kmer"] = "som"
    """The learning rule of the map. A stream always learns one sample at a time, by Euclidean distance."""
    shape: tuple[SideLength, SideLength] | None = None
    """The numbers of rows and columns. The default is `[10, 10]` for water and `[4, 4]` for MEG."""
    lattice: Literal["rectangular", "hexagonal", "chain"] = "rectangular"
    """The arrangement of the neurons. A chain has one row."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The seed of the initial weights."""
    rho: Annotated[float, Field(gt=0)] = 2.0
    """For kMER: the mean number of neurons that a sample activates."""
    file: ConfigFile | None = None
    """A model file to start from, as written by `train`, `replay` or `export CONFIG model`."""

    @model_validator(mode="after")
    def _validate_shape(self) -> Self:
        if self.lattice == "chain" and (self.shape is None or min(self.shape) > 1):
            raise ValueError("a chain has one row: set shape to a value such as [1, 16]")
        if self.kind == "kmer" and self.shape:
            neuron_count = self.shape[0] * self.shape[1]
            if self.rho >= neuron_count:
                raise ValueError(f"rho is {self.rho:g}, but must be below the number of neurons, {neuron_count}")
        return self
