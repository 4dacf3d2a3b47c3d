"""The `console` subcommand: show a running stream or a model file in a window, or save a screenshot."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from somstream.cli.common import StreamOption
from somstream.core.errors import ConfigError

app = typer.Typer()

_DEFAULT_SCREENSHOT_SIZE = (1600, 900)
_MODEL_FILE_MAGIC = b"SOMS"


class ThemeName(StrEnum):
    dark = "dark"
    light = "light"


@app.command("console", rich_help_panel="Run")
def show_console(
    path: Annotated[Path, typer.Argument(metavar="CONFIG", help="The TOML config file, or a model file from `train`.")],
    stream_name: StreamOption = None,
    screenshot_path: Annotated[
        Path | None,
        typer.Option("--screenshot", metavar="PNG", help="Save the current state and exit. Requires no display."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The size in pixels. Default for a screenshot: 1600x900.")
    ] = None,
    theme: Annotated[ThemeName | None, typer.Option(help="Default: the last theme used.")] = None,
) -> None:
    """Watch a running stream in a window, or explore and label a model file."""
    from somstream.config import load_config
    from somstream.console.launch import require_gui

    size_px = _parse_window_size(size) if size else None
    config = None if _is_model_file(path) else load_config(path)
    stream_name = config.get_stream(stream_name or next(iter(config.streams), None))[0] if config else ""
    require_gui(offscreen=screenshot_path is not None)

    from somstream.console.application import run_console, save_screenshot
    from somstream.console.model.file_source import ModelFileDataSource
    from somstream.console.model.stream_directory import StreamDirectory

    with StreamDirectory(config, stream_name) if config else ModelFileDataSource(path) as source:
        if screenshot_path:
            save_screenshot(source, screenshot_path, size_px or _DEFAULT_SCREENSHOT_SIZE, theme or "")
        else:
            run_console(source, size=size_px, theme=theme or "")


def _is_model_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".som" or file.read(len(_MODEL_FILE_MAGIC)) == _MODEL_FILE_MAGIC


def _parse_window_size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d{3,4})[x×X](\d{3,4})", text):
        width, height = map(int, match.groups())
        if 900 <= width <= 7680 and 560 <= height <= 4320:
            return width, height
    raise ConfigError(f'--size: "{text}" is not a size from 900x560 to 7680x4320, such as 1920x1080.')
