"""Resolves and downloads one Hugging Face repository, and uses the cache when the Hub fails."""

import glob
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from huggingface_hub import (
    HfApi,
    constants,
    get_hf_file_metadata,
    get_session,
    hf_hub_download,
    hf_hub_url,
    snapshot_download,
)
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import build_hf_headers, validate_repo_id  # type: ignore[attr-defined]

from deployments.model.checkpoint.errors import DownloadError, LoadError
from deployments.model.checkpoint.files import is_settings_file
from deployments.model.checkpoint.hub_cache import CachedRepository, is_commit
from deployments.model.checkpoint.preview import GGUF_HEADER_BYTES, Preview
from deployments.model.checkpoint.progress import DownloadMeter
from deployments.model.checkpoint.selection import Selection

logger = logging.getLogger(__name__)

# The Hub gets only a short time to answer a question when the cache has an older answer to use.
_WAIT_WITH_FALLBACK_S = 5.0
_WAIT_WITHOUT_FALLBACK_S = 60.0

_Answer = TypeVar("_Answer")


def is_repository_name(source: str) -> bool:
    """Tells whether `source` has the form of a Hub repository's name, such as org/model."""
    try:
        validate_repo_id(source)
    except HFValidationError:
        return False
    return True


def resolve_commit(selection: Selection, revision: str) -> str:
    """Returns the commit of a branch or a tag, or the cached commit if the Hub does not say."""
    if is_commit(revision):
        return revision
    repository = selection.source
    with _explain_errors(repository, revision):
        cache = CachedRepository(selection)
        cached_commit = cache.read_ref(revision)
        try:
            commit = _ask_hub(
                lambda: str(HfApi().repo_info(repository, revision=revision).sha),
                has_fallback=cached_commit is not None,
            )
        except RevisionNotFoundError:
            raise
        except Exception as error:
            if cached_commit is None:
                raise
            _warn_of_fallback(repository, error)
            return cached_commit
        if not is_commit(commit):
            raise ValueError(f"the Hub gave {commit!r} as its commit")
        # A ref to a complete snapshot moves only after the new commit has been downloaded, so
        # that an interrupted update leaves a model that can be served without the Hub.
        if cached_commit is None or not cache.is_complete(cached_commit):
            cache.write_ref(revision, commit)
        return commit


def download_commit(
    selection: Selection, revision: str, commit: str, meter: DownloadMeter | None
) -> Path:
    """Returns the path to load a commit from, after downloading the files that are not cached.

    The cache then records the commit for `revision`, the branch or tag that it was resolved from.
    """
    repository = selection.source
    with _explain_errors(repository, commit):
        cache = CachedRepository(selection)
        cache.remove_abandoned_downloads()
        if weights := _download_settings(selection, revision, commit, cache, meter):
            peek = partial(_start_of_file, repository, commit, weights[0], GGUF_HEADER_BYTES)
            selection.check_settings(cache.snapshot(commit), peek)
            _download_files(repository, commit, weights, cache, meter)
        cache.write_ref(revision, commit)
        return selection.entry_point(cache.snapshot(commit))


def preview_commit(selection: Selection, revision: str, commit: str) -> Preview:
    """Like `download_commit`, but leaves on the Hub the weights that are not cached."""
    repository = selection.source
    with _explain_errors(repository, commit):
        cache = CachedRepository(selection)
        snapshot = cache.snapshot(commit)
        weights = _download_settings(selection, revision, commit, cache, DownloadMeter())
        if not weights:
            return Preview(selection.entry_point(snapshot))
        # A gated repository lists its files for anyone, and its settings may be cached.
        url = hf_hub_url(repository, weights[0], revision=commit)
        _ask_hub(lambda: get_hf_file_metadata(url), has_fallback=False)

    def peek(path: Path, size: int) -> bytes:
        return _start_of_file(repository, commit, path.relative_to(snapshot).as_posix(), size)

    pending = frozenset(snapshot / name for name in weights)
    return Preview(selection.entry_point(snapshot, weights), pending, peek)


def _download_settings(
    selection: Selection,
    revision: str,
    commit: str,
    cache: CachedRepository,
    meter: DownloadMeter | None,
) -> list[str]:
    """Downloads a commit's small files, and returns the names of the weights that are missing."""
    missing = _missing_files(selection, revision, commit, cache)
    if settings := [name for name in missing if is_settings_file(name)]:
        _download_files(selection.source, commit, settings, cache, meter)
        # An index among them may name more shards.
        missing = _missing_files(selection, revision, commit, cache)
    return [name for name in missing if not is_settings_file(name)]


