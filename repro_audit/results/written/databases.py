"""Reads a SQLite or DuckDB file that a run wrote as columns, so that the timings in it can be left out.

A script often adds its rows to those of earlier runs. Only the added rows are then its result, with their ids counted
from where the earlier ones ended.
"""

import importlib
import os
import re
import tempfile
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from repro_audit.storage.tensor import Bundle

# A larger one is compared by digest.
MAX_BYTES = 1 << 26
_SQLITE = b"SQLite format 3\0"
_SIGNATURE = re.compile(_SQLITE + rb"|.{8}DUCK", re.DOTALL)
_SQLITE_TABLES = "SELECT 'main', name FROM sqlite_master WHERE type = 'table'"
_DUCKDB_TABLES = "SELECT schema_name, table_name FROM duckdb_tables() ORDER BY ALL"
# What follows a database's name in that of its write-ahead log.
LOG_SUFFIXES = ("-wal", ".wal")

# The content of the file and of its log, by the suffix of each.
Snapshot = dict[str, bytes]


class _Table(NamedTuple):
    titles: list[str]
    rows: list[tuple[Any, ...]]
    # The column of its integer primary key.
    key: int | None
    schema_version: int | None


def is_database(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))


def is_database_file(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return is_database(file.read(len(_SQLITE)))
    return False


def snapshot_of(path: str) -> Snapshot | None:
    """None if it is no database, or too large."""
    with suppress(OSError):
        if is_database_file(path):
            suffixes = [suffix for suffix in ("", *LOG_SUFFIXES) if os.path.isfile(path + suffix)]
            if sum(os.path.getsize(path + suffix) for suffix in suffixes) <= MAX_BYTES:
                return {suffix: Path(path + suffix).read_bytes() for suffix in suffixes}
    return None


def read_database(path: Path, before: Snapshot | None, scratch: Path, dropped: Collection[str]) -> Bundle | None:
    """None if it is too large or cannot be read. `before` is what it held when the run first opened it.

    A table that was made anew counts in full, even if it starts with its earlier rows. The script may drop `dropped`.
    """
    from repro_audit.results.written.columns import put_cells
    from repro_audit.storage.tensor import Bundle

    if not (after := snapshot_of(str(path))) or (tables := _tables(after, scratch)) is None:
        return None
    earlier = (_tables(before, scratch) if before else None) or {}
    for name in earlier.keys() & tables.keys() & set(dropped):
        # The script may drop it only on request, which SQLite's count of changes to the schema shows.
        if earlier[name].schema_version is None or earlier[name].schema_version != tables[name].schema_version:
            del earlier[name]
    added = {name: _added(table, earlier.get(name)) for name, table in tables.items()}
    # An id in `runs` is called `run_id` in other tables.
    last_ids = {f"{form}_id": last for name, (_, last) in added.items() for form in (name, name.removesuffix("s"))}
    bundle = Bundle(str(path), {})
    for name, (rows, last_id) in added.items():
        for index, title in enumerate(tables[name].titles):
            cells = [row[index] for row in rows]
            start = last_id if index == tables[name].key else last_ids.get(title, 0)
            if start and all(isinstance(cell, int) and cell > start for cell in cells):
                cells = [cell - start for cell in cells]
            put_cells(bundle, f"{name}.{title}", cells)
    return bundle if tables else None


def _added(table: _Table, earlier: _Table | None) -> tuple[list[tuple[Any, ...]], int]:
    """The rows that are the run's own, and the id after which theirs were given out."""
    if not earlier or not earlier.rows or earlier.titles != table.titles:
        return table.rows, 0
    count = len(earlier.rows)
    rows = (table.rows[count:] if table.rows[:count] == earlier.rows else None) or table.rows
    last = earlier.rows[-1][table.key] if table.key is not None else None
    return rows, last if rows and isinstance(last, int) and rows[0][table.key or 0] == last + 1 else 0


def _tables(snapshot: Snapshot, scratch: Path) -> dict[str, _Table] | None:
    """Those of a copy, since opening a database applies its log to it."""
    is_sqlite = snapshot[""].startswith(_SQLITE)
    engine = importlib.import_module("sqlite3" if is_sqlite else "duckdb")
    options = {} if is_sqlite else {"config": {"enable_external_access": False}}
    with tempfile.TemporaryDirectory(dir=scratch) as folder, suppress(engine.Error):
        for suffix, content in snapshot.items():
            Path(folder, f"copy.db{suffix}").write_bytes(content)
        with closing(engine.connect(f"{folder}/copy.db", **options)) as connection:
            listed = connection.execute(_SQLITE_TABLES if is_sqlite else _DUCKDB_TABLES).fetchall()
            paths = ([name] if schema == "main" else [schema, name] for schema, name in listed)
            version = connection.execute("PRAGMA schema_version").fetchone()[0] if is_sqlite else None
            own = (path for path in paths if not path[0].startswith("sqlite_"))
            return {".".join(path): _table(connection, path, version) for path in own}
    return None


def _table(connection: Any, path: list[str], schema_version: int | None) -> _Table:
    quoted = ".".join('"' + part.replace('"', '""') + '"' for part in path)
    cursor = connection.execute(f"SELECT * FROM {quoted}")
    titles, rows = [column[0] for column in cursor.description], cursor.fetchall()
    columns = connection.execute(f"PRAGMA table_info({quoted})").fetchall()
    keys = [(title, kind) for _, title, kind, _, _, is_key in columns if is_key]
    key = titles.index(keys[0][0]) if len(keys) == 1 and "INT" in keys[0][1].upper() else None
    return _Table(titles, rows, key, schema_version)
