"""Text as people's programs save it."""


def decode_text(raw: bytes) -> str:
    """UTF-8 with or without a byte-order mark, or the UTF-16 that Windows PowerShell writes."""
    return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
