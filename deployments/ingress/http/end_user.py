"""Finds the user on whose behalf a client says that it calls. Usage can be grouped by it."""

import re
from typing import Any

MAX_USER_CHARACTERS = 256
# PostgreSQL cannot store the first of these, and the others could steer a terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")


def named_user(body: dict[str, Any]) -> str:
    """OpenAI's `user` or `safety_identifier`, or Anthropic's `metadata.user_id`. Empty if none.

    The name only labels usage, so a request is never refused for it.
    """
    metadata = body.get("metadata")
    user_id = metadata.get("user_id") if isinstance(metadata, dict) else None
    for given in (body.get("user"), body.get("safety_identifier"), user_id):
        if type(given) in (str, int) and (name := str(given)[:MAX_USER_CHARACTERS].strip()):
            return _CONTROL_CHARACTERS.sub("\ufffd", name)
    return ""
