"""Drives a replica's prompts, grammars and parsers with chosen tokens, and no model."""

import functools

from transformers import AutoTokenizer

from deployments.contracts.events import Delta
from deployments.contracts.requests import GenerationRequest, Sampling
from deployments.engine.engine import Output
from deployments.model.generate.choice import Choice
from deployments.model.output.markup.detect import Markup
from deployments.model.output.markup.syntax import GENERIC
from deployments.model.output.reply import Replies
from deployments.model.prompt.admission import Admission, Defaults, Limits
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models

END = 2


@functools.cache
def plain_replies(name):
    words = models.tokenizer(name)
    return Replies(Vocabulary(words), Markup(GENERIC), len(words), frozenset([words.eos_token_id]))


class Stand:
    def __init__(self, template=None, special=(), response_template=None):
        self.words = AutoTokenizer.from_pretrained(models.folder(models.SMOL))
        self.words.add_tokens(list(special), special_tokens=True)
        self.words.response_template = response_template
        vocabulary, size = Vocabulary(self.words), len(self.words) + 3
        encoder = PromptEncoder(self.words, vocabulary, template)
        self.replies = Replies(vocabulary, encoder.template.markup, size, frozenset([END]))
        defaults = Defaults({}, None, frozenset([END]), False)
        self.admission = Admission(encoder, self.replies, Limits(8192, None, None, size), defaults)

    def prompt(self, chat):
        return self.words.decode(self.admission.encoder.encode(chat).token_ids)

    def choice(self, prompt, constraint=None, **sampling):
        request = GenerationRequest([prompt], Sampling(**sampling), constraint)
        choice = Choice(request, "id", 0, next(self.admission.plan(request)), self.replies)
        choice.replay([])
        return choice

    def write(self, prompt, text, constraint=None, **sampling):
        """The reply to a model that wants to write this, or None if a mask forbids it."""
        choice, whole = self.choice(prompt, constraint, **sampling), Delta(0)
        while not whole.finish_reason:
            ids = self.words.encode(text) if text else [END]
            if not allows(choice, ids[0]):  # a grammar may insist on another way to split the text
                spelled = ((t, self.replies.vocabulary.piece(t)) for t in allowed(choice))
                fitting = [t for t, piece in spelled if piece and text.encode().startswith(piece)]
                if not (ids := fitting[-1:]):
                    return None
            count = next(n for n in range(1, 5) if "\ufffd" not in self.words.decode(ids[:n]))
            for token in ids[:count]:
                if not whole.finish_reason:
                    whole.extend(step(choice, token))
            text = text[len(self.words.decode(ids[:count])) :]
        return whole


def step(choice, token):
    return choice.advance(
        Output(choice.sequence, token, finish_reason=choice.sequence.append(token))
    )


def allows(choice, token):
    return choice.sequence.allowed is None or bool(
        choice.sequence.allowed[token // 8] >> token % 8 & 1
    )


def allowed(choice):
    mask = choice.sequence.allowed
    return [
        8 * at + bit
        for at, octet in enumerate(mask)
        if octet
        for bit in range(8)
        if octet >> bit & 1
    ]
