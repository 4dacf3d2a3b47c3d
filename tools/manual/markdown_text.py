"""Markdown that renders the same in MkDocs and in a repository browser."""

import re


def format_table(column_names: list[str], rows: list[list[str]]) -> str:
    lines = [column_names, ["---"] * len(column_names), *rows]
    return "\n".join("| " + " | ".join(map(format_cell, cells)) + " |" for cells in lines)


def format_cell(text: str) -> str:
    """Return `text` on one line, with the characters escaped that would end the cell, emphasize or start a tag."""
    # Odd parts are code spans.
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [part.replace("<", "&lt;").replace("|", "&#124;").replace("*", r"\*") for part in parts[::2]]
    # No escape of | works in a code span for both renderers.
    return "".join(parts).replace("|", "\N{DIVIDES}")


def format_link(text: str, heading: str) -> str:
    """Return a link to a heading of the same page."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"
