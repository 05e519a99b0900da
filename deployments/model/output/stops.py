"""Finds stop strings, or other markers, in text that arrives in pieces."""


class StopMatcher:
    """Passes text on until a stop string, and holds back what may be the start of one.

    With the stop string "END", `add("the E")` returns "the ". A following `add("ND.")` returns "",
    and sets `matched` to "END" and `rest` to ".".
    """

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self._held = ""
        self.matched: str | None = None
        self.rest = ""
        """The text that followed the matched stop string."""

    def add(self, text: str) -> str:
        """Returns the text that cannot be part of a stop string any more."""
        text = self._held + text
        matches = []
        for stop in self._stops:
            start = text.find(stop)
            if start >= 0:
                matches.append((start + len(stop), start, stop))
        if matches:
            # The stop string that ends first wins, so the split into tokens cannot matter.
            end, start, self.matched = min(matches)
            self._held = ""
            self.rest = text[end:]
            return text[:start]
        partial_starts = (_start_of_partial_match(text, stop) for stop in self._stops)
        hold_from = min(partial_starts, default=len(text))
        self._held = text[hold_from:]
        return text[:hold_from]

    def finish(self) -> str:
        """Returns the text that is held back, once no more text will come."""
        held = self._held
        self._held = ""
        return held


def _start_of_partial_match(text: str, stop: str) -> int:
    """Where the text's ending begins to spell the stop string, or the text's length if nowhere."""
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
