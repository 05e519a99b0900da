"""Finds stop strings, or other markers, in text that arrives in pieces."""


class StopMatcher:
    """Passes text on until a stop string, and holds back what may be the start of one.

    With the stop string "END", `add("the E")` returns "the ". A following `add("ND.")` returns "",
    and sets `matched` to "END" and `rest` to ".".
    """

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self._first_characters = {stop[:1] for stop in stops}
        self._held = ""
        self._begun = [0] * len(stops)
        """For each stop string, how many of its first characters the held text ends in."""
        self.matched: str | None = None
        self.rest = ""
        """The text that followed the matched stop string."""

    def add(self, text: str) -> str:
        """Returns the text that cannot be part of a stop string any more."""
        if not self._held and self._first_characters.isdisjoint(text):
            return text
        text = self._held + text
        matches = []
        for stop in self._stops:
            start = text.find(stop)
            if start >= 0:
                matches.append((start + len(stop), start, stop))
        if matches:
            # The stop string that ends first wins, so the split into tokens cannot matter.
            end, start, self.matched = min(matches)
            self.finish()
            self.rest = text[end:]
            return text[:start]
        # A partial match can only start where the last one did, or later.
        self._begun = [
            _length_of_partial_match(text, stop, earliest=len(self._held) - begun)
            for stop, begun in zip(self._stops, self._begun, strict=True)
        ]
        hold_from = len(text) - max(self._begun, default=0)
        self._held = text[hold_from:]
        return text[:hold_from]

    @property
    def held(self) -> str:
        """The text that may be the start of a stop string."""
        return self._held

    def would_match(self, text: str) -> bool:
        """Whether `add` would find a stop string in this text."""
        text = self._held + text
        return any(stop in text for stop in self._stops)

    def finish(self) -> str:
        """Returns the text that is held back, once no more text will come."""
        held = self._held
        self._held = ""
        self._begun = [0] * len(self._stops)
        return held


def _length_of_partial_match(text: str, stop: str, earliest: int) -> int:
    """The length of the longest end of `text[earliest:]` that the stop string starts with."""
    start = text.find(stop[0], max(earliest, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return 0 if start < 0 else len(text) - start
