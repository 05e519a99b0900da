"""Stop strings, incremental decoding and token bytes."""

import functools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import LlamaTokenizer

from deployments.model.output.stops import StopMatcher
from deployments.model.tokens.vocabulary import Detokenizer, Vocabulary
from tests.support import models

letters = functools.partial(st.text, "ab ")


@given(
    pieces=st.lists(letters(max_size=4), max_size=10),
    stops=st.lists(letters(min_size=1, max_size=5), max_size=3),
)
def test_stops_cut_the_same_text_however_it_is_split(pieces, stops):
    whole = "".join(pieces)
    ends = [
        (end, -len(stop))
        for end in range(len(whole) + 1)
        for stop in stops
        if whole[:end].endswith(stop)
    ]
    matcher, sent = StopMatcher(tuple(stops)), ""
    for piece in pieces:
        sent += matcher.add(piece)
        if matcher.matched:
            break
    assert sent + matcher.finish() == (whole[: sum(min(ends))] if ends else whole)
    assert bool(matcher.matched) == bool(ends)


def test_only_a_possible_start_of_a_stop_is_held_back():
    matcher = StopMatcher(("een bl",))
    assert [matcher.add(piece) for piece in ("red", " green", " tea")] == ["red", " gr", "een tea"]


@functools.cache
def vocabulary(kind):
    if kind != "sentencepiece":
        return Vocabulary(models.tokenizer(kind))
    spellings = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        "a",
        "b",
        "▁a",
    ]
    return Vocabulary(
        LlamaTokenizer(
            vocab={word: index for index, word in enumerate(spellings)}, merges=[("▁", "a")]
        )
    )


def decode_in_steps(words, token_ids, after=()):
    detokenizer = Detokenizer(words, after=list(after))
    return [*map(detokenizer.add, token_ids), detokenizer.finish()]


def encode(words, text):
    return words.backend.encode(text, add_special_tokens=False).ids


KINDS = pytest.mark.parametrize("kind", [models.SMOL, models.GPT2, "sentencepiece"])


@KINDS
@given(text=st.text("ab \n🦩龘ñ.", max_size=12))
def test_steps_and_pieces_join_to_the_text(kind, text):
    words = vocabulary(kind)
    token_ids = encode(words, "b" + text)
    assert "".join(decode_in_steps(words, token_ids)) == "b" + text
    assert b"".join(map(words.piece, token_ids)).decode().removeprefix(" ") == "b" + text


@KINDS
def test_a_character_cut_short_is_left_out(kind):
    words = vocabulary(kind)
    assert "".join(decode_in_steps(words, encode(words, "a 🦩")[:-1])) == "a "


@KINDS
@given(token_ids=st.lists(st.integers(0, 262), max_size=20), split=st.integers(0, 20))
def test_any_tokens_decode_without_an_error(kind, token_ids, split):
    words = vocabulary(kind)
    steps = decode_in_steps(words, token_ids[split:] + encode(words, "a"), after=token_ids[:split])
    assert "".join(steps).endswith("a")


def test_a_continuation_keeps_its_leading_space():
    words = vocabulary("sentencepiece")
    word = encode(words, "a")
    assert "".join(decode_in_steps(words, word)) == "a"
    assert "".join(decode_in_steps(words, word, after=word)) == " a"


@KINDS
@pytest.mark.parametrize("count", [1, 100])
def test_a_replacement_character_that_the_model_writes_is_kept(kind, count):
    words = vocabulary(kind)
    character = encode(words, "a\ufffd")[1:]
    assert (
        "".join(decode_in_steps(words, encode(words, "a") + character * count))
        == "a" + "\ufffd" * count
    )


def test_an_added_run_of_spaces_is_spaces_under_sentencepiece():
    backend = Tokenizer.from_str(vocabulary("sentencepiece").backend.to_str())
    backend.add_tokens(["\u2581\u2581"])
    assert (
        Vocabulary(SimpleNamespace(backend_tokenizer=backend)).piece(
            backend.token_to_id("\u2581\u2581")
        )
        == b"  "
    )


def test_no_prompt_text_is_repeated_in_the_reply():
    words = vocabulary(models.SMOL)
    assert decode_in_steps(
        words, encode(words, " b"), after=encode(words, "My word\ufffd<|im_end|>")
    ) == [" b", ""]
