"""Incremental decoders, which turn generated tokens into text one token at a time."""

import codecs
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from tokenizers.decoders import DecodeStream

if TYPE_CHECKING:
    from deployments.model.tokens.vocabulary import Vocabulary

# A tokenizer writes this character for bytes that are not, or not yet, a whole character.
_REPLACEMENT_CHARACTER = "\ufffd"
# A Detokenizer looks at this many tokens of the text that it continues.
_CONTEXT_TOKENS = 4
# DecodeStream holds tokens back until they form text, and decodes all of them again at every step.
# A long run of invalid bytes would cost quadratic time, so a run is cut off after this many tokens.
_MOST_HELD_TOKENS = 64

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class ByteDecoder:
    """Decodes tokens from their bytes, so that the text is exactly what a grammar has checked.

    Special tokens give no text, except for those in `shown_special`. With `strip_first_space`,
    the space that a SentencePiece tokenizer puts before a text is left out.
    """

    def __init__(
        self, vocabulary: "Vocabulary", shown_special: Container[int], strip_first_space: bool
    ) -> None:
        self._vocabulary = vocabulary
        self._shown_special = shown_special
        self._strip_next_space = strip_first_space and not vocabulary.byte_level
        self._utf8 = _Utf8Decoder(errors="replace")

    def add(self, token_id: int) -> str:
        """Takes the next token, and returns the characters that the token completes."""
        if token_id in self._vocabulary.special and token_id not in self._shown_special:
            return ""
        text = self._utf8.decode(self._vocabulary.cached_piece(token_id))
        if self._strip_next_space:
            self._strip_next_space = False
            return text.removeprefix(" ")
        return text

    def drop_unfinished_character(self) -> None:
        self._utf8.reset()


class Detokenizer:
    """Decodes tokens with the tokenizer's own decoder, holding a character back until it is whole.

    `after` holds the tokens of the text that is being continued. Those tokens decide whether the
    first new token keeps its leading space.
    """

    _context: list[int]
    """The latest tokens whose text has been returned, or was part of the prompt."""
    _held: list[int]
    """The tokens after the context, whose text has not been returned yet."""
    _follows_text: bool
    """Whether the context is known to have text, and no token is held."""
    _stream: DecodeStream | None
    """None until a token needs it."""

    def __init__(
        self, vocabulary: "Vocabulary", after: list[int], skip_special: bool = True
    ) -> None:
        self._vocabulary = vocabulary
        self._skip_special = skip_special
        context = after[-_CONTEXT_TOKENS:]
        # DecodeStream would hold back a context that ends in a broken character, and then repeat
        # the context's text as part of the reply.
        if self._decode(context).endswith(_REPLACEMENT_CHARACTER):
            context = []
        self._restart(context)

    def add(self, token_id: int) -> str:
        """Takes the next token, and returns the characters that the token completes."""
        # Looking a token up takes a tenth of the time of decoding it, and works for nearly all.
        if self._follows_text and (own_text := self._vocabulary.own_text(token_id)):
            self._context = [token_id]
            self._stream = None
            return own_text
        return self._decode_in_context(token_id)

    def peek_whole(self, token_ids: Sequence[int]) -> str | None:
        """The text that `add` would give for these tokens, or None unless all can be looked up."""
        texts = list(map(self._vocabulary.own_text, token_ids))
        return "".join(texts) if self._follows_text and all(texts) else None

    def finish(self) -> str:
        """Returns the text that is still held back, without a last character that was cut short."""
        if not self._held:
            return ""
        text = self._decode(self._context + self._held)
        if text.endswith(_REPLACEMENT_CHARACTER):
            whole_characters, _ = self._decode_held_bytes()
            return whole_characters
        already_returned = self._decode(self._context)
        return text[len(already_returned) :]

    def _decode_in_context(self, token_id: int) -> str:
        if self._stream is None:
            self._stream = DecodeStream(self._context, skip_special_tokens=self._skip_special)
        self._follows_text = False
        self._held.append(token_id)
        try:
            text: str | None = self._stream.step(self._vocabulary.backend, token_id)
        except Exception:
            # A byte that is not valid UTF-8 can change how earlier bytes decode. DecodeStream
            # raises a bare Exception when text that it has already returned changes.
            text = self._decode(self._held)
            self._restart([])
        else:
            self._follows_text = bool(text)
        if text is not None:
            self._context = self._held
            self._held = []
            return text
        if len(self._held) >= _MOST_HELD_TOKENS:
            return self._release_long_run()
        return ""

    def _release_long_run(self) -> str:
        """Returns the text of the held tokens, once there are too many to go on holding.

        A run that ends inside a character is held for longer, up to twice the usual limit.
        """
        text, unfinished_character = self._decode_held_bytes()
        if unfinished_character and len(self._held) < 2 * _MOST_HELD_TOKENS:
            return ""
        if text:
            self._restart([])
        else:
            self._restart(self._context)
        return text

    def _decode_held_bytes(self) -> tuple[str, bytes]:
        """Returns the held tokens' whole characters, and the bytes of an unfinished last one.

        The tokenizer writes U+FFFD both for an unfinished character and for a U+FFFD that the
        model really wrote. Only the tokens' bytes tell the two cases apart.
        """
        visible = [token_id for token_id in self._held if self._decode([token_id])]
        utf8 = _Utf8Decoder(errors="replace")
        text = utf8.decode(b"".join(map(self._vocabulary.piece, visible)))
        unfinished_character, _ = utf8.getstate()
        return text, unfinished_character

    def _decode(self, token_ids: list[int]) -> str:
        return self._vocabulary.decode(token_ids, skip_special=self._skip_special)

    def _restart(self, context: list[int]) -> None:
        """Drops the held tokens, and decodes the next token as if it followed `context`."""
        self._stream = None
        self._follows_text = False
        self._context = context
        self._held = []
