"""The backup file: lines of JSON, compressed with gzip.

    {"format": "rayloom-backup", "format_version": 1, "schema": "3", "created": "2026-..."}
    {"table": "facts", "columns": ["name"]}
    ["had_key"]
    {"table": ...}
    {"rows": {"facts": 1, ...}}

A row holds its values as the database does, so a JSON column is a string that is never parsed.
Bytes are written as {"base64": "..."}. The last line and gzip's checksum show that a file is whole.
"""

import base64
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple, TypeGuard

from deployments.control.store.backups.errors import BackupError

_FORMAT = "rayloom-backup"
_FORMAT_VERSION = 1
_GZIP_MAGIC = b"\x1f\x8b"
_SQLITE_MAGIC = b"SQLite format 3\0"
_MOST_HEADER_BYTES = 4096
# Higher levels take several times as long, and the snapshot stays open meanwhile.
_COMPRESSION_LEVEL = 3
_TRUNCATED = "the backup is truncated: it ends before its last line"

RowCounts = dict[str, int]
"""The number of rows, by table name."""


class TableRows(NamedTuple):
    """One table of a backup. Its rows must be read before the next table is."""

    name: str
    columns: list[str]
    rows: Iterable[Sequence[Any]]


def write_backup(output: IO[bytes], schema: str, tables: Iterable[TableRows]) -> RowCounts:
    """Writes a row at a time. If `tables` raises, the file lacks its last line."""
    counts: RowCounts = {}
    encoder = json.JSONEncoder(default=_encode_bytes)
    with gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, output) as file:

        def write_line(value: Any) -> None:
            file.write(encoder.encode(value).encode() + b"\n")

        header = {"format": _FORMAT, "format_version": _FORMAT_VERSION, "schema": schema}
        write_line(header | {"created": datetime.now(UTC).isoformat(timespec="seconds")})
        for table in tables:
            write_line({"table": table.name, "columns": table.columns})
            counts[table.name] = 0
            for row in table.rows:
                write_line(list(row))
                counts[table.name] += 1
        write_line({"rows": counts})
    return counts


class BackupReader:
    """Reads a file that can seek, from its start. Raises BackupError for any fault in the file."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        _require_gzip(file.read(len(_SQLITE_MAGIC)))
        file.seek(0)
        self._lines = gzip.GzipFile(mode="rb", fileobj=file)
        header = self._read_header()
        self.schema = str(header.get("schema"))
        self.created = str(header.get("created"))
        self._counts: RowCounts = {}
        self._next: Any = None

    def tables(self) -> Iterator[TableRows]:
        """Yields each table, and checks after the last one that the file was whole."""
        self._advance()
        while isinstance(self._next, dict) and "table" in self._next:
            name = self._next["table"]
            columns = self._next.get("columns")
            if not _are_names(columns) or not _are_names([name]) or name in self._counts:
                raise _damaged("the line that starts a table is not valid")
            rows = self._rows(name, len(columns))
            yield TableRows(name, columns, rows)
            for _ in rows:  # Skips the rows that the caller has not read.
                pass
        if self._next != {"rows": self._counts}:
            raise _damaged("its rows are not as many as its last line says")
        # gzip compares its checksum only when it is asked to read past the end.
        with _explain_damage():
            if self._lines.read(1):
                raise _damaged("it goes on after its last line")

    def read_through(self) -> None:
        for _ in self.tables():
            pass

    def _rows(self, table: str, width: int) -> Iterator[list[Any]]:
        self._counts[table] = 0
        self._advance()
        while isinstance(self._next, list):
            if len(self._next) != width:
                raise _damaged(f"a row of {table} does not have {width} values")
            with _explain_damage():
                row = [_decode_value(value) for value in self._next]
            self._counts[table] += 1
            yield row
            self._advance()

    def _advance(self) -> None:
        with _explain_damage():
            line = self._lines.readline()
            if not line:
                raise BackupError(_TRUNCATED)
            self._next = json.loads(line)

    def _read_header(self) -> dict[str, Any]:
        with _explain_damage():
            line = self._lines.readline(_MOST_HEADER_BYTES)
        try:
            header = json.loads(line)
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict) or header.get("format") != _FORMAT:
            raise BackupError("the file is not a Rayloom backup")
        version = header.get("format_version")
        if version != _FORMAT_VERSION:
            raise BackupError(
                f"the backup has format {version}, from a newer release. "
                f"This release reads format {_FORMAT_VERSION}"
            )
        return header


def _require_gzip(start: bytes) -> None:
    if start.startswith(_GZIP_MAGIC):
        return
    if not start:
        raise BackupError("the file is empty")
    if start == _SQLITE_MAGIC:
        raise BackupError(
            "the file is a SQLite database, and not a backup. "
            "Point RAYLOOM_DATABASE_URL at it, and run `rayloom backup`"
        )
    raise BackupError("the file is not a Rayloom backup, which is compressed with gzip")


def _are_names(names: Any) -> TypeGuard[list[str]]:
    return isinstance(names, list) and bool(names) and all(isinstance(name, str) for name in names)


def _encode_bytes(value: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(value).decode()}


def _decode_value(value: Any) -> Any:
    if isinstance(value, dict | list):
        return base64.b64decode(dict(value)["base64"], validate=True)
    return value


def _damaged(cause: str) -> BackupError:
    return BackupError(f"the backup is damaged: {cause}")


@contextmanager
def _explain_damage() -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise BackupError(_TRUNCATED) from error
    except (gzip.BadGzipFile, zlib.error, ValueError, KeyError, TypeError) as error:
        raise _damaged(str(error)) from error
