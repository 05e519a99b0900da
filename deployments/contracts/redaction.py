"""Takes the secrets out of values that are kept for others to read."""

import re
from typing import Any

REDACTED = "[redacted]"

# The last word of the name decides, so `hf_token` is a secret and `tokens_per_day` is not.
_SECRET_NAME = re.compile(
    r"(key|secret|token|password|passwd|credential|authorization|hash)$|(secrets|hashes)$",
    re.IGNORECASE,
)
# A password may hold any character, so everything up to the last "@" goes.
_URL_USER = re.compile(r"(?<=://)\S*@")
_USER_WITHOUT_SCHEME = re.compile(r"^[^\s:/@]+:(?!//)\S*@")
# Signed URLs carry their tokens in the query, under names that differ with each provider.
_URL_QUERY = re.compile(r"(?<=[?#])\S+")
_ISSUED_TOKEN = re.compile(r"\b(rl-|sk-|hf_)[\w-]{20,}")
_LONGEST_TEXT = 1000


def is_secret_name(name: str) -> bool:
    """Whether a field or a column of this name holds a secret, or the hash of one."""
    return _SECRET_NAME.search(name) is not None


def redact(value: Any) -> Any:
    """A copy of a JSON value, without its secrets."""
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, list | tuple):
        return [redact(each) for each in value]
    if isinstance(value, dict):
        return {redact_text(name): _redact_field(name, each) for name, each in value.items()}
    return value


def redact_text(text: str) -> str:
    """Removes a URL's user, password and query, and whatever looks like an issued token."""
    if len(text) > _LONGEST_TEXT:
        # Cutting the text short could remove the "@" that shows what comes before to be a password.
        return f"[{len(text)} characters]"
    text = _USER_WITHOUT_SCHEME.sub(f"{REDACTED}@", text)
    if "://" in text:
        text = _URL_USER.sub(f"{REDACTED}@", text)
        text = _URL_QUERY.sub(REDACTED, text)
    return _ISSUED_TOKEN.sub(REDACTED, text)


def _redact_field(name: str, value: Any) -> Any:
    if value is not None and is_secret_name(name):
        return REDACTED
    return redact(value)
