"""Finds stop strings, or markers, in text that arrives in pieces."""


class StopMatcher:
    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self._held = ""
        self.rest = ""
        """What followed the match."""
        self.matched: str | None = None

    def add(self, text: str) -> str:
        """Returns the text that can no longer be part of a stop string."""
        text = self._held + text
        # The stop that is completed first wins, however the text was split into tokens.
        matches = [
            (start + len(stop), start, stop)
            for stop in self._stops
            if (start := text.find(stop)) >= 0
        ]
        if matches:
            end, start, self.matched = min(matches)
            self._held, self.rest = "", text[end:]
            return text[:start]
        cut = min((_start_of_partial_match(text, stop) for stop in self._stops), default=len(text))
        self._held = text[cut:]
        return text[:cut]

    def finish(self) -> str:
        held, self._held = self._held, ""
        return held


def _start_of_partial_match(text: str, stop: str) -> int:
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
