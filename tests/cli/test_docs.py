"""Check that the manual's examples run. The strict MkDocs build in `tools/dev.py lint` checks its links."""

import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from typer import Context
from typer.main import get_command
from typer.testing import CliRunner

from somstream.cli.app import app
from somstream.config import Config
from somstream.water.config.stations import merge_settings
from tools.manual.command_reference import iter_commands
from tools.manual.config_reference import ConfigReference, get_key_descriptions

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]
# A TOML example shows only some keys, so it is merged into these streams.
BASE_STREAMS = {
    "bay": {"kind": "water", "scale": "estuary", "variables": {"chl": "ug/L", "do": "mg/L", "temp": "degC"}},
    "lab": {"kind": "meg", "classes": {"left": 1, "right": 2}},
}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def parametrize_pages(*languages):
    """Run a test for each page that has a block in one of `languages`, or without any for every page."""
    pages = [page for page in PAGES if not languages or any(find_code_blocks(page, name) for name in languages)]
    return pytest.mark.parametrize("page", pages, ids=[str(page.relative_to(REPOSITORY_ROOT)) for page in pages])


def run_shell_script(script):
    """Run each `somstream` line in this process, which saves its imports, and the lines between them in bash."""
    for part in re.split(r"^(somstream .*)$", script, flags=re.MULTILINE):
        if not part.startswith("somstream "):
            subprocess.run(["bash", "-ec", part], check=True)
            continue
        command_line, _, output_path = part.partition(" > ")
        result = CliRunner().invoke(app, shlex.split(command_line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        if output_path:
            Path(output_path).write_text(result.stdout, encoding="utf-8")


@parametrize_pages("python", "sh")
def test_examples_run_in_empty_directory(page, tmp_path, monkeypatch):
    """Run a page's Python blocks as one program, then its shell blocks as one script.

    `console` and `py` blocks are skipped, because they need a running daemon.
    """
    monkeypatch.chdir(tmp_path)
    exec("\n".join(find_code_blocks(page, "python")), {})
    run_shell_script("\n".join(find_code_blocks(page, "sh")))


@parametrize_pages("toml")
def test_config_examples_are_valid(page, tmp_path):
    for config_text in find_code_blocks(page, "toml"):
        for file_name in re.findall(r'(?:file|mask|stations) = "(.+?)"', config_text):
            (tmp_path / file_name).parent.mkdir(exist_ok=True)
            (tmp_path / file_name).touch()
        settings = merge_settings({"streams": BASE_STREAMS}, tomllib.loads(config_text))
        assert Config.model_validate(settings, context={"config_directory": tmp_path}).streams


def test_documented_subcommands_and_options_exist():
    root_command = get_command(app)
    for page in PAGES:
        # Prefix the commands in `console` blocks with a backtick, so that they match like inline code.
        console_text = "".join(find_code_blocks(page, "console")).replace("\\\n", "").replace("somstream", "`somstream")
        for command_line in re.findall(r"`somstream ([a-z][^`\n#|>]*)", page.read_text() + console_text):
            command = root_command
            words = command_line.split()
            while hasattr(command, "commands") and words:
                assert words[0] in command.commands, (page, command_line)
                command = command.commands[words.pop(0)]
            options = {name for parameter in command.params for name in parameter.opts + parameter.secondary_opts}
            assert set(re.findall(r"--[a-z-]+", command_line)) <= options | {"--help"}, (page, command_line)


def test_every_config_key_has_a_description():
    reference = ConfigReference()
    reference.format_page()
    assert {"WaterConfig", "MegConfig", "SpikeTestConfig"} <= reference.sections.keys()
    for class_name in ["Config", *reference.sections]:
        for key, description in get_key_descriptions(reference.classes[class_name]).items():
            assert description, f"{class_name}.{key} needs a docstring below it."


def test_every_command_parameter_has_a_description():
    for context in iter_commands(Context(get_command(app))):
        for parameter in context.command.params:
            assert parameter.help or parameter.hidden, (context.info_name, parameter.name)


@parametrize_pages()
def test_named_source_files_exist(page):
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text()):
        assert (REPOSITORY_ROOT / path).exists() or (REPOSITORY_ROOT / "somstream" / path).exists(), path
