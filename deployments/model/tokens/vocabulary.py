"""A tokenizer's vocabulary: the bytes of each token, and the tokens of an exact text."""

import functools
import json
import re
from typing import Any

from deployments.model.checkpoint.errors import LoadError
from deployments.model.tokens.decoders import ByteDecoder, Detokenizer

__all__ = ["ByteDecoder", "Detokenizer", "Vocabulary"]

# SentencePiece spells a space as this character, and a raw byte as a token such as <0x0A>.
_SENTENCEPIECE_SPACE = "\u2581"
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

# SentencePiece adds a space to the start of a text. When this control character is put before the
# text, the space joins the control character, and the few tokens of the two can be dropped.
_THROWAWAY_PREFIX = "\x02"
_MOST_THROWAWAY_TOKENS = 3

# Tokenizing this much takes about as long as it takes to get the GIL back from a busy engine.
_SHORT_TEXT_CHARACTERS = 1000

# The decoders of byte-level BPE and SentencePiece, whose text is the tokens' pieces end to end.
_STEPS_THAT_JOIN_PIECES = {"ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}


def _byte_level_alphabet() -> dict[str, int]:
    """Maps each letter in which byte-level BPE spells its tokens to the byte that it stands for.

    A printable byte is spelled as itself, and the other bytes take the letters from U+0100 on.
    """
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    unprintable = [byte for byte in range(256) if byte not in printable]
    alphabet = {chr(byte): byte for byte in printable}
    for index, byte in enumerate(unprintable):
        alphabet[chr(0x100 + index)] = byte
    return alphabet


_BYTE_OF_LETTER = _byte_level_alphabet()


class Vocabulary:
    """The tokens of a transformers tokenizer, read through its `tokenizers` backend.

    Attributes:
        backend: The `tokenizers.Tokenizer`.
        longest_token: The number of characters in the longest token's spelling.
        special: The text of each special token, by its id.
        byte_level: Whether tokens are spelled as in byte-level BPE, and not as in SentencePiece.
        cached_piece: `piece`, for code that asks for the same tokens again and again.
        own_text: Gives the text that a token adds to any earlier text. It gives "" for a token
            whose text can depend on its neighbours, such as a part of a character.
    """

    def __init__(self, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise LoadError("the model's tokenizer cannot be loaded by the tokenizers library")
        self.backend = tokenizer.backend_tokenizer
        self.longest_token = max(map(len, self.backend.get_vocab()), default=1)
        steps = _decoder_steps(self.backend)
        self.byte_level = "ByteLevel" in steps
        self._joins_pieces = bool(steps) and steps <= _STEPS_THAT_JOIN_PIECES
        self.cached_piece = functools.cache(self.piece)
        self.own_text = functools.cache(self._own_text)
        added = self.backend.get_added_tokens_decoder()
        self._added: dict[int, str] = {token_id: token.content for token_id, token in added.items()}
        self.special: dict[int, str] = {
            token_id: token.content for token_id, token in added.items() if token.special
        }

    def piece(self, token_id: int) -> bytes:
        """Returns one token's exact bytes, which may be only part of a character.

        A model may have more ids than its tokenizer has tokens. The extra ids have no bytes.
        """
        if token_id in self._added:
            return self._added_piece(token_id)
        spelling: str = self.backend.id_to_token(token_id) or ""
        if self.byte_level:
            return _bytes_of_spelling(spelling)
        if byte_token := _BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(byte_token[1])
        return spelling.replace(_SENTENCEPIECE_SPACE, " ").encode()

    def encode(self, text: str) -> list[int]:
        """Returns tokens that spell exactly `text`, as they would in the middle of a reply.

        The list is empty if the tokenizer gives no such tokens.
        """
        token_ids = self._tokenize(text)
        if self._spells(token_ids, text):
            return token_ids
        token_ids = self._tokenize(_THROWAWAY_PREFIX + text)
        for dropped in range(_MOST_THROWAWAY_TOKENS + 1):
            if self._spells(token_ids[dropped:], text):
                return token_ids[dropped:]
        return []

    def encoding_of(self, text: str, add_special_tokens: bool = False) -> Any:
        """The `tokenizers.Encoding` of a text. Other threads run meanwhile, unless it is short."""
        if len(text) <= _SHORT_TEXT_CHARACTERS:
            return self.backend.encode(text, add_special_tokens=add_special_tokens)
        # Unlike `encode`, `encode_batch` releases the GIL.
        return self.backend.encode_batch([text], add_special_tokens=add_special_tokens)[0]

    def decode(self, token_ids: list[int], skip_special: bool = False) -> str:
        """Returns the text of the tokens, as the tokenizer's own decoder writes it."""
        return str(self.backend.decode(token_ids, skip_special_tokens=skip_special))

    def _own_text(self, token_id: int) -> str:
        if not self._joins_pieces or token_id in self._added:
            return ""
        # A decoder may drop the first token's leading space, so the second copy is the one read.
        first = self.decode([token_id])
        text = self.decode([token_id, token_id])[len(first) :]
        is_whole = "\ufffd" not in first + text and text.encode() == self.piece(token_id)
        return text if is_whole else ""

    def _added_piece(self, token_id: int) -> bytes:
        """Returns the bytes of an added token, which the tokenizer stores as plain text."""
        text = self._added[token_id]
        if self.byte_level or token_id in self.special:
            return text.encode()
        return text.replace(_SENTENCEPIECE_SPACE, " ").encode()

    def _tokenize(self, text: str) -> list[int]:
        token_ids: list[int] = self.backend.encode(text, add_special_tokens=False).ids
        return token_ids

    def _spells(self, token_ids: list[int], text: str) -> bool:
        """Tells whether the bytes of the tokens are exactly the bytes of `text`."""
        return b"".join(map(self.piece, token_ids)) == text.encode()


def _decoder_steps(backend: Any) -> set[str]:
    """The types of the steps of the tokenizer's decoder."""
    if not backend.decoder:
        return set()
    # A decoder's pickled state is its description in JSON, which lists the steps of a sequence.
    description = json.loads(backend.decoder.__getstate__())
    steps = description.get("decoders", [description])
    return {step.get("type") for step in steps}


def _bytes_of_spelling(spelling: str) -> bytes:
    """Returns the bytes of a byte-level BPE token. The first grammar asks this of every token."""
    try:
        return bytes(map(_BYTE_OF_LETTER.__getitem__, spelling))
    except KeyError:
        return b"".join(map(_bytes_of_letter, spelling))


def _bytes_of_letter(letter: str) -> bytes:
    """Returns the byte that a byte-level BPE letter stands for, or any other letter's UTF-8."""
    if letter in _BYTE_OF_LETTER:
        return bytes([_BYTE_OF_LETTER[letter]])
    return letter.encode()