def _download_files(
    repository: str,
    commit: str,
    names: list[str],
    cache: CachedRepository,
    meter: DownloadMeter | None,
) -> None:
    bar_class = meter.bar_class if meter else None
    if cache.listing(commit) is None:
        # snapshot_download is quicker, as it fetches files side by side, but needs a listing.
        for name in names:
            hf_hub_download(repository, name, revision=commit, tqdm_class=bar_class)
    else:
        patterns = [glob.escape(name) for name in names]
        snapshot_download(
            repository, revision=commit, allow_patterns=patterns, tqdm_class=bar_class
        )


def _start_of_file(repository: str, commit: str, name: str, size: int) -> bytes:
    """Returns a file's first bytes, or fewer if the Hub fails. The download then reports that."""
    url = hf_hub_url(repository, name, revision=commit)
    headers = build_hf_headers() | {"Range": f"bytes=0-{size - 1}"}
    start = bytearray()

    def read() -> None:
        timeout_s = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=timeout_s
        ) as reply:
            # A mirror may ignore the range, and send the whole file.
            for chunk in reply.raise_for_status().iter_bytes():
                start.extend(chunk)
                if len(start) >= size:
                    return

    with suppress(Exception):
        _ask_hub(read, has_fallback=False)
    return bytes(start)


def _missing_files(
    selection: Selection, revision: str, commit: str, cache: CachedRepository
) -> list[str]:
    """Returns the files of a commit that must be downloaded before the model can be loaded."""
    repository = selection.source
    # A cache that another program filled, such as transformers, has files but no listing.
    if cache.listing(commit) is None:
        is_usable = cache.is_complete(commit)
        try:
            _ask_hub(lambda: _download_listing(selection, commit), has_fallback=is_usable)
        except Exception as error:
            if not is_usable:
                raise
            _warn_of_fallback(repository, error)
        if is_usable and cache.listing(commit) is None:
            return []
    listing = cache.listing(commit)
    if listing is None:
        # Some mirrors of the Hub list the files of a branch, but not those of a commit.
        listing = _ask_hub(
            lambda: HfApi().list_repo_files(repository, revision=revision), has_fallback=False
        )
    return cache.missing_files(commit, listing)


def _download_listing(selection: Selection, commit: str) -> None:
    """Puts the names of a commit's files into the cache, if the Hub lists them."""
    # huggingface_hub caches a listing only as part of a download, so one small file is fetched.
    hidden_bar = DownloadMeter().bar_class
    with suppress(LocalEntryNotFoundError):
        snapshot_download(
            selection.source,
            revision=commit,
            allow_patterns=selection.small_file,
            tqdm_class=hidden_bar,
        )


def _ask_hub(question: Callable[[], _Answer], has_fallback: bool) -> _Answer:
    """Runs a short call to the Hub, and raises TimeoutError if the whole call takes too long.

    huggingface_hub sets no timeout on these calls, and a socket's timeout would not end a reply
    that trickles in. So the call runs in a daemon thread, which can be left behind.
    """
    if has_fallback:
        wait_s = _WAIT_WITH_FALLBACK_S
    else:
        wait_s = max(_WAIT_WITHOUT_FALLBACK_S, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    answer: Future[_Answer] = Future()

    def ask() -> None:
        try:
            answer.set_result(question())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, name="ask-hub", daemon=True).start()
    if not wait([answer], timeout=wait_s).done:
        raise TimeoutError(f"the Hub did not answer within {wait_s:g} s")
    return answer.result()


def _warn_of_fallback(repository: str, error: Exception) -> None:
    if not constants.HF_HUB_OFFLINE:
        logger.warning("Using the cached copy of %s, as the Hub failed: %s", repository, error)


@contextmanager
def _explain_errors(repository: str, revision: str) -> Iterator[None]:
    """Turns huggingface_hub's errors into LoadErrors that tell the operator what to do."""
    try:
        yield
    except LoadError:
        raise
    except GatedRepoError as error:
        message = f"{repository} is gated: accept its licence on Hugging Face and set HF_TOKEN"
        raise LoadError(message) from error
    except RevisionNotFoundError as error:
        raise LoadError(f"{repository} has no revision {revision!r}") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        message = f"there is no such folder or Hugging Face repository: {repository}"
        raise LoadError(message) from error
    except Exception as error:
        raise DownloadError(f"{repository} could not be downloaded: {error}") from error
