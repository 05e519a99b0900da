"""The store as Control's event loop uses it: off the loop, in order, and with a time limit."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy.exc import SQLAlchemyError

from deployments.config import ConfigError
from deployments.contracts.failures import Failure, RequestError
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.queries import Store

logger = logging.getLogger(__name__)
_Result = TypeVar("_Result")
_TIMEOUT_S = 10


class AsyncStore:
    def __init__(self) -> None:
        self.problem: str | None = None
        self._store: Store | None = None
        self._thread = ThreadPoolExecutor(1, "store")

    async def run(self, work: Callable[[Store], _Result]) -> _Result:
        """Raises a 503 RequestError if the database cannot be used."""
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                result = await asyncio.wrap_future(self._thread.submit(lambda: work(self._open())))
        except (SQLAlchemyError, ConfigError, OSError) as error:
            problem = (
                str(getattr(error, "orig", None) or error).partition("\n")[0]
                or "it does not answer"
            )
            if problem != self.problem:
                logger.error("The database is unavailable: %s", problem)
            self.problem = problem
            failure = Failure(
                503, f"The database is unavailable: {problem}", "store_unavailable", retry_after_s=5
            )
            raise RequestError(failure) from error
        if self.problem:
            logger.info("The database is available again")
            self.problem = None
        return result

    def _open(self) -> Store:
        if self._store is None:
            engine = connect(database_url())
            migrate(engine)
            self._store = Store(engine)
        return self._store
