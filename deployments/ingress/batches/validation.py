"""Checks a whole input file before any of its lines runs."""

import hashlib
from collections.abc import Awaitable, Callable

from deployments.contracts.batches import BatchError
from deployments.contracts.failures import RequestError, invalid
from deployments.ingress.batches.lines import Line, LineRequest, read_request
from deployments.ingress.http.errors import quote

MOST_REQUESTS = 100_000
_MOST_ERRORS = 100


class Validation:
    """Is given each line in turn, and notes what is wrong."""

    def __init__(
        self, endpoint: str, most_bytes: int, check_model: Callable[[str | None], Awaitable[None]]
    ) -> None:
        """`check_model` raises if the batch's key cannot use a model of that name."""
        self.errors: list[BatchError] = []
        self.total = 0
        self._endpoint = endpoint
        self._most_bytes = most_bytes
        self._check_model = check_model
        self._models: set[str | None] = set()
        self._first_lines: dict[bytes, int] = {}
        """By a hash of the `custom_id`, which may itself be long."""

    @property
    def only_model(self) -> str | None:
        return next(iter(self._models)) if len(self._models) == 1 else None

    @property
    def has_seen_enough(self) -> bool:
        return len(self.errors) >= _MOST_ERRORS or self.total > MOST_REQUESTS

    async def check(self, line: Line) -> None:
        self.total += 1
        try:
            if self.total > MOST_REQUESTS:
                message = f"A batch may have {MOST_REQUESTS:,} requests. Split the file."
                raise invalid(message, code="too_many_requests")
            request = await read_request(line, self._endpoint, self._most_bytes)
            self._require_new_id(request)
            if request.model not in self._models:
                await self._check_model(request.model)
                self._models.add(request.model)
        except RequestError as error:
            failure = error.failure
            message = f"Line {line.number}: {failure.message}"
            self.errors.append(BatchError(failure.code, message, failure.param, line.number))

    def finish(self) -> None:
        if not self.total:
            self.errors.append(BatchError("empty_file", "The file has no requests."))

    def _require_new_id(self, request: LineRequest) -> None:
        digest = hashlib.blake2b(str(request.custom_id).encode(), digest_size=12).digest()
        first = self._first_lines.setdefault(digest, request.number)
        if first != request.number:
            message = f"custom_id {quote(request.custom_id)} is used on line {first} too."
            raise invalid(message, "custom_id", "duplicate_custom_id")
