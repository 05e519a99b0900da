"""Where the next window begins, for each way in which a model can end one."""

from types import SimpleNamespace

import numpy as np
import pytest

from deployments.contracts.speech import TranscriptionRequest, TranscriptPart
from deployments.engine.speech.window import WindowOutput
from deployments.model.speech.transcriber import Transcriber
from deployments.model.workers import FairWorkers
from tests.model.speech.test_engine import TOKENS
from tests.support.speech import RATE, encode

pytestmark = pytest.mark.anyio

WORKERS = FairWorkers(threads=1)


def tokens_of(*items):
    """A number is a timestamp in seconds, and a letter is text."""
    first = TOKENS.first_timestamp
    return [ord(each) if isinstance(each, str) else first + round(50 * each) for each in items]


async def segments_of(samples, *scripts):
    """Each script has one window's outputs. The last of them is what no timestamp closed."""
    unplayed = list(scripts)

    def submit(window):
        script = unplayed.pop(0)
        for count, items in enumerate(script, start=1):
            logprobs = [-0.1] * len(items)
            window.deliver(WindowOutput(tokens_of(*items), logprobs, "en", 0, count == len(script)))

    model = SimpleNamespace(
        engine=SimpleNamespace(submit=submit, window_samples=30 * RATE),
        tokens=TOKENS,
        vocabulary=SimpleNamespace(decode=lambda token_ids: bytes(token_ids).decode()),
        default_language=None,
        most_prompt_tokens=9,
    )
    transcriber = Transcriber(model, WORKERS, TranscriptionRequest(encode(samples), 3600))
    parts = [event async for event in transcriber.events() if isinstance(event, TranscriptPart)]
    assert unplayed == []
    assert parts[-1].seconds == len(samples) / RATE
    return [(each.start_s, each.text, each.end_s) for part in parts for each in part.segments]


def sound(seconds):
    return np.full(seconds * RATE, 0.1)


@pytest.mark.parametrize(
    "ending",
    [[()], [(20,)], [(20, "x")], [(20, "x", 29.5), ()]],
    ids=["stops early", "opens a segment", "stops in a segment", "closes one at the edge"],
)
async def test_what_follows_the_last_whole_segment_is_heard_again(ending):
    found = await segments_of(sound(40), [(0, "a", 20), *ending], [(0, "b", 15), ()])
    assert found == [(0, "a", 20), (20, "b", 35)]


async def test_text_without_a_closing_timestamp_stands_for_its_window():
    found = await segments_of(sound(40), [(0, "a")], [(1, "b")])
    assert found == [(0, "a", 30), (31, "b", 40)]


async def test_a_window_moves_on_and_no_time_is_past_the_end():
    found = await segments_of(sound(5), [(0, "a", 0.02), (0.02,)], [(0, "b", 9), (9,)])
    assert found == [(0, "a", 0.02), (1, "b", 5)]


async def test_silence_is_not_given_to_the_model():
    samples = np.concatenate([np.zeros(58 * RATE), sound(4), np.zeros(70 * RATE)])
    assert await segments_of(samples, [(0, "a", 4), ()]) == [(58, "a", 62)]
