"""Lemonade's error form, and its status for a mistaken request."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from deployments.contracts.failures import Failure, RequestError


def lemonade_error(failure: Failure) -> dict[str, Any]:
    return {"detail": failure.message}


@contextlib.contextmanager
def mistakes_as_422() -> Iterator[None]:
    """Lemonade's clients expect 422 where the admin API would answer 400, 404 or 409."""
    try:
        yield
    except RequestError as error:
        if error.failure.status not in (400, 404, 409):
            raise
        raise RequestError(replace(error.failure, status=422)) from None
