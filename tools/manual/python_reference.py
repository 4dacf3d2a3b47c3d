"""The reference of the Python API, from signatures and numpydoc docstrings."""

import inspect
import pkgutil
from collections.abc import Iterator

import griffe

import somstream
from tools.manual.markdown_text import format_link, format_table

INTRODUCTION = """# Python API

The [library tutorial](../tutorials/library.md) shows these in use, and [Maps](maps.md) and [Fields](fields.md) describe
the methods. `InputError` and `ConfigError`, from `somstream.core.errors`, are subclasses of `ValueError`."""
# SOM is first, because the methods that the maps share are documented under the first class that has them.
NAMES_BY_MODULE = {
    "somstream": sorted(somstream.__all__, key=lambda name: name != "SOM"),
    "somstream.runtime.bridges.decisions": ["Decision"],
    "somstream.files.models": ["ModelFile", "save_model", "load_model", "load_plain"],
    "somstream.models.views": ["u_matrix", "directional_u_matrix"],
    "somstream.models.labelling": [
        "by_votes",
        "cluster_by_kmeans",
        "cluster_by_ward",
        "label_by_references",
        "check_against_ward",
    ],
    "somstream.fields.wire": ["field_image", "uncertainty_image", "class_image"],
    "somstream.core.packing": ["unpack"],
}


def format_signature(name: str, function) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def format_docstring(documented_object) -> list[str]:
    """Return the summary, and then each further paragraph or section."""
    paragraphs = []
    for section in griffe.Docstring(inspect.getdoc(documented_object) or "").parse("numpy", warnings=False):
        kind = section.kind.value
        if kind == "text":
            paragraphs += section.value.split("\n\n")
        elif kind == "examples":
            paragraphs += [f"```pycon\n{text}\n```" if part.value == kind else text for part, text in section.value]
        elif kind == "admonition":
            paragraphs.append(section.value.description)
        else:
            rows = [[format_item_name(item), str(item.annotation or ""), item.description] for item in section.value]
            paragraphs.append(format_table([kind.capitalize(), "Type", "Description"], rows))
    return paragraphs


def format_item_name(item) -> str:
    return f"`{item.name}`" if getattr(item, "name", "") else ""


def iter_methods(public_class: type) -> Iterator[tuple[str, object]]:
    """Yield the public, documented methods that somstream defines."""
    for name, method in inspect.getmembers(public_class, inspect.isroutine):
        method = inspect.unwrap(method)
        if not name.startswith("_") and method.__doc__ and getattr(method, "__module__", "").startswith("somstream"):
            yield name, method


def format_python_reference() -> str:
    summary_rows = []
    sections = []
    # The heading of each method that is already documented, so that subclasses link to it.
    method_headings = {}
    for module_name, names in NAMES_BY_MODULE.items():
        for name in names:
            public_object = pkgutil.resolve_name(f"{module_name}:{name}")
            summary, *details = format_docstring(public_object)
            summary_rows.append([format_link(f"`{name}`", name), summary])
            sections += [f"## {name}", format_signature(f"{module_name}.{name}", public_object), summary, *details]
            methods = list(iter_methods(public_object)) if inspect.isclass(public_object) else []
            links = [format_link(f"`{key}`", method_headings[item]) for key, item in methods if item in method_headings]
            if links:
                sections.append(f"It shares the methods {', '.join(links)}.")
            for method_name, method in methods:
                if method not in method_headings:
                    method_headings[method] = f"{name}.{method_name}"
                    sections += [f"### {name}.{method_name}", format_signature(method_name, method)]
                    sections += format_docstring(method)
    return "\n\n".join([INTRODUCTION, format_table(["Name", "Purpose"], summary_rows), *sections])
