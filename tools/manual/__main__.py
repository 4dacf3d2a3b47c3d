"""Writes the generated pages of the reference: `python -m tools.manual`. With `--check`, fails if one is out of date.

The pages are committed, so that a repository browser shows them.
"""

import sys
from pathlib import Path

from tools.manual.command_reference import format_command_reference
from tools.manual.config_reference import format_config_reference
from tools.manual.python_reference import format_python_reference

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "docs" / "reference"
HEADER = "<!-- Generated from the code by `python3 tools/dev.py docs`. Do not edit. -->"
PAGE_FORMATTERS = {
    "configuration.md": format_config_reference,
    "commands.md": format_command_reference,
    "python.md": format_python_reference,
}


def main() -> None:
    for file_name, format_page in PAGE_FORMATTERS.items():
        path = REFERENCE_DIRECTORY / file_name
        text = f"{format_page()}\n\n{HEADER}\n"
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path} is out of date. Run `python3 tools/dev.py docs`, and commit the result.")


if __name__ == "__main__":
    main()
