"""Finds the models and adapters that would fail to load, without downloading their weights.

The checks are the loaders' own. They need torch, which is imported only once a source is found.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from deployments.config import ModelConfig
from deployments.model.checkpoint.download import preview, preview_adapter, preview_draft
from deployments.model.checkpoint.errors import DownloadError, LoadError
from deployments.model.checkpoint.preview import Preview

# Sources are looked up side by side, as each may wait a minute for a Hub that does not answer.
_LOOKUPS_AT_ONCE = 8


class Verdict(Enum):
    NO_FAULT = "no fault found"
    CANNOT_LOAD = "cannot load"
    COULD_NOT_TELL = "could not tell"


@dataclass(frozen=True)
class Finding:
    """The verdict on one model or adapter."""

    name: str
    verdict: Verdict
    detail: str = ""

    def __str__(self) -> str:
        parts = (self.name, self.verdict.value, " ".join(self.detail.split()))
        return ": ".join(part for part in parts if part)


class _CheckedModel(Protocol):
    def check_adapter(self, adapter: Preview) -> None:
        """Raises LoadError if the model would refuse the adapter."""


class _Lookups:
    """The search for the files of one model's entry, which runs in other threads."""

    def __init__(self, config: ModelConfig, pool: ThreadPoolExecutor) -> None:
        self.config = config
        self.model = pool.submit(preview, config)
        self.draft = pool.submit(preview_draft, config)
        self.adapters = {
            adapter.name: pool.submit(preview_adapter, adapter.source, adapter.revision)
            for adapter in config.adapters
        }


def dry_run(models: Sequence[ModelConfig]) -> list[Finding]:
    """Returns a finding for each model, followed by one for each of its adapters."""
    pool = ThreadPoolExecutor(_LOOKUPS_AT_ONCE)
    try:
        started = [_Lookups(config, pool) for config in models]
        return [finding for lookups in started for finding in _check_entry(lookups)]
    finally:
        pool.shutdown(cancel_futures=True)


def _check_entry(lookups: _Lookups) -> list[Finding]:
    config = lookups.config
    model = None
    try:
        files = lookups.model.result()
        model = _check_model(config, files, _draft_files(lookups))
    except Exception as error:
        finding = _failed(config.name, error)
    else:
        finding = _passed(config.name, weights_seen=not files.pending)
    adapters = [_check_adapter(name, found, model) for name, found in lookups.adapters.items()]
    return [finding, *adapters]


def _draft_files(lookups: _Lookups) -> Preview | None:
    try:
        return lookups.draft.result()
    except LoadError as error:
        raise type(error)(f"draft_model: {error}") from error


def _check_model(config: ModelConfig, files: Preview, draft: Preview | None) -> _CheckedModel:
    from deployments.engine.models.quiet import transformers_silenced
    from deployments.model.checkpoint.inspection import task_of
    from deployments.model.checkpoint.previewed import check_folder
    from deployments.model.embed.dry_run import CheckedEncoder
    from deployments.model.generate.dry_run import CheckedGenerator
    from deployments.model.speech.dry_run import CheckedSpeechModel

    with transformers_silenced():
        if files.is_gguf:
            return CheckedGenerator(config, files, draft)
        task = task_of(files.path)
        check_folder(files)
        if task == "generate":
            return CheckedGenerator(config, files, draft)
        if task == "transcribe":
            return CheckedSpeechModel(config, files)
        return CheckedEncoder(config, files, task)


def _check_adapter(name: str, lookup: Future[Preview], model: _CheckedModel | None) -> Finding:
    try:
        files = lookup.result()
        if model is None:
            return Finding(name, Verdict.COULD_NOT_TELL, "its model has not passed the check")
        model.check_adapter(files)
    except Exception as error:
        return _failed(name, error)
    return _passed(name, weights_seen=not files.pending)


def _passed(name: str, weights_seen: bool) -> Finding:
    detail = "" if weights_seen else "its weights are on the Hub, and were not downloaded"
    return Finding(name, Verdict.NO_FAULT, detail)


def _failed(name: str, error: Exception) -> Finding:
    """As in a replica, an error of any class fails the load."""
    cause = str(error)
    if not isinstance(error, LoadError):
        cause = f"{type(error).__name__}: {cause}"
    # A draft model's errors come wrapped in one that names it.
    if isinstance(error, DownloadError | MemoryError) or isinstance(error.__cause__, DownloadError):
        return Finding(name, Verdict.COULD_NOT_TELL, cause)
    return Finding(name, Verdict.CANNOT_LOAD, cause)
