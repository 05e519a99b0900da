"""The order in which a request to an alias tries the alias's models."""

import hashlib
import math
import random

from deployments.config import AliasConfig, AliasTarget
from deployments.contracts.requests import Chat, Prompt, Text

_HASH_BYTES = 6


def conversation_of(key_id: str, prompt: Prompt | None) -> bytes:
    """Bytes that are equal for all turns of a conversation. Without a prompt they are random.

    A chat is known by its first user message, as many clients put the time in the system message.
    """
    if prompt is None:
        return random.randbytes(_HASH_BYTES)
    opening: object = prompt
    if isinstance(prompt, Chat):
        from_user = (message for message in prompt.messages if message["role"] == "user")
        opening = next(from_user, {"content": prompt.messages})["content"]
    elif isinstance(prompt, Text):
        opening = prompt.text
    return hashlib.blake2b(f"{key_id}\0{opening}".encode()).digest()


def models_in_order(alias: AliasConfig, conversation: bytes) -> list[str]:
    """The conversation's target, then the fallbacks, and last the other targets with any weight."""
    weighted = [target for target in alias.targets if target.weight]
    weighted.sort(key=lambda target: _rank(target, conversation))
    first, *others = [target.model for target in weighted]
    return list(dict.fromkeys([first, *alias.fallbacks, *others]))


def _rank(target: AliasTarget, conversation: bytes) -> float:
    """Weighted rendezvous hashing: a target ranks lowest for its weight's share of conversations.

    Raising one weight moves conversations only to that target, and every ingress agrees on which.
    """
    digest = hashlib.blake2b(conversation + target.model.encode(), digest_size=_HASH_BYTES)
    uniform = (int.from_bytes(digest.digest()) + 1) / (2 ** (8 * _HASH_BYTES) + 1)
    return -math.log(uniform) / target.weight
