"""Finding stop strings in text that arrives in pieces."""

import functools

from hypothesis import given
from hypothesis import strategies as st

from deployments.model.output.stops import StopMatcher

letters = functools.partial(st.text, "ab ")


def text_before_first_stop(text, stops):
    """Cuts the text at the stop that ends first, or the longest of several. None is no stop."""
    for end in range(len(text) + 1):
        lengths = [len(stop) for stop in stops if text[:end].endswith(stop)]
        if lengths:
            return text[: end - max(lengths)]
    return None


@given(
    pieces=st.lists(letters(max_size=4), max_size=10),
    stops=st.lists(letters(min_size=1, max_size=5), max_size=3),
)
def test_stops_cut_the_same_text_however_it_is_split(pieces, stops):
    matcher = StopMatcher(tuple(stops))
    sent = ""
    for piece in pieces:
        sent += matcher.add(piece)
        if matcher.matched:
            break
    sent += matcher.finish()

    whole = "".join(pieces)
    cut = text_before_first_stop(whole, stops)
    assert bool(matcher.matched) == (cut is not None)
    assert sent == (whole if cut is None else cut)


def test_only_a_possible_start_of_a_stop_is_held_back():
    matcher = StopMatcher(("een bl",))
    assert [matcher.add(piece) for piece in ("red", " green", " tea")] == ["red", " gr", "een tea"]


def test_a_long_partial_match_is_not_searched_again_for_each_piece():
    comparisons = []

    class CountingStop(str):
        def startswith(self, text):
            comparisons.append(text)
            return super().startswith(text)

    matcher = StopMatcher(("a" * 1023 + "!", CountingStop("a" + "b" * 1023)))
    for _ in range(1000):
        assert matcher.add("a") == ""
    assert len(comparisons) <= 2000
