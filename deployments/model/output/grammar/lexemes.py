"""The pieces that our Lark grammars are made of."""

import json
import re
from typing import Any

# Enough to indent, but a small model cannot fill its reply with it.
JSON_SPACE = r" |\n[ \t]{0,24}"
MARKUP_SPACE = r"[ \n]{0,4}"


def json_value(schema: dict[str, Any], lenient: bool) -> str:
    options = {"whitespace_pattern": JSON_SPACE, "lenient": lenient, "coerce_one_of": lenient}
    return "%json " + json.dumps(
        schema | {"x-guidance": options | {"json_allow_general_unicode_escapes": True}}
    )


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def flexible(text: str, before: str = "", after: str = "") -> str:
    """The text, with any little whitespace where it has some."""
    words = re.split(r"[ \n]+", text)
    return f"/{before}{MARKUP_SPACE.join(map(escaped, words))}{after}/"


def escaped(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def regex(pattern: str) -> str:
    replacements = {"/": "\\/", "\n": "\\n", "\r": "\\r", "\\\n": "\\n"}
    inside = re.sub(
        r"\\.|[/\n\r]", lambda match: replacements.get(match[0], match[0]), pattern, flags=re.DOTALL
    )
    return f"/{inside}/" if pattern else '""'
