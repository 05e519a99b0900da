"""A file's content, in chunks, and what the file counts for in its key's storage quota."""

import time

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, func, select, update

from deployments.contracts.files import TRANSFER_BYTES
from deployments.control.store import storage
from deployments.control.store.queries import upsert
from deployments.control.store.tables import batches, file_chunks, files

# Small, because a backup holds dozens of rows in memory.
_CHUNK_BYTES = 256 * 1024
# An empty file takes room too.
_ROW_BYTES = 256
_BYTES_DELETED_PER_SWEEP = 64 * 2**20
_FILES_DELETED_PER_SWEEP = 100

IS_READ_BY_A_BATCH = exists().where(
    batches.c.input_file_id == files.c.id, batches.c.lease_ends.is_not(None)
)


def _file_bytes(connection: Connection) -> ColumnElement[int]:
    return func.coalesce(files.c.bytes + _ROW_BYTES, 0)


FILES = storage.Source(files.c.id, files.c.key_id, _file_bytes)


def create(connection: Connection, file_id: str, key_id: str) -> None:
    """Adds an empty file that its key cannot see yet, unless the file exists."""
    row = {"id": file_id, "key_id": key_id, "bytes": 0, "position": time.time_ns()}
    connection.execute(upsert(connection.engine, files).values(row).on_conflict_do_nothing())


def append(connection: Connection, file_id: str, start: int, data: bytes) -> bool:
    """Returns False, and does nothing, unless the file is `start` bytes long."""
    grow = update(files).where(files.c.id == file_id, files.c.bytes == start)
    if connection.execute(grow.values(bytes=start + len(data))).rowcount == 0:
        return False
    for offset in range(0, len(data), _CHUNK_BYTES):
        chunk = data[offset : offset + _CHUNK_BYTES]
        row = {"file_id": file_id, "start": start + offset, "data": chunk}
        connection.execute(file_chunks.insert(), row)
    storage.count(connection, FILES, [file_id])
    return True


def publish(
    connection: Connection, file_id: str, purpose: str, filename: str, created: int, expires: int
) -> bool:
    """Shows the file to its key. Returns False if there is no such file."""
    values = {"purpose": purpose, "filename": filename, "created": created, "expires": expires}
    is_the_file = and_(files.c.id == file_id, files.c.bytes.is_not(None))
    show = update(files).where(is_the_file).values(**values, position=time.time_ns())
    return connection.execute(show).rowcount > 0


def read(connection: Connection, file_id: str, start: int) -> bytes:
    query = (
        select(file_chunks.c.data)
        .join(files, files.c.id == file_chunks.c.file_id)
        .where(files.c.id == file_id, files.c.bytes.is_not(None))
        .where(file_chunks.c.start >= start, file_chunks.c.start < start + TRANSFER_BYTES)
        .order_by(file_chunks.c.start)
    )
    return b"".join(connection.scalars(query))


def mark_deleted(connection: Connection, *conditions: ColumnElement[bool]) -> bool:
    """Frees the files' quota at once, and leaves their chunks to `sweep`."""
    mark = update(files).where(*conditions, files.c.bytes.is_not(None))
    ids = connection.scalars(mark.values(bytes=None, expires=0).returning(files.c.id)).all()
    storage.count(connection, FILES, ids)
    return bool(ids)


def sweep(connection: Connection) -> None:
    """Deletes some of what has expired or is marked as deleted, so that no statement is long."""
    is_due = and_(files.c.expires < time.time(), ~IS_READ_BY_A_BATCH)
    due = connection.scalars(select(files.c.id).where(is_due).limit(_FILES_DELETED_PER_SWEEP)).all()
    bytes_left = _BYTES_DELETED_PER_SWEEP
    for file_id in due:
        mark_deleted(connection, files.c.id == file_id)
        of_the_file = file_chunks.c.file_id == file_id
        last_start = connection.scalar(select(func.max(file_chunks.c.start)).where(of_the_file))
        kept_bytes = (last_start or 0) - bytes_left
        connection.execute(
            delete(file_chunks).where(of_the_file, file_chunks.c.start >= kept_bytes)
        )
        if kept_bytes > 0:
            return
        connection.execute(delete(files).where(files.c.id == file_id))
        storage.count(connection, FILES, [file_id])
        bytes_left = -kept_bytes
