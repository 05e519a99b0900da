"""The reads and writes of files."""

import time

from sqlalchemy import ColumnElement, Engine, and_, select, update

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.files import FileCalls, StoredFile
from deployments.contracts.records import Page
from deployments.contracts.storage import Quota
from deployments.control.store import file_chunks, storage
from deployments.control.store.listing import read_rows
from deployments.control.store.tables import files

# If its ingress dies, nobody else deletes an upload.
_SILENT_UPLOAD_S = 600
_UPLOAD_LOST = Failure(408, "The upload paused for too long. Send it again.", "upload_lost")
_IN_USE = Failure(
    409, "A batch still reads this file. Wait for it to end, or cancel it.", "file_in_use"
)
_SELECT_FILES = select(
    *files.c["id", "key_id", "purpose", "filename", "bytes", "created", "expires"]
)


class FileQueries(FileCalls):
    """Implements `FileCalls`, which describes each method. The methods block."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def write_upload(self, file_id: str, start: int, data: bytes, quota: Quota) -> None:
        is_under_way = and_(files.c.created.is_(None), files.c.bytes.is_not(None))
        keep = update(files).where(files.c.id == file_id, is_under_way)
        with self._engine.begin() as connection:
            if start == 0:
                file_chunks.create(connection, file_id, quota.key_id)
            expires = int(time.time()) + _SILENT_UPLOAD_S
            if connection.execute(keep.values(expires=expires)).rowcount == 0:
                raise RequestError(_UPLOAD_LOST)
            file_chunks.append(connection, file_id, start, data)
            # A backup that is restored meanwhile may hold a shorter file.
            size = connection.scalar(select(files.c.bytes).where(files.c.id == file_id))
            if size != start + len(data):
                raise RequestError(_UPLOAD_LOST)
            storage.require_room(connection, quota)

    def finish_upload(self, file: StoredFile) -> None:
        with self._engine.begin() as connection:
            if not file_chunks.publish(
                connection, file.id, file.purpose, file.filename, file.created_at, file.expires_at
            ):
                raise RequestError(_UPLOAD_LOST)

    def discard_upload(self, file_id: str) -> None:
        with self._engine.begin() as connection:
            file_chunks.mark_deleted(connection, files.c.id == file_id, files.c.created.is_(None))

    def get_file(self, key_id: str, file_id: str) -> StoredFile | None:
        with self._engine.connect() as connection:
            row = connection.execute(_SELECT_FILES.where(is_visible(key_id, file_id))).first()
        return StoredFile._make(row) if row else None

    def list_files(
        self, key_id: str, page: Page, purpose: str | None
    ) -> tuple[list[StoredFile], bool] | None:
        query = _SELECT_FILES.where(_is_kept())
        if purpose:
            query = query.where(files.c.purpose == purpose)
        with self._engine.connect() as connection:
            found = read_rows(connection, files, query, page, files.c.key_id == key_id)
        if found is None:
            return None
        rows, has_more = found
        return [StoredFile._make(row) for row in rows], has_more

    def read_file(self, file_id: str, start: int) -> bytes:
        with self._engine.connect() as connection:
            return file_chunks.read(connection, file_id, start)

    def delete_file(self, key_id: str, file_id: str) -> bool:
        is_the_file = is_visible(key_id, file_id)
        with self._engine.begin() as connection:
            if file_chunks.mark_deleted(connection, is_the_file, ~file_chunks.IS_READ_BY_A_BATCH):
                return True
            if connection.scalar(select(files.c.id).where(is_the_file)):
                raise RequestError(_IN_USE)
        return False


def is_visible(key_id: str, file_id: str) -> ColumnElement[bool]:
    """Matches the file if it belongs to the key, is whole, and has not expired."""
    return and_(files.c.id == file_id, files.c.key_id == key_id, _is_kept())


def _is_kept() -> ColumnElement[bool]:
    return and_(files.c.created.is_not(None), files.c.expires >= time.time())
