"""Keeps the most recently used grammars in compiled form."""

import threading
from collections import OrderedDict

from llguidance import LLMatcher

GrammarKey = tuple[str, bool]
"""A grammar's text, and whether a client wrote it."""


class GrammarCache:
    """Holds each grammar's matcher, or what is wrong with the grammar. Any thread may use it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[GrammarKey, LLMatcher | str] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: GrammarKey) -> LLMatcher | str | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: GrammarKey, compiled: LLMatcher | str) -> None:
        with self._lock:
            self._entries[key] = compiled
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)

    def forget(self, matcher: LLMatcher) -> None:
        with self._lock:
            for key in [key for key, compiled in self._entries.items() if compiled is matcher]:
                del self._entries[key]
