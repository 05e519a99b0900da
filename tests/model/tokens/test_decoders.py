"""Decoding tokens one at a time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast

from deployments.model.tokens.decoders import Detokenizer
from deployments.model.tokens.vocabulary import Vocabulary
from tests.model.tokens.vocabularies import EACH_KIND, encode, vocabulary_of
from tests.support import models


def decode_in_steps(vocabulary, token_ids, after=()):
    """Returns the text that each token gives, followed by the text that was left at the end."""
    detokenizer = Detokenizer(vocabulary, after=list(after))
    return [*map(detokenizer.add, token_ids), detokenizer.finish()]


@EACH_KIND
@given(text=st.text("ab \n🦩龘ñ.", max_size=12))
def test_steps_join_to_the_text(kind, text):
    vocabulary = vocabulary_of(kind)
    token_ids = encode(vocabulary, "b" + text)
    assert "".join(decode_in_steps(vocabulary, token_ids)) == "b" + text


@EACH_KIND
def test_a_character_cut_short_is_left_out(kind):
    vocabulary = vocabulary_of(kind)
    token_ids = encode(vocabulary, "a 🦩")[:-1]
    assert "".join(decode_in_steps(vocabulary, token_ids)) == "a "


@EACH_KIND
@given(token_ids=st.lists(st.integers(0, 262), max_size=20), split=st.integers(0, 20))
def test_any_tokens_decode_without_an_error(kind, token_ids, split):
    vocabulary = vocabulary_of(kind)
    reply = token_ids[split:] + encode(vocabulary, "a")
    steps = decode_in_steps(vocabulary, reply, after=token_ids[:split])
    assert "".join(steps).endswith("a")


@EACH_KIND
@given(data=st.data())
def test_whole_tokens_in_any_order_give_the_tokenizers_own_text(kind, data):
    vocabulary = vocabulary_of(kind)
    pieces = [encode(vocabulary, text) for text in ("a", " a", "b", " ", "\n", "龘", " the end.")]
    pieces += [[token_id] for token_id in list(vocabulary.special)[:2]]
    drawn = data.draw(st.lists(st.sampled_from(pieces), max_size=12))
    token_ids = [token_id for piece in drawn for token_id in piece]
    expected = vocabulary.backend.decode(token_ids, skip_special_tokens=True)
    assert "".join(decode_in_steps(vocabulary, token_ids)) == expected


def test_a_decoder_that_looks_at_a_tokens_neighbours_is_asked_every_time():
    tokenizer = Tokenizer(BPE({"a": 0, "b</w>": 1}, []))
    tokenizer.decoder = decoders.BPEDecoder()
    vocabulary = Vocabulary(PreTrainedTokenizerFast(tokenizer_object=tokenizer))
    assert "".join(decode_in_steps(vocabulary, [0, 1, 0, 0, 1, 1])) == "ab aab b"


def test_a_continuation_keeps_its_leading_space():
    vocabulary = vocabulary_of("sentencepiece")
    word = encode(vocabulary, "a")
    assert "".join(decode_in_steps(vocabulary, word)) == "a"
    assert "".join(decode_in_steps(vocabulary, word, after=word)) == " a"


@EACH_KIND
@pytest.mark.parametrize("count", [1, 100])
def test_a_replacement_character_that_the_model_writes_is_kept(kind, count):
    vocabulary = vocabulary_of(kind)
    character = encode(vocabulary, "a\ufffd")[1:]
    token_ids = encode(vocabulary, "a") + character * count
    assert "".join(decode_in_steps(vocabulary, token_ids)) == "a" + "\ufffd" * count


def test_no_prompt_text_is_repeated_in_the_reply():
    vocabulary = vocabulary_of(models.SMOL)
    prompt = encode(vocabulary, "My word\ufffd<|im_end|>")
    assert decode_in_steps(vocabulary, encode(vocabulary, " b"), after=prompt) == [" b", ""]
