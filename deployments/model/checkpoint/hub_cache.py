"""Reads and tidies one repository's part of huggingface_hub's cache, without using the network."""

import contextlib
import re
import uuid
from pathlib import Path

from huggingface_hub import constants, get_cached_repo_tree
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.selection import Selection

_LOCK_WAIT_S = 0.05


def is_commit(revision: str) -> bool:
    """Tells whether a revision is a full commit id, and not the name of a branch or a tag."""
    return re.fullmatch(r"[0-9a-f]{40}", revision) is not None


class CachedRepository:
    """What this node's cache holds of one Hub repository.

    The cache has a folder of files for each commit (a snapshot), and a small file for each branch
    or tag (a ref) that names the commit to use while the Hub cannot be asked.
    """

    def __init__(self, selection: Selection) -> None:
        self._name = selection.source
        self._selection = selection
        cache = Path(constants.HF_HUB_CACHE).expanduser().resolve()
        folder_name = repo_folder_name(repo_id=self._name, repo_type="model")
        self._folder = cache / folder_name
        self._locks = cache / ".locks" / folder_name

    def snapshot(self, commit: str) -> Path:
        """Returns the folder for a commit's files, which may not exist yet."""
        return self._folder / "snapshots" / commit

    def listing(self, commit: str) -> list[str] | None:
        """Returns the names of all the commit's files on the Hub, if the cache has that list."""
        try:
            return [file.path for file in get_cached_repo_tree(self._name, revision=commit)]
        except CachedRepoTreeNotFoundError:
            return None

    def missing_files(self, commit: str, listing: list[str]) -> list[str]:
        """Returns the files of the listing that are wanted and that the snapshot lacks."""
        snapshot = self.snapshot(commit)
        wanted = self._selection.choose(listing)
        named = set(self._selection.named_by_settings(snapshot)).intersection(listing)
        wanted += sorted(named.difference(wanted))
        return [name for name in wanted if not (snapshot / name).is_file()]

    def is_complete(self, commit: str) -> bool:
        """Tells whether the commit's snapshot can be loaded without a download."""
        listing = self.listing(commit)
        if listing is None:
            return self._selection.looks_complete(self.snapshot(commit))
        try:
            return not self.missing_files(commit, listing)
        except LoadError:  # What is wanted may have come with a later commit.
            return False

    def read_ref(self, revision: str) -> str | None:
        """Returns the commit that is recorded for a branch or a tag, if there is one."""
        # Other programs record a commit only under the revision's own name.
        for name in (self._selection.ref_name(revision), revision):
            with contextlib.suppress(OSError):
                commit = (self._folder / "refs" / name).read_text().strip()
                if is_commit(commit):
                    return commit
        return None

    def write_ref(self, revision: str, commit: str) -> None:
        """Records the commit of a branch or a tag, unless the cache is read-only."""
        if is_commit(revision) or self.read_ref(revision) == commit:
            return
        ref = self._folder / "refs" / self._selection.ref_name(revision)
        # The ref is replaced in one step, so that another process never reads half of it.
        temporary = ref.with_name(f"{ref.name}.{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):
            ref.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_text(commit)
            temporary.replace(ref)

    def remove_abandoned_downloads(self) -> None:
        """Deletes the partial files of killed downloads, which huggingface_hub never resumes.

        A process holds a file's lock for as long as it downloads the file, and the system frees
        the lock when the process dies. So a partial file whose lock is free has no writer.
        """
        for partial in self._folder.glob("blobs/*.incomplete"):
            etag = partial.name.partition(".")[0]
            # A lock that is held raises an OSError, and so does a cache that is read-only.
            with contextlib.suppress(OSError):
                self._locks.mkdir(parents=True, exist_ok=True)
                with WeakFileLock(self._locks / f"{etag}.lock", timeout=_LOCK_WAIT_S):
                    partial.unlink()
