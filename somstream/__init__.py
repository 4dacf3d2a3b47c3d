"""Self-organizing maps and RBF fields that keep learning from sensor streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from somstream.fields.field import Field
    from somstream.fields.rbf_network import RBFNetwork
    from somstream.meg.epoch_classifier import EpochClassifier
    from somstream.models.ghsom import GHSOM
    from somstream.models.kmer import KMER
    from somstream.models.som import SOM
    from somstream.runtime.bridges.decisions import DecisionClient, SelectionAccumulator
    from somstream.runtime.dataframes import read_results

__all__ = [
    "GHSOM",
    "KMER",
    "SOM",
    "DecisionClient",
    "EpochClassifier",
    "Field",
    "RBFNetwork",
    "SelectionAccumulator",
    "read_results",
]

# Imported on first use, so that the command line starts without Numba or scikit-learn.
_MODULES = {
    "SOM": "models.som",
    "KMER": "models.kmer",
    "GHSOM": "models.ghsom",
    "RBFNetwork": "fields.rbf_network",
    "Field": "fields.field",
    "EpochClassifier": "meg.epoch_classifier",
    "DecisionClient": "runtime.bridges.decisions",
    "SelectionAccumulator": "runtime.bridges.decisions",
    "read_results": "runtime.dataframes",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'somstream' has no attribute {name!r}")
    return getattr(import_module(f"somstream.{_MODULES[name]}"), name)
