"""Works out each model's entry from the config file and from what admins have stored."""

from typing import NamedTuple

from deployments.config import ModelConfig
from deployments.control.store.rows import Override, StoredState, sleeping_digest
from deployments.control.store.unreadable import explain_unreadable


class Entry(NamedTuple):
    """What operators have asked of one model."""

    config: ModelConfig
    """The settings in force, with any change that an admin has made."""
    digest: str
    """The digest of the entry in the file, or of an added model's stored entry.

    An admin's change, load or unload lapses when that entry is edited.
    """
    is_added: bool
    override: Override | None
    last_load: Override | None = None
    """What holds the settings of an admin's latest load, even if an unload has ended them."""


class Entries:
    """The entries as they were last read. They stand in for stored rows that become unreadable."""

    def __init__(self, configured: list[ModelConfig]) -> None:
        self.by_name: dict[str, Entry] = {}
        self.unreadable: dict[str, str] = {}
        """A message for each added model whose stored entry cannot be read, by name."""
        self.partly_unreadable: dict[str, str] = {}
        """A message for each model whose stored change, load or unload cannot be read, by name."""
        self._configured = {config.name: config for config in configured}

    def adopt(self, stored: StoredState) -> None:
        """Follows the database, which another cluster may have changed as well as this one."""
        self.unreadable = {
            name: explain_unreadable("the model's stored entry", cause)
            for name, cause in stored.unreadable_models.items()
            if name not in self._configured
        }
        self.partly_unreadable = {
            name: explain_unreadable("the model's stored load or unload", cause)
            for name, cause in stored.unreadable_overrides.items()
        }
        entries = {
            name: self._configured_entry(written, stored)
            for name, written in self._configured.items()
        }
        for config in stored.added_models:
            # If the config file has a model of the same name, the file wins.
            if config.name not in entries:
                entries[config.name] = self._entry(config, config.digest, stored, is_added=True)
        for name, last in self.by_name.items():
            if name in self.unreadable and last.is_added:
                # The model goes on as it was. Its digest is unknown, so any override is taken.
                entries[name] = last._replace(override=stored.overrides.get(name, last.override))
        self.by_name = entries

    def _configured_entry(self, written: ModelConfig, stored: StoredState) -> Entry:
        name = written.name
        digest = written.digest
        config = stored.changed_models.get((name, digest), written)
        if cause := stored.unreadable_changes.get((name, digest)):
            self.partly_unreadable[name] = explain_unreadable("the model's stored change", cause)
            last = self.by_name.get(name)
            if last and last.digest == digest:
                config = last.config
        return self._entry(config, digest, stored, is_added=False)

    def _entry(
        self, config: ModelConfig, digest: str, stored: StoredState, is_added: bool
    ) -> Entry:
        """An entry with the admin's load or unload that holds for it, if any."""
        name = config.name
        override = stored.overrides.get(name)
        if override is None and name in stored.unreadable_overrides and name in self.by_name:
            override = self.by_name[name].override
        if override and override.config_digest == digest:
            return Entry(config, digest, is_added, override, last_load=override)
        if override and override.config_digest == sleeping_digest(digest):
            return Entry(config, digest, is_added, override=None, last_load=override)
        return Entry(config, digest, is_added, override=None)
