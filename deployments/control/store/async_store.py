"""Lets Control's event loop use the database without blocking."""

import asyncio
import contextvars
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from deployments.contracts.failures import Failure, RequestError
from deployments.control.store.audit_capture import FileEntries, capture_changes
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.queries import Store
from deployments.control.store.unreadable import UnreadableRows
from deployments.validation import ConfigError

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_TIMEOUT_S = 10


class AsyncStore:
    """Runs work on a `Store` in one thread, in order, and limits how long a caller waits."""

    def __init__(self, from_file: FileEntries | None = None) -> None:
        """`from_file` gives the audit log the old values of what an admin changes first."""
        self.problem: str | None = None
        """Why the latest use of the database failed. None if it worked."""
        self.unreadable = UnreadableRows()
        self._from_file = from_file or {}
        self._store: Store | None = None
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="store")

    async def run(self, work: Callable[[Store], _Result]) -> _Result:
        """Returns the work's result. Raises a 503 `RequestError` if the database cannot be used."""
        # The context says for which admin the work is done, which the audit log needs to know.
        context = contextvars.copy_context()
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                running = self._thread.submit(lambda: self._run_in(context, work))
                result = await asyncio.wrap_future(running)
        # OSError includes the TimeoutError that `asyncio.timeout` raises.
        except (SQLAlchemyError, ConfigError, OSError) as error:
            problem = _describe(error)
            message = f"The database is unavailable: {problem}"
            if problem != self.problem:
                logger.error("%s", message)
            self.problem = problem
            failure = Failure(503, message, "store_unavailable", retry_after_s=5)
            raise RequestError(failure) from error
        if self.problem:
            logger.info("The database is available again")
            self.problem = None
        return result

    def _run_in(self, context: contextvars.Context, work: Callable[[Store], _Result]) -> _Result:
        store = self._open()
        return context.run(work, store)

    def _open(self) -> Store:
        """Connects and migrates at the first use, and at each later use until that has worked."""
        if self._store is None:
            engine = connect(database_url())
            migrate(engine)
            capture_changes(engine, self._from_file)
            self._store = Store(engine, self.unreadable)
        return self._store


def _describe(error: Exception) -> str:
    """The first line of the driver's message, which leaves out the SQL that SQLAlchemy adds."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
        return "a statement ran past its time limit"
    first_line = str(cause).partition("\n")[0]
    return first_line or "it does not answer"
