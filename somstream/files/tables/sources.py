"""Identify a file's format from its first bytes, and open it as lines of text. Expand zip archives."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import chardet
from python_calamine import CalamineError

from somstream.core.errors import InputError
from somstream.files.tables.line_source import LineSource
from somstream.files.tables.workbooks import open_sheets

InputPath = Path | zipfile.Path

MAX_TEXT_BYTES = 4 * 2**30
MAX_WORKBOOK_BYTES = 2**30
MAX_LINE_BYTES = 2**20
MAX_ARCHIVE_MEMBERS = 10_000

_SIGNATURE_BYTES = 512
_CHARACTERS_PER_READ = 2**16
_ZIP_MAGIC = b"PK\x03\x04"  # also .xlsx and .ods
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # .xls
_GZIP_MAGIC = b"\x1f\x8b"
_WORKBOOK_MEMBERS = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})
_SCIENTIFIC_FORMAT_SIGNATURES = {
    "Parquet": rb"PAR1",
    "NetCDF": rb"CDF[\x01\x02\x05]|\x89HDF",
    "Sea-Bird": rb"\* ?Sea-Bird",
}
_UNSUPPORTED_FORMAT_SIGNATURES = {
    "an HTML page": rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|table)",
    "an XML document": rb"(\xef\xbb\xbf)?\s*<\?xml",
    "a JSON document": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
    "a PDF document": rb"%PDF-",
    "an SQLite database": rb"SQLite format 3",
    "an Access database": rb"(?s).{4}Standard (Jet|ACE) DB",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an R data file": rb"RD[AX]\d\n|X\n\0\0\0",
    "an Arrow file": rb"ARROW1\0",
    "an image": rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*",
    "an archive other than zip or gzip": rb"(?s)7z\xbc\xaf|Rar!\x1a|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar",
}
_READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error, zipfile.BadZipFile, CalamineError, NotImplementedError)

# A table has too few letters for the other legacy encodings to be told from Windows-1252.
_DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class NotATableError(InputError):
    """A file is empty, or has a format that holds no table."""


def expand_archives(paths: Sequence[Path]) -> list[InputPath]:
    """Return `paths` with each zip archive replaced by its members, in the order of their names."""
    expanded_paths: list[InputPath] = []
    for path in paths:
        with _translate_read_errors(path), path.open("rb") as file:
            member_names = _list_members(path, file) if file.read(4) == _ZIP_MAGIC else None
        if member_names is None:
            expanded_paths.append(path)
        else:
            archive = zipfile.Path(path)
            expanded_paths += [archive / name for name in member_names]
    return expanded_paths


def open_sources(path: InputPath, encoding: str | None = None) -> list[LineSource]:
    """Return one source per non-empty sheet of a workbook, or else one source. `encoding` overrides detection."""
    with _open_bytes(path) as file:
        signature = file.read(_SIGNATURE_BYTES)
        if signature.startswith(_ZIP_MAGIC) and (member_names := _list_members(path, file)) is not None:
            if len(member_names) != 1 or not isinstance(path, Path):
                raise NotATableError(
                    f"{path} is a zip archive of {len(member_names)} files. Extract the table from it."
                )
            return open_sources(zipfile.Path(path, member_names[0]), encoding)
        file.seek(0)
        if signature.startswith((_ZIP_MAGIC, _OLE_MAGIC)):
            return open_sheets(file, path.suffix)
        if format_name := _match_signature(_SCIENTIFIC_FORMAT_SIGNATURES, signature):
            from somstream.files.tables.scientific_formats import open_scientific_table

            return [open_scientific_table(format_name, str(path), partial(_open_bytes, path))]
        if format_name := _match_signature(_UNSUPPORTED_FORMAT_SIGNATURES, signature):
            raise NotATableError(f"{path} is {format_name}, which somstream does not read. Export the table as CSV.")
        byte_count, block = _scan_text(path, file)
    encoding = (
        encoding or chardet.detect(block, max_bytes=MAX_LINE_BYTES, include_encodings=_DETECTED_ENCODINGS)["encoding"]
    )
    return [LineSource(None, partial(_iter_text_lines, path, encoding or "utf-8"), byte_count)]


@contextmanager
def _translate_read_errors(path: InputPath) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"the file is corrupt, truncated or not a table ({error})"
        raise InputError(f"cannot read {path}: {reason}.") from error


@contextmanager
def _open_bytes(path: InputPath) -> Iterator[Any]:
    """Open a file or an archive member for reading, and decompress gzip."""
    with _translate_read_errors(path), path.open("rb") as file:
        is_gzip = file.read(2) == _GZIP_MAGIC
        file.seek(0)
        yield gzip.GzipFile(fileobj=file) if is_gzip else file


def _match_signature(patterns_by_format: dict[str, bytes], signature: bytes) -> str | None:
    return next((name for name, pattern in patterns_by_format.items() if re.match(pattern, signature)), None)


def _list_members(path: InputPath, file: IO[bytes]) -> list[str] | None:
    """Return the names of a zip archive's files, without hidden ones. Return None for a workbook."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if any(member.filename in _WORKBOOK_MEMBERS for member in members):
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: the workbook is over 1 GiB uncompressed. Save it as CSV.")
        return None
    if len(members) > MAX_ARCHIVE_MEMBERS or sum(member.file_size for member in members) > MAX_TEXT_BYTES:
        raise InputError(f"{path} holds over {MAX_ARCHIVE_MEMBERS:,} files or 4 GiB. Extract the tables from it.")
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path} is an encrypted zip archive. Extract the tables from it.")
    return sorted(
        member.filename for member in members if not member.is_dir() and not re.search(r"(^|/)\.[^/]", member.filename)
    )


def _scan_text(path: InputPath, file: IO[bytes]) -> tuple[int, bytes]:
    """Return the size in bytes, and the first block that is not ASCII, or else the last block.

    Raise `InputError` for a file beyond the limits, before any of its rows is used.
    """
    byte_count = 0
    retained_block = b""
    while block := file.read(MAX_LINE_BYTES):
        byte_count += len(block)
        retained_block = block if retained_block.isascii() else retained_block
        if byte_count > MAX_TEXT_BYTES:
            raise InputError(f"{path} holds over 4 GiB of text. Split it into several files.")
        if len(block) == MAX_LINE_BYTES and b"\n" not in block and b"\r" not in block:
            raise NotATableError(f"{path} has a line of over 1 MiB, so it is not a table.")
    return byte_count, retained_block


def _iter_text_lines(path: InputPath, encoding: str) -> Iterator[str]:
    return chain.from_iterable(_iter_line_lists(path, encoding))


def _iter_line_lists(path: InputPath, encoding: str) -> Iterator[list[str]]:
    with _open_bytes(path) as file, io.TextIOWrapper(file, encoding, "replace") as text:
        yield [text.readline().removeprefix("\ufeff")]
        while lines := text.readlines(_CHARACTERS_PER_READ):
            yield lines
