"""The reference of commands, from the same definitions as `--help`."""

from collections.abc import Iterator
from enum import Enum

from typer import Context
from typer.main import get_command

from somstream.cli.app import app
from tools.manual.markdown_text import format_link, format_table

INTRODUCTION = """# Commands

`somstream COMMAND --help` prints the same descriptions. The exit status is 0 on success, 2 for bad usage or a bad
config, and 1 otherwise."""


def iter_commands(context: Context) -> Iterator[Context]:
    """Yield the context of each command that has no subcommands."""
    subcommands = getattr(context.command, "commands", {})
    if not subcommands:
        yield context
    for name, command in subcommands.items():
        yield from iter_commands(Context(command, parent=context, info_name=name))


def get_parameter_name(parameter) -> str:
    if parameter.param_type_name == "option":
        return ", ".join(f"`{name}`" for name in parameter.opts + parameter.secondary_opts)
    return f"`{(parameter.metavar or parameter.name.upper()).replace(' | ', ' or ')}`"


def format_parameter(parameter, context: Context) -> list[str]:
    value_type = "" if getattr(parameter, "is_flag", False) else parameter.display_type_rich(context)
    default = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
    default_text = "" if default is None or default is False or default == "" else f"`{default}`"
    description = parameter.help or ""
    if parameter.envvar:
        description += f" Also read from `{parameter.envvar}`."
    return [
        get_parameter_name(parameter),
        (value_type or "").strip("<>").replace("|", ", "),
        "required" if parameter.required else default_text,
        description,
    ]


def format_command_reference() -> str:
    summary_rows = []
    sections = []
    for context in iter_commands(Context(get_command(app))):
        name = f"{context.parent.info_name or ''} {context.info_name}".strip()
        parameters = [parameter for parameter in context.command.params if not parameter.hidden]
        arguments = [get_parameter_name(item).strip("`") for item in parameters if item.param_type_name == "argument"]
        rows = [format_parameter(parameter, context) for parameter in parameters]
        summary_rows.append([format_link(f"`{name}`", name), context.command.help.split(". ")[0].rstrip(".")])
        sections += [
            f"## {name}",
            f"```text\n{' '.join(['somstream', name, *arguments])} [OPTIONS]\n```",
            context.command.help.replace("<", "&lt;"),
            format_table(["Argument", "Value", "Default", "Description"], rows),
        ]
    return "\n\n".join([INTRODUCTION, format_table(["Command", "Purpose"], summary_rows), *sections])
