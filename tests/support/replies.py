"""Drives a replica's prompts, grammars and parsers with chosen tokens, and no model."""

import copy
import functools
import json

import numpy as np
from transformers import AutoTokenizer

from deployments.contracts.events import Delta
from deployments.contracts.requests import GenerationRequest, Sampling
from deployments.engine.output import Output
from deployments.model.generate.choice import Choice
from deployments.model.output.known_formats import GENERIC
from deployments.model.output.markup import Markup
from deployments.model.output.planning import ReplyPlanner
from deployments.model.prompt.admission import Admission, Defaults, Limits
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models

END = 2
"""The id of SmolLM2's end-of-turn token."""
_READ_AHEAD_CHARACTERS = 32
"""Enough for the longest marker of any chat template."""


def finish(job):
    """Runs a job to its end, and returns its result."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        return end.value


@functools.cache
def plain_replies(name):
    """The reply planner of a model that has this tokenizer and no markup of its own."""
    tokenizer = models.tokenizer(name)
    end_ids = frozenset([tokenizer.eos_token_id])
    return ReplyPlanner(Vocabulary(tokenizer), Markup(GENERIC), len(tokenizer), end_ids)


@functools.cache
def _tokenizer_with(special_tokens):
    """SmolLM2's tokenizer with these tokens added, and its vocabulary."""
    tokenizer = AutoTokenizer.from_pretrained(models.folder(models.SMOL))
    tokenizer.add_tokens(list(special_tokens), special_tokens=True)
    return tokenizer, Vocabulary(tokenizer)


class FakeModel:
    """All of a loaded model but its engine: SmolLM2's tokenizer, with any templates."""

    def __init__(
        self, template=None, special_tokens=(), response_template=None, context=8192, words=None
    ):
        """`words` is a tokenizer to use in place of SmolLM2's."""
        self.template = template
        if words:
            tokenizer, self.vocabulary = words, Vocabulary(words)
        else:
            tokenizer, self.vocabulary = _tokenizer_with(tuple(special_tokens))
        self.tokenizer = copy.copy(tokenizer)
        self.tokenizer.response_template = response_template
        # Real models pad their vocabulary with ids that the tokenizer does not have.
        vocab_size = len(self.tokenizer) + 3
        self.encoder = PromptEncoder(self.tokenizer, self.vocabulary, template)
        end_ids = frozenset([END]) | self.encoder.template.end_ids
        markup = self.encoder.template.markup
        self.planner = ReplyPlanner(self.vocabulary, markup, vocab_size, end_ids)
        limits = Limits(context, prompt_tokens=None, generation_tokens=None, vocab_size=vocab_size)
        defaults = Defaults(sampling={}, max_tokens=None, eos_token_ids=end_ids, truncate=False)
        self.admission = Admission(self.encoder, self.planner, limits, defaults)

    def encode(self, prompt):
        """The token ids of a chat or a text."""
        return finish(self.encoder.encode(prompt, self.admission.limits.context)).token_ids

    def plans(self, request):
        return [finish(job) for job in self.admission.plan(request)]

    def prompt(self, chat):
        """The text that the model would see."""
        return self.tokenizer.decode(self.encode(chat))

    def choice(self, prompt, constraint=None, **sampling):
        """A choice that is ready for its first token."""
        request = GenerationRequest([prompt], Sampling(**sampling), constraint)
        (plan,) = self.plans(request)
        choice = Choice(request, "id", 0, plan, self.planner)
        choice.replay([])
        return choice

    def write(self, prompt, text, constraint=None, **sampling):
        """The reply of a model that writes this text and stops, or None if a mask forbids it."""
        choice = self.choice(prompt, constraint, **sampling)
        reply = Delta(0)
        while not reply.finish_reason:
            token_ids = self._next_tokens(choice, text)
            if not token_ids:
                return None
            for token in token_ids:
                if not reply.finish_reason:
                    reply.extend(step(choice, token))
            text = text[len(self.tokenizer.decode(token_ids)) :]
        return reply

    def _next_tokens(self, choice, text):
        """The fewest allowed tokens that spell whole characters from the start of the text."""
        # This runs for every token, so it reads little ahead and skips transformers' wrapper.
        backend = self.tokenizer.backend_tokenizer
        token_ids = backend.encode(text[:_READ_AHEAD_CHARACTERS]).ids if text else [END]
        if allows(choice, token_ids[0]):
            starts = (token_ids[:count] for count in range(1, 5))
            return next(ids for ids in starts if "\ufffd" not in backend.decode(ids))
        # A grammar may insist on splitting the text into other tokens.
        wanted = text.encode()
        for token in reversed(allowed(choice)):
            piece = self.vocabulary.piece(token)
            if piece and wanted.startswith(piece):
                return [token]
        return []


def step(choice, token):
    """Gives the choice a token as the engine would, and returns the delta."""
    finish_reason = choice.sequence.append(token)
    return choice.advance(Output(choice.sequence, token, finish_reason=finish_reason))


def allows(choice, token):
    mask = choice.sequence.allowed
    byte, bit = divmod(token, 8)
    return mask is None or bool(mask[byte] & (1 << bit))


def allowed(choice):
    """The ids that the choice's mask allows next."""
    mask = np.frombuffer(choice.sequence.allowed, dtype=np.uint8)
    # NumPy searches booleans many times faster than bytes.
    return np.flatnonzero(np.unpackbits(mask, bitorder="little").view(bool)).tolist()


def calls_of(delta):
    assert [call.position for call in delta.calls] == list(range(len(delta.calls)))
    return [(call.name, json.loads(call.arguments)) for call in delta.calls]


def random_reply(model, chat, generator):
    """Picks allowed tokens at random. In free text it tries to close whatever is open."""
    markup = model.planner.markup
    closers = ['"', "'", "}", "]"]
    if pairs := markup.call_format.key_values:
        around = (pairs.around_string, pairs.around_special_string)
        closers += [each.close for each in (pairs.around_key, *around) if each]
    if markup.turn.reasoning_tags:
        closers.append(markup.turn.reasoning_tags.close)
    choice = model.choice(chat, max_tokens=3000)
    reply = Delta(0)
    preferred = []
    while not reply.finish_reason:
        allowed_share = int.from_bytes(choice.sequence.allowed).bit_count() / len(model.tokenizer)
        if not preferred and allowed_share > 0.5:
            preferred = model.tokenizer.encode(generator.choice(closers))
        token = preferred.pop(0) if preferred else END
        if not allows(choice, token):
            token = generator.choice(allowed(choice))
            preferred = []
        reply.extend(step(choice, token))
    return reply
