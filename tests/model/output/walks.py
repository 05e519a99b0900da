"""Writes random replies under a grammar's masks, and judges them with `jsonschema`."""

import functools
import itertools
import json

import jsonschema
import regex

from deployments.contracts.events import Delta
from tests.support.replies import END, allowed, allows, step

_CLOSERS = '"]}'
_MAX_TOKENS = 7000


def random_reply(model, choice, rng, sample=None):
    """Picks among the characters that the mask allows, and now and then any allowed token.

    To come to an end it more and more prefers what closes a value, and what follows the last
    character somewhere in the `sample`, such as the `@` of an address.
    """
    characters = _character_tokens(model)
    pairs = set(itertools.pairwise(json.dumps(sample)))
    reply = Delta(0)
    last = ""
    for count in range(_MAX_TOKENS):
        options = [text for text, token in characters.items() if allows(choice, token)]
        closers = [text for text in options if text in _CLOSERS]
        as_in_sample = [text for text in options if (last, text) in pairs]
        if allows(choice, END):
            token = END
        elif not options or rng.random() < 0.05:
            token = rng.choice(allowed(choice))
        else:
            is_hurried = rng.random() < min(0.1 + count / 100, 0.8)
            preferred = rng.choice([closers, closers, as_in_sample]) if is_hurried else []
            last = rng.choice(preferred or options)
            token = characters[last]
        reply.extend(step(choice, token))
        if reply.finish_reason:
            return reply
    raise AssertionError(f"The reply does not end: {reply}")


def validate(text, schema):
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    keywords = {"pattern": _pattern, "type": functools.partial(_type, draft.VALIDATORS["type"])}
    jsonschema.validators.extend(draft, keywords)(schema).validate(json.loads(text))


@functools.cache
def _character_tokens(model):
    return {chr(code): model.tokenizer.encode(chr(code))[0] for code in range(33, 127)}


def _pattern(validator, pattern, value, schema):
    """Python's own `re` lacks Unicode properties, which JavaScript has."""
    if isinstance(value, str) and not regex.search(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _type(check, validator, types, value, schema):
    """Knows OpenAPI's `nullable`."""
    if value is not None or not schema.get("nullable"):
        yield from check(validator, types, value, schema)
