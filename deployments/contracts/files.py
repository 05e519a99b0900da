"""The files that a key stores: the inputs of its batches, and their results."""

from typing import NamedTuple, Protocol

from deployments.contracts.records import Page
from deployments.contracts.storage import Quota

TRANSFER_BYTES = 2**20
"""About how much of a file one call carries."""


class StoredFile(NamedTuple):
    """What is known of a file besides its content."""

    id: str
    key_id: str
    purpose: str
    filename: str
    size: int
    created_at: int
    expires_at: int


class FileCalls(Protocol):
    """The calls that read and write files. They travel inside `ControlCalls.query_batches`.

    Each call is safe to repeat, because a caller may never learn that its first try worked.
    """

    def write_upload(self, file_id: str, start: int, data: bytes, quota: Quota) -> None:
        """Adds to a file that nobody sees yet. Raises a 429 if the quota has no room for it.

        An upload that falls silent is deleted, and a later write to it raises.
        """

    def finish_upload(self, file: StoredFile) -> None:
        """Shows the file to its key."""

    def discard_upload(self, file_id: str) -> None:
        """Deletes an upload, unless it has been finished."""

    def get_file(self, key_id: str, file_id: str) -> StoredFile | None:
        """The file, or None if it does not exist, has expired or belongs to another key."""

    def list_files(
        self, key_id: str, page: Page, purpose: str | None
    ) -> tuple[list[StoredFile], bool] | None:
        """One page, and whether more follow. None if the page's `after` is not a file's id."""

    def read_file(self, file_id: str, start: int) -> bytes:
        """The next bytes. `start` is 0, or where an earlier read ended. Empty at the end."""

    def delete_file(self, key_id: str, file_id: str) -> bool:
        """Returns False if there is no such file. Raises a 409 if a batch still reads it."""
