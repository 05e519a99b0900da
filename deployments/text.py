"""Decodes the text of request bodies, key files and standard input."""

import codecs


def decode_text(raw: bytes) -> str:
    """Decodes UTF-8, with or without a byte-order mark, or the UTF-16 that PowerShell writes."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    return raw.decode("utf-8-sig")
