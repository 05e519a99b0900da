"""The bytes of tokens, and the tokens of an exact text."""

from hypothesis import given
from hypothesis import strategies as st

from deployments.model.tokens.vocabulary import Vocabulary
from tests.model.tokens.vocabularies import (
    EACH_KIND,
    encode,
    sentencepiece_tokenizer,
    vocabulary_of,
)


@EACH_KIND
@given(text=st.text("ab \n🦩龘ñ.", max_size=12))
def test_pieces_join_to_the_text(kind, text):
    vocabulary = vocabulary_of(kind)
    pieces = map(vocabulary.piece, encode(vocabulary, "b" + text))
    assert b"".join(pieces).decode().removeprefix(" ") == "b" + text


def test_text_in_the_middle_of_a_reply_gets_no_leading_space():
    tokenizer = sentencepiece_tokenizer()
    assert tokenizer.convert_ids_to_tokens(Vocabulary(tokenizer).encode("ab")) == ["a", "b"]


def test_an_added_run_of_spaces_is_spaces_under_sentencepiece():
    tokenizer = sentencepiece_tokenizer()
    tokenizer.backend_tokenizer.add_tokens(["▁▁"])
    token_id = tokenizer.backend_tokenizer.token_to_id("▁▁")
    assert Vocabulary(tokenizer).piece(token_id) == b"  "
