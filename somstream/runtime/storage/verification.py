"""Find the damage in a store or backup. Nothing here writes to the file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from somstream.core.errors import SomstreamError
from somstream.runtime.storage.checkpoints import read_state
from somstream.runtime.storage.checksums import ChecksumError, is_row_intact
from somstream.runtime.storage.chunks import LostChunk
from somstream.runtime.storage.database import CHECKSUMMED_TABLES, Database, build_schema
from somstream.runtime.storage.repair_request import is_damage_error

_MAX_ROW_ID = 2**48
# After a failed read, the next one skips this fraction of the row ids that have failed so far, and at least one.
_SKIP_FRACTION = 0.01
_MAX_LISTED_PERIODS = 20
_SCHEMA_QUERY = "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name"


@dataclass
class DamageReport:
    """`problems` describes the damage, and is empty for an intact file. `lost_chunks` holds the unreadable periods."""

    problems: list[str] = field(default_factory=list)
    lost_chunks: list[LostChunk] = field(default_factory=list)

    def format_lines(self) -> list[str]:
        return self.problems + [f"unreadable: {chunk.format_period()}" for chunk in self.lost_chunks]

    def format_summary(self) -> str:
        lines = self.format_lines()
        omitted_count = len(lines) - _MAX_LISTED_PERIODS
        return "; ".join(lines[:_MAX_LISTED_PERIODS]) + (f"; and {omitted_count} more" if omitted_count > 0 else "")


@contextmanager
def open_read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a file that may be damaged, without migrating it."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)) as connection:
        connection.text_factory = lambda data: data.decode(errors="replace")
        # Without this, SQLite reads nothing from a truncated file.
        connection.execute("PRAGMA writable_schema = ON")
        yield connection


@contextmanager
def suppress_damage_errors(problems: list[str] | None = None) -> Iterator[None]:
    """End the block at an error that a damaged file causes, and append its message to `problems`."""
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError) as error:
        # A damaged length gives a MemoryError or DataError, and a damaged schema an error message that is not UTF-8.
        if type(error) is sqlite3.OperationalError and not is_damage_error(error):
            raise
        if problems is not None:
            problems.append(str(error) or type(error).__name__)


def verify_store(path: Path) -> DamageReport:
    """Check the page structure, the schema and every checksum of one snapshot of the file."""
    report = DamageReport()
    try:
        with suppress_damage_errors(report.problems), open_read_only(path) as connection:
            connection.execute("BEGIN")
            _reject_foreign_database(connection, path)
            for check in (_check_structure, _check_schema, _check_rows, _check_offsets):
                with suppress_damage_errors(report.problems):
                    report.problems += check(connection)
            if report.problems:
                readable_ids = {row[0] for row in iter_intact_rows(connection, "chunks")}
                report.lost_chunks = find_lost_chunks(connection, readable_ids)
    except sqlite3.Error as error:
        raise SomstreamError(f"Cannot read {path}: {error}.") from error
    report.problems = list(dict.fromkeys(report.problems))
    return report


def check_chunk_index(database: Database) -> None:
    """Raise `StorageError` if a read by time could omit a chunk or a column, which no checksum would reveal."""
    totals = "SELECT count(*), sum((id + day + first + last + count) % 1000003), sum(name = 'results') FROM chunks"
    query = f"{totals} NOT INDEXED EXCEPT {totals} INDEXED BY chunks_by_time"
    if database.fetch_scalar(f"SELECT 1 FROM ({query})"):
        raise ChecksumError(database.path, "the index of chunks")
    for key, _ in list(database.iter_verified_rows("notes")):
        if not database.fetch_scalar("SELECT 1 FROM notes WHERE name = ?", key):
            raise ChecksumError(database.path, "the index of notes")


def iter_intact_rows(connection: sqlite3.Connection, table_name: str) -> Iterator[tuple]:
    """Yield every readable row that matches its checksum, if its table has one, and continue past damaged pages."""
    next_row_id = 0
    failed_id_count = 0
    while next_row_id < _MAX_ROW_ID:
        row = None
        with suppress_damage_errors():
            cursor = connection.execute(f"SELECT rowid, * FROM {table_name} WHERE rowid >= ? LIMIT 1", (next_row_id,))
            row = cursor.fetchone()
            if row is None:
                return
        if row and row[0] >= next_row_id and _is_intact(table_name, cursor, row[1:]):
            yield row[1:]
            next_row_id = row[0] + 1
            failed_id_count = 0
        else:
            step = max(int(failed_id_count * _SKIP_FRACTION), 1)
            next_row_id += step
            failed_id_count += step


def find_lost_chunks(connection: sqlite3.Connection, readable_ids: set[int]) -> list[LostChunk]:
    """Return the readable index entries of the chunks that are not in `readable_ids`."""
    lost_chunks = set()
    for direction in ("ASC", "DESC"):
        with suppress_damage_errors():
            for entry in connection.execute(
                f"""SELECT id, name, day, first, last, count FROM chunks INDEXED BY chunks_by_time
                ORDER BY name {direction}, day {direction}"""
            ):
                if entry[0] not in readable_ids and list(map(type, entry)) == [int, str, int, int, int, int]:
                    lost_chunks.add(LostChunk(*entry))
    return sorted(lost_chunks)


def _is_intact(table_name: str, cursor: sqlite3.Cursor, row: tuple) -> bool:
    if table_name == "checkpoints":
        with suppress_damage_errors(), suppress(ValueError):
            read_state(cursor.connection, *row)
            return True
        return False
    return cursor.description[-1][0] != "checksum" or is_row_intact(row)


def _reject_foreign_database(connection: sqlite3.Connection, path: Path) -> None:
    """Another program's database is not damaged, and must not be replaced by a repair."""
    with suppress_damage_errors():
        table_names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if table_names and table_names.isdisjoint(CHECKSUMMED_TABLES):
            raise SomstreamError(f"{path} is not a somstream store.")


def _check_structure(connection: sqlite3.Connection) -> list[str]:
    (result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    return [] if result == "ok" else [result.splitlines()[-1]]


def _check_schema(connection: sqlite3.Connection) -> list[str]:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    with closing(sqlite3.connect(":memory:")) as reference:
        if not build_schema(reference, version):
            return []  # `Database` reports a newer version
        is_equal = all(
            reference.execute(query).fetchall() == connection.execute(query).fetchall()
            for query in (_SCHEMA_QUERY, "PRAGMA application_id")
        )
    return [] if is_equal else [f"the schema is not that of version {version}"]


def _check_rows(connection: sqlite3.Connection) -> list[str]:
    problems: list[str] = []
    for table_name in (*CHECKSUMMED_TABLES, "checkpoints"):
        with suppress_damage_errors(problems):
            cursor = connection.execute(f"SELECT * FROM {table_name}")
            if damaged_count := sum(not _is_intact(table_name, cursor, row) for row in cursor):
                problems.append(f"wrong checksums in {table_name}: {damaged_count:,}")
    return problems


def _check_offsets(connection: sqlite3.Connection) -> list[str]:
    query = "SELECT sink FROM outbox WHERE delivered NOT BETWEEN 0 AND (SELECT ifnull(max(id), 0) FROM chunks)"
    return [f"the offset of sink {key!r} is out of range" for (key,) in connection.execute(query)]
