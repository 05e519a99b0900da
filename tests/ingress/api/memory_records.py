"""Control's record calls, on a dict. It has no leases, so a test marks a record as lost itself."""

import copy
from dataclasses import replace

_ACTIVE = ("running", "waiting")


class MemoryRecords:
    def __init__(self):
        self.by_id = {}
        self._events = {}

    def set_state(self, record_id, state):
        self.by_id[record_id] = replace(self.by_id[record_id], state=state)

    def add(self, new, keep_s=None):
        parents = {record.parent for record in new} - {None}
        if any(old.parent in parents and old.state in _ACTIVE for old in self.by_id.values()):
            return False
        self._put(new)
        return True

    def get(self, key_id, kind, record_id, with_context=False):
        record = self.by_id.get(record_id)
        if record is None or (record.key_id, record.kind) != (key_id, kind):
            return None
        event_count = len(self._events.get(record_id, []))
        context = record.context if with_context else None
        return copy.deepcopy(replace(record, event_count=event_count, context=context))

    def children(self, key_id, kind, parent, page, label=None, with_context=False):
        """Ignores the page's cursors."""
        ids = [
            record.id
            for record in self.by_id.values()
            if (record.key_id, record.kind, record.parent) == (key_id, kind, parent)
            and label in (None, record.label)
        ]
        if page.descending:
            ids.reverse()
        found = [self.get(key_id, kind, each, with_context) for each in ids[: page.limit]]
        return found, len(ids) > page.limit

    def edit(self, key_id, kind, record_id, changes):
        self.by_id[record_id].body.update(changes)
        return self.get(key_id, kind, record_id)

    def remove(self, key_id, kind, record_id):
        return bool(self.get(key_id, kind, record_id) and self.by_id.pop(record_id))

    def cancel(self, key_id, kind, record_id):
        record = self.get(key_id, kind, record_id)
        if record and record.state in _ACTIVE:
            self.set_state(record_id, "cancelled")
        return self.get(key_id, kind, record_id)

    def resume(self, record):
        self._put([record])
        return True

    def append(self, record_id, first, new, now):
        if self.by_id[record_id].state != "running":
            return False
        self._events.setdefault(record_id, [])[first:] = copy.deepcopy(new)
        self._put(now)
        return True

    def events_after(self, key_id, kind, record_id, after):
        is_running = self.by_id[record_id].state == "running"
        return is_running, self._events.get(record_id, [])[after + 1 :]

    def _put(self, records):
        for record in copy.deepcopy(records):
            if record.context is None and record.id in self.by_id:
                record = replace(record, context=self.by_id[record.id].context)
            self.by_id[record.id] = record
