"""The variables of a model, and how the names and units of an input are matched to them."""

from collections.abc import Sequence
from typing import NamedTuple

from somstream.core.errors import InputError
from somstream.files.tables.cell_parsing import normalize_name
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_vocabulary import split_words
from somstream.files.tables.layout_detection import TableHeader, strip_unit
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water.units import UnitConversion, get_conversion
from somstream.water.variables import match_known_variable

_SUBSURFACE_WORDS = {"mid", "bottom"}


class Feature(NamedTuple):
    """A variable of a model. `aliases` are the other names that an input may give it."""

    name: str
    unit: str = ""
    aliases: tuple[str, ...] = ()
    is_required: bool = True

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.name, *self.aliases]))

    @property
    def known_variable(self) -> str | None:
        return match_known_variable(strip_unit(self.name), ())

    def is_synonym(self, name: str) -> bool:
        """Return whether `name` is a spelling of the same variable at the surface, as `chlor_a` is of `Chlorophyll`."""
        is_at_surface = _SUBSURFACE_WORDS.isdisjoint([*split_words(name), *split_words(self.name)])
        return is_at_surface and self.known_variable is not None and self.known_variable == Feature(name).known_variable

    def require_conversion(self, source_unit: str, location: str) -> UnitConversion:
        """Return the conversion from `source_unit` to `unit`. If either is empty, they are taken to be equal."""
        if not (source_unit and self.unit) or normalize_name(source_unit) == normalize_name(self.unit):
            return UnitConversion()
        conversion = get_conversion(self.known_variable or self.name, source_unit, self.unit)
        if conversion is None or not (normalize_unit(source_unit) and normalize_unit(self.unit)):
            raise InputError(
                f"{location} is in {source_unit}, which cannot be converted to {self.unit}, the unit of "
                f'"{self.name}". Convert it or, if the units are equivalent, use the same spelling.'
            )
        return conversion


def find_feature(name: str, features: Sequence[Feature]) -> Feature | None:
    """Return the feature that has `name`, or else the only one of which `name` is a synonym."""
    matches = [feature for feature in features if TableHeader(feature.names).find_column(name)]
    synonyms = [feature for feature in features if feature.is_synonym(name)]
    return next(iter(matches or (synonyms if len(synonyms) == 1 else [])), None)


def match_feature_columns(table: TableChunk, features: Sequence[Feature]) -> dict[int, str]:
    """Return the column of each feature that has one, by the feature's index. A synonym must be unambiguous."""
    columns_by_index = {}
    for index, feature in enumerate(features):
        if column := next(filter(None, map(table.find_column, [*feature.names, strip_unit(feature.name)])), None):
            columns_by_index[index] = column
    free_columns = [column for column in table.column_names if column not in columns_by_index.values()]
    for index, feature in enumerate(features):
        synonyms = [column for column in free_columns if find_feature(column, features) == feature]
        if index not in columns_by_index and len(synonyms) == 1:
            columns_by_index[index] = synonyms[0]
    return columns_by_index
