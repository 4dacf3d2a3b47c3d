"""The reference of config keys: types and defaults from the JSON schema, descriptions from attribute docstrings."""

import ast
import inspect
import json
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from somstream.config import Config
from somstream.core.config_base import ConfigSection
from tools.manual.markdown_text import format_link, format_table

INTRODUCTION = """# Config keys

A config is one TOML file. `somstream init` prints one, and `somstream check CONFIG` validates it. Unknown keys are
errors, and paths are relative to the file. A key that ends in `_s`, `_h`, `_m` or `_hz` is in seconds, hours, meters or
hertz. A list of names may be written as a single name. Sections marked (water) or (meg) go under `[streams.NAME]`.

`${VAR}` in any string is replaced by that environment variable; write `$${` for a literal `${`. Each secret can instead
be read from a file, as in `password_file = "/run/secrets/mqtt"`."""
STREAM_TITLES = {"water": "water", "meg": "MEG"}
TYPE_NAMES = {"object": "table", "array": "list", "date-time": "date or time", "password": "secret"}
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def iter_section_classes(base_class: type = ConfigSection) -> Iterator[type[ConfigSection]]:
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from iter_section_classes(subclass)


@cache
def read_attribute_docstrings(section_class: type) -> dict[str, str]:
    """Return the docstring below each annotated attribute. pydantic can read them too, but at every start."""
    class_node = ast.parse(inspect.getsource(section_class)).body[0]
    return {
        node.target.id: next_node.value.value
        for node, next_node in pairwise(class_node.body)
        if isinstance(node, ast.AnnAssign) and isinstance(next_node, ast.Expr)
    }


def get_key_descriptions(section_class: type[ConfigSection]) -> dict[str, str]:
    """Return each key's own or inherited description, which is empty if it has none."""
    docstrings = {}
    for base_class in reversed(section_class.__mro__):
        if issubclass(base_class, ConfigSection):
            docstrings |= read_attribute_docstrings(base_class)
    return {field.alias or name: docstrings.get(name, "") for name, field in section_class.model_fields.items()}


class ConfigReference:
    """Documents each section class once, under the first key path that leads to it."""

    def __init__(self) -> None:
        self.root_schema = Config.model_json_schema()
        self.classes = {section_class.__name__: section_class for section_class in iter_section_classes()}
        self.headings: dict[str, str] = {}
        self.sections: dict[str, str] = {}

    def format_page(self) -> str:
        top_level_table = self.format_keys(self.root_schema, "", "")
        return "\n\n".join([INTRODUCTION, top_level_table, *map(self.sections.get, self.headings)])

    def format_keys(self, schema: dict, key_path: str, stream_kind: str) -> str:
        rows = []
        for key, description in get_key_descriptions(self.classes[schema["title"]]).items():
            key_schema = schema["properties"][key]
            type_text = self.format_type(key_schema, f"{key_path}.{key}".lstrip("."), stream_kind)
            default = key_schema.get("default")
            default_text = "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"
            rows.append([f"`{key}`", type_text, default_text, description])
            if key in schema.get("required", ()) or "const" in key_schema:
                rows[-1][2] = "required"
        return format_table(["Key", "Type", "Default", "Description"], rows)

    def format_type(self, schema: dict, key_path: str, stream_kind: str) -> str:
        if "$ref" in schema:
            heading = self.add_section(schema["$ref"].rpartition("/")[2], key_path, stream_kind)
            return format_link(heading if key_path == "streams.NAME" else "section", heading)
        if alternatives := schema.get("anyOf") or schema.get("oneOf"):
            alternatives = [item for item in alternatives if item.get("type") != "null"]
            return " or ".join(self.format_type(item, key_path, stream_kind) for item in alternatives)
        if "enum" in schema or "const" in schema:
            return ", ".join(f"`{json.dumps(value)}`" for value in schema.get("enum") or [schema["const"]])
        if "prefixItems" in schema:
            return f"pair of {schema['prefixItems'][0]['type']}s"
        if "items" in schema:
            return f"list of {self.format_type(schema['items'], key_path, stream_kind)}"
        for value_schema in [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]:
            if isinstance(value_schema, dict):
                return f"table of {self.format_type(value_schema, f'{key_path}.NAME', stream_kind)}"
        type_name = schema.get("format", schema["type"])
        bounds = [
            f"{symbol}\N{NO-BREAK SPACE}{schema[key]:,.10g}" for key, symbol in BOUND_SYMBOLS.items() if key in schema
        ]
        return f"{TYPE_NAMES.get(type_name, type_name)} {', '.join(bounds)}".strip()

    def add_section(self, class_name: str, key_path: str, stream_kind: str) -> str:
        """Format the section of a class unless it exists, and return its heading."""
        if class_name in self.headings:
            return self.headings[class_name]
        schema = self.root_schema["$defs"][class_name]
        heading = f"`{key_path}` ({stream_kind})" if stream_kind else f"`{key_path}`"
        level = "###" if stream_kind or "." in key_path else "##"
        if key_path == "streams.NAME":
            stream_kind = schema["properties"]["kind"]["const"]
            heading = f"A {STREAM_TITLES[stream_kind]} stream"
            level = "##"
            key_path = ""
        self.headings[class_name] = heading
        self.sections[class_name] = f"{level} {heading}\n\n{self.format_keys(schema, key_path, stream_kind)}"
        return heading


def format_config_reference() -> str:
    return ConfigReference().format_page()
