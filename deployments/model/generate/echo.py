"""Spells out a prompt for a request that asks for `echo`."""

from typing import NamedTuple

from deployments.model.prompt.encoder import Encoded
from deployments.model.tokens.decoders import Detokenizer
from deployments.model.tokens.vocabulary import Vocabulary
from deployments.model.workers import Job

_TOKENS_PER_PIECE = 512


class Echo(NamedTuple):
    """A prompt's text, and the character at which each of its tokens starts."""

    text: str
    offsets: list[int]


NO_ECHO = Echo("", [])


def spell_prompt(prompt: Encoded, vocabulary: Vocabulary) -> Job[Echo]:
    """Uses the client's own text if the tokens spell exactly that, and decodes them otherwise."""
    if prompt.text is not None:
        # Some tokenizers leave a token's leading space out of its span, so a token is taken to
        # start where the previous token ended.
        spans = prompt.encoding.offsets if prompt.encoding else []
        return Echo(prompt.text, [0, *(end for _, end in spans[:-1])])

    detokenizer = Detokenizer(vocabulary, after=[], skip_special=False)
    parts = []
    offsets = []
    length = 0
    for token in prompt.token_ids:
        offsets.append(length)
        parts.append(detokenizer.add(token))
        length += len(parts[-1])
        if len(offsets) % _TOKENS_PER_PIECE == 0:
            yield
    parts.append(detokenizer.finish())
    return Echo("".join(parts), offsets)
