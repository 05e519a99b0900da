"""Reads the API keys that an operator gives in environment variables and in files.

A message about a bad key says where the key is, and never shows the key.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from deployments.contracts.keys import Key, hash_key
from deployments.text import decode_text

_Role = Literal["scraper", "client", "admin"]
# A key that is in several lists gets the role that is read last.
_ROLES: dict[str, _Role] = {
    "RAYLOOM_METRICS_KEYS": "scraper",
    "RAYLOOM_API_KEYS": "client",
    "RAYLOOM_ADMIN_KEYS": "admin",
}
# A "#" inside a key is part of the key.
_COMMENT = re.compile(r"(^|\s)#.*")
_VISIBLE_ASCII = re.compile(r"[!-~]+")
_BYTE_ORDER_MARK = "\ufeff"


class ConfiguredKeys(NamedTuple):
    """The keys that could be read, and a message for each key or file that could not."""

    by_hash: dict[str, Key]
    problems: list[str]


def read_configured_keys() -> ConfiguredKeys:
    """Reads each key variable, and the file named by the same variable with `_FILE` added."""
    found = ConfiguredKeys(by_hash={}, problems=[])
    for variable, role in _ROLES.items():
        _add_keys(found, os.environ.get(variable, ""), variable, role, "environment")
        _add_keys_from_file(found, f"{variable}_FILE", role)
    return found


def _add_keys_from_file(found: ConfiguredKeys, variable: str, role: _Role) -> None:
    path = os.environ.get(variable, "").strip()
    if not path:
        return
    try:
        text = decode_text(Path(path).expanduser().read_bytes())
    except OSError as error:
        found.problems.append(f"{variable}: {path}: {error.strerror}")
    except UnicodeError:
        found.problems.append(f"{variable}: {path}: it is not UTF-8")
    else:
        if _add_keys(found, text, variable, role, "file") == 0:
            found.problems.append(f"{variable}: {path} holds no key")


def _add_keys(
    found: ConfiguredKeys,
    text: str,
    variable: str,
    role: _Role,
    source: Literal["environment", "file"],
) -> int:
    """Adds the keys in the text to `found`, and returns how many were valid."""
    count = 0
    for line_number, secret in _secrets_in(text):
        if _VISIBLE_ASCII.fullmatch(secret):
            key = Key(
                _public_id(secret),
                name=variable,
                admin=role == "admin",
                source=source,
                scrapes_only=role == "scraper",
            )
            found.by_hash[hash_key(secret)] = key
            count += 1
        else:
            found.problems.append(
                f"{variable}, line {line_number}: a key has a space or a character outside ASCII"
            )
    return count


def _secrets_in(text: str) -> Iterator[tuple[int, str]]:
    """Yields each secret with its line number. Lines and commas separate them; quotes may wrap."""
    lines = text.lstrip(_BYTE_ORDER_MARK).splitlines()
    for line_number, line in enumerate(lines, start=1):
        for entry in _COMMENT.sub("", line).split(","):
            secret = entry.strip().strip("\"'").strip()
            if secret:
                yield line_number, secret


@functools.cache
def _public_id(secret: str) -> str:
    """Derives a key's id from its secret.

    The id appears in logs, and a person may have chosen a weak secret. A slow hash makes it
    costly to guess the secret from the id.
    """
    digest = hashlib.scrypt(secret.encode(), salt=b"rayloom key id", n=2**12, r=8, p=1, dklen=6)
    return f"env_{digest.hex()}"
