"""Decodes the text of request bodies, key files and standard input."""

import codecs
import re

_HIGH_HALF = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW_HALF = r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_ANY_HALF = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_HALF = re.compile(f"{_HIGH_HALF}(?!{_LOW_HALF})|(?<!{_HIGH_HALF}){_LOW_HALF}")


def decode_text(raw: bytes) -> str:
    """Decodes UTF-8, with or without a byte-order mark, or the UTF-16 that PowerShell writes."""
    return raw.decode(encoding_of(raw))


def encoding_of(beginning: bytes) -> str:
    """The codec for a text that `decode_text` would take, given at least its first two bytes."""
    if beginning.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


def without_lone_surrogates(json_text: str) -> str:
    """Puts U+FFFD in place of each escape that spells half of a surrogate pair.

    JavaScript and Java write one where a tool's output was cut inside an emoji. It is not Unicode,
    so neither pydantic nor a tokenizer takes it.
    """
    if not _ANY_HALF.search(json_text):
        return json_text
    # Once escaped backslashes are spelled another way, every backslash starts an escape.
    json_text = json_text.replace(r"\\", r"\u005c")
    return _LONE_HALF.sub(r"\\ufffd", json_text)
