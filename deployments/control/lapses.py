"""Deletes what admins have stored about an entry of the config file that has since been edited.

Such a row is out of force already. It is deleted so that undoing the edit does not bring it back.
"""

from functools import partial

from deployments.control.state import ControlState
from deployments.control.store.queries import Store
from deployments.control.store.rows import NOT_CONFIGURED, Override


async def delete_lapsed_overrides(state: ControlState) -> None:
    """Call this before the models resume, while it is still known which of them were serving."""
    stored = await state.reread_store()
    reports = (state.models.early_reports or {}).values()
    serving = {report.model for report in reports if report.state == "serving"}
    for name, entry in state.models.entries.by_name.items():
        lapsed = stored.overrides.get(name)
        # An override that is not fully readable may be in force on a newer release's cluster.
        if lapsed is None or entry.last_load or name in stored.unreadable_overrides:
            continue
        if lapsed.loaded and entry.config.load == "manual" and name in serving:
            # Otherwise editing the entry of a running model would unload it.
            loaded = Override(entry.digest, loaded=True, options=lapsed.options)
            await state.write_store(partial(Store.set_override, name=name, override=loaded))
        else:
            await state.write_store(partial(Store.delete_override, name=name))


async def delete_lapsed_changes(state: ControlState) -> None:
    """Call this once the models have started. Until then, another cluster may serve by the rows."""
    stored = await state.reread_store()
    entries = state.models.entries.by_name
    for name, digest in stored.changed_models:
        if name not in entries or entries[name].digest != digest:
            await state.store.run(partial(Store.delete_model_change, name=name, digest=digest))
    for name, digest in stored.aliases:
        if digest not in (NOT_CONFIGURED, state.aliases.digest_for(name)):
            await state.store.run(partial(Store.remove_alias, name=name, digest=digest))
