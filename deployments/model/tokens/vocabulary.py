"""From token ids back to bytes and text."""

import codecs
import json
import re
from collections.abc import Container
from typing import Any

from tokenizers.decoders import DecodeStream

from deployments.model.checkpoint.download import LoadError

_REPLACEMENT = "\ufffd"
_CONTEXT_TOKENS = 4
# DecodeStream decodes all that it holds at every step, and holds any run that is not text.
_MOST_HELD_TOKENS = 64
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE spells a printable byte as itself, and the others in order from U+0100."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {
        chr(256 + index): byte for index, byte in enumerate(others)
    }


_BYTE_OF_LETTER = _byte_level_alphabet()


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise LoadError("the model's tokenizer cannot be loaded by the tokenizers library")
        self.backend = tokenizer.backend_tokenizer
        self.longest_token = max(map(len, self.backend.get_vocab()), default=1)
        self._added = {
            index: token.content for index, token in self.backend.get_added_tokens_decoder().items()
        }
        self.special = {
            i: t.content for i, t in self.backend.get_added_tokens_decoder().items() if t.special
        }
        decoder = json.loads(self.backend.decoder.__getstate__()) if self.backend.decoder else {}
        self.byte_level = any(
            step.get("type") == "ByteLevel" for step in decoder.get("decoders", [decoder])
        )

    def piece(self, token_id: int) -> bytes:
        """One token's exact bytes, which may be part of a character. Ids that only pad the model have none."""
        if token_id in self._added:
            as_written = self.byte_level or token_id in self.special
            return str(
                self._added[token_id]
                if as_written
                else self._added[token_id].replace("\u2581", " ")
            ).encode()
        spelling: str = self.backend.id_to_token(token_id) or ""
        if self.byte_level:
            return b"".join(
                bytes([_BYTE_OF_LETTER[c]]) if c in _BYTE_OF_LETTER else c.encode()
                for c in spelling
            )
        if byte := _BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(byte[1])
        return spelling.replace("\u2581", " ").encode()

    def encode(self, text: str) -> list[int]:
        """Tokens that spell exactly this text, as they would in the middle of a reply."""
        for lead in (
            "",
            "\x02",
        ):  # SentencePiece puts a space before a text, which the lead then takes
            token_ids: list[int] = self.backend.encode(lead + text, add_special_tokens=False).ids
            for start in range(4 if lead else 1):
                if b"".join(map(self.piece, token_ids[start:])) == text.encode():
                    return token_ids[start:]
        return []

    def decode(self, token_ids: list[int], skip_special: bool = False) -> str:
        return str(self.backend.decode(token_ids, skip_special_tokens=skip_special))


class ByteDecoder:
    """Decodes tokens from their bytes, so that the text is exactly what a grammar has seen."""

    def __init__(
        self, vocabulary: Vocabulary, shown_special: Container[int], strip_first_space: bool
    ) -> None:
        self._vocabulary = vocabulary
        self._shown_special = shown_special
        self._strip_space = strip_first_space and not vocabulary.byte_level
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, token_id: int) -> str:
        if token_id in self._vocabulary.special and token_id not in self._shown_special:
            return ""
        text = self._utf8.decode(self._vocabulary.piece(token_id))
        strip, self._strip_space = self._strip_space, False
        return text.removeprefix(" ") if strip else text

    def drop_unfinished_character(self) -> None:
        self._utf8.reset()


class Detokenizer:
    """Decodes one token at a time, holding back a character until it is whole."""

    _context: list[int]
    _held: list[int]

    def __init__(self, vocabulary: Vocabulary, after: list[int], skip_special: bool = True) -> None:
        """`after` is the text being continued, which decides whether the first token keeps its leading space."""
        self._vocabulary = vocabulary
        self._skip_special = skip_special
        context = after[-_CONTEXT_TOKENS:]
        if vocabulary.decode(context, skip_special).endswith(_REPLACEMENT):
            context = []
        self._restart(context)

    def add(self, token_id: int) -> str:
        self._held.append(token_id)
        try:
            text = self._stream.step(self._vocabulary.backend, token_id)
        except Exception:
            # Bytes that are no UTF-8 can change how earlier ones decode, which DecodeStream refuses.
            text = self._vocabulary.decode(self._held, self._skip_special)
            self._restart([])
        if text is None and len(self._held) >= _MOST_HELD_TOKENS:
            text, unfinished = self._decode_held_bytes()
            if unfinished and len(self._held) < 2 * _MOST_HELD_TOKENS:
                return ""
            self._restart([] if text else self._context)
            return text
        if text is None:
            return ""
        self._context, self._held = self._held, []
        return str(text)

    def finish(self) -> str:
        """What is still held, without a character that was cut short."""
        if not self._held:
            return ""
        decode = self._vocabulary.decode
        text = decode(self._context + self._held, self._skip_special)
        if not text.endswith(_REPLACEMENT):
            return text[len(decode(self._context, self._skip_special)) :]
        return self._decode_held_bytes()[0]

    def _decode_held_bytes(self) -> tuple[str, bytes]:
        """The text, and an unfinished character. Only the bytes tell that from a U+FFFD that the model wrote."""
        words, decoder = self._vocabulary, codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(
            b"".join(words.piece(t) for t in self._held if words.decode([t], self._skip_special))
        )
        return text, decoder.getstate()[0]

    def _restart(self, context: list[int]) -> None:
        self._stream = DecodeStream(context, skip_special_tokens=self._skip_special)
        self._context = context
        self._held = []
