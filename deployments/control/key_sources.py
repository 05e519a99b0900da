"""Reads keys from the environment and from files. Messages name where a key is wrong, never the key."""

import functools
import hashlib
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from deployments.contracts.keys import Key, hash_key
from deployments.text import decode_text

# Admin keys come last, so that a key listed in both is an admin's.
_VARIABLES = {"RAYLOOM_API_KEYS": False, "RAYLOOM_ADMIN_KEYS": True}


class ConfiguredKeys(NamedTuple):
    by_hash: dict[str, Key]
    problems: list[str]


def read_configured_keys() -> ConfiguredKeys:
    found = ConfiguredKeys({}, [])
    for variable, admin in _VARIABLES.items():
        _collect(found, os.environ.get(variable, ""), variable, admin, "environment")
        if path := os.environ.get(f"{variable}_FILE", "").strip():
            try:
                text = decode_text(Path(path).expanduser().read_bytes())
            except (OSError, UnicodeError) as error:
                found.problems.append(
                    f"{variable}_FILE: {path}: {getattr(error, 'strerror', 'it is not UTF-8')}"
                )
                continue
            if not _collect(found, text, f"{variable}_FILE", admin, "file"):
                found.problems.append(f"{variable}_FILE: {path} holds no key")
    return found


def _collect(
    found: ConfiguredKeys, text: str, name: str, admin: bool, source: Literal["environment", "file"]
) -> int:
    count = 0
    for number, line in enumerate(text.lstrip("\ufeff").splitlines(), start=1):
        for entry in re.sub(r"(^|\s)#.*", "", line).split(","):
            if not (secret := entry.strip().strip("\"'").strip()):
                continue
            if re.fullmatch(r"[!-~]+", secret):
                found.by_hash[hash_key(secret)] = Key(
                    _public_id(secret), name, admin, source=source
                )
                count += 1
            else:
                found.problems.append(
                    f"{name}, line {number}: a key has a space or a character outside ASCII"
                )
    return count


@functools.cache
def _public_id(secret: str) -> str:
    """The id appears in logs, and a person may have chosen the key, so the hash is slow to guess against."""
    return (
        "env_"
        + hashlib.scrypt(secret.encode(), salt=b"rayloom key id", n=2**12, r=8, p=1, dklen=6).hex()
    )
