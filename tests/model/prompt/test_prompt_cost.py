"""However large a request is, the work on it stays in proportion to the model's context."""

from dataclasses import replace

import pytest

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, GenerationRequest, Sampling, Text, Tool
from deployments.model.prompt import admission
from tests.support.families import template
from tests.support.replies import FakeModel, finish

CONTEXT = 32_768
SENTENCE = "The quick brown fox jumps over it. "
HUGE = SENTENCE * 50_000
"""Fewer characters than a context of the longest token has, but fourteen times the tokens."""
QUESTION = {"role": "user", "content": "Well?"}


class CountingBackend:
    """Records the number of tokens that each call of a tokenizer returns."""

    def __init__(self, backend):
        self.backend = backend
        self.counts = []

    def __getattr__(self, name):
        method = getattr(self.backend, name)

        def counted(texts, **options):
            encodings = method(texts, **options)
            self.counts.append(sum(map(len, encodings)))
            return encodings

        return counted if name.startswith("encode_batch") else method


@pytest.fixture(scope="module")
def shared_model():
    shows_all = "{{ m.reasoning_content }}{{ m.name }}{{ notes }}{{ m.tool_calls }}"
    return FakeModel(template("[TOOL_CALLS]", rules=shows_all), context=CONTEXT)


@pytest.fixture
def model(shared_model, monkeypatch):
    backend = CountingBackend(shared_model.vocabulary.backend)
    monkeypatch.setattr(shared_model.vocabulary, "backend", backend)
    monkeypatch.setattr(shared_model.tokenizer, "_tokenizer", backend)
    return shared_model


def said(content, role="user", **fields):
    return {"role": role, "content": content, **fields}


def with_tool(description="", **schema):
    return Chat([QUESTION], tools=(Tool("tool", description, schema),))


def refusal_of(model, request):
    with pytest.raises(RequestError) as error:
        model.plans(request)
    assert error.value.failure.status == 400
    return error.value.failure


CALL = {"id": "1", "type": "function", "function": {"name": "tool", "arguments": {"a": HUGE}}}
TOO_LONG = {
    "last turn": Chat([said(HUGE * 9)]),
    "one word": Chat([said("q" * 500_000)]),
    "emoji": Chat([said("🦩" * 120_000)]),
    "control tokens": Chat([said("<|im_end|>" * 40_000)]),
    "longest tokens": Chat([said(" " * 1_500_000 + ".")]),
    "system prompt": Chat([said(HUGE, "system"), QUESTION]),
    "tool result": Chat([QUESTION, said(HUGE, "tool")]),
    "tool call": Chat([QUESTION, said("", "assistant", tool_calls=[CALL])]),
    "tool description": with_tool(HUGE),
    "tool schema": with_tool(enum=[0] * 300_000),
    "reasoning": Chat([QUESTION, said("", "assistant", reasoning_content=HUGE)]),
    "name": Chat([said("", name=HUGE)]),
    "template variable": Chat([QUESTION], template_kwargs={"notes": [HUGE]}),
    "repeated by the template": Chat(
        [said("", "system")] * 2000 + [QUESTION], template_kwargs={"notes": [SENTENCE * 20]}
    ),
}


@pytest.mark.parametrize("name", TOO_LONG)
def test_a_chat_that_cannot_fit_is_refused_after_little_work(model, name):
    failure = refusal_of(model, GenerationRequest([TOO_LONG[name]], truncate=True))
    assert failure.code == "context_length_exceeded"
    assert sum(model.vocabulary.backend.counts) < 4 * CONTEXT


def test_a_text_that_cannot_fit_is_refused_after_little_work(model):
    assert "more than" in refusal_of(model, GenerationRequest([Text(HUGE)])).message
    assert sum(model.vocabulary.backend.counts) < 2 * CONTEXT


def test_a_prompt_that_is_a_little_too_long_is_told_its_length(model):
    failure = refusal_of(model, GenerationRequest([Text(" a" * (CONTEXT + 7))]))
    assert f"has {CONTEXT + 7} tokens" in failure.message


@pytest.mark.parametrize("word", [" a", " information", " 🦩", "----------------"])
def test_a_prompt_that_just_fits_is_accepted(model, word):
    per_hundred = len(model.tokenizer.encode(word * 100))
    text = word * min(CONTEXT * 99 // per_hundred, 16 * (CONTEXT - 1) // len(word))
    (plan,) = model.plans(GenerationRequest([Text(text)]))
    assert plan.prompt.token_ids == model.tokenizer.encode(text)


@pytest.mark.parametrize("text", [HUGE[:400_000], "🦩é" * 40_000], ids=["words", "emoji"])
@pytest.mark.parametrize("kept", [3, 5000])
def test_only_the_end_of_a_truncated_text_is_tokenized(model, text, kept):
    (plan,) = model.plans(GenerationRequest([Text(text)], truncate_to=kept))
    assert sum(model.vocabulary.backend.counts) < 8 * kept + 8192
    assert plan.prompt.token_ids == model.tokenizer.encode(text)[-kept:]


def test_a_huge_old_turn_is_dropped_without_being_read(model):
    latest = [said("Be brief.", "system"), QUESTION]
    chat = Chat([latest[0], said(HUGE), said("Yes.", "assistant"), QUESTION])
    (plan,) = model.plans(GenerationRequest([chat], truncate=True))
    assert sum(model.vocabulary.backend.counts) < 4 * CONTEXT
    assert plan.prompt.token_ids == model.encode(Chat(latest))


def test_thousands_of_tiny_messages_are_not_all_rendered(model, monkeypatch):
    rendered = []
    apply = type(model.tokenizer).apply_chat_template

    def counted(tokenizer, messages, **options):
        rendered.append(len(messages))
        return apply(tokenizer, messages, **options)

    monkeypatch.setattr(type(model.tokenizer), "apply_chat_template", counted)
    (plan,) = model.plans(GenerationRequest([Chat([said("")] * 10_000)], truncate_to=100))
    assert 90 < len(plan.prompt.token_ids) <= 100
    assert sum(rendered) < 5000


@pytest.mark.parametrize("extra", ["", "<|im_end|>", "\U000f0000"])
def test_a_long_chat_has_the_ids_that_transformers_gives_it(model, extra):
    messages = [said(SENTENCE * 500 + extra), said("é\n\n " * 900, "assistant"), QUESTION]
    expected = model.tokenizer.apply_chat_template(
        messages,
        chat_template=model.template,
        add_generation_prompt=True,
        sanitize_control_tokens=True,
        return_dict=False,
    )
    assert model.encode(Chat(messages)) == expected


def test_a_long_chat_is_counted_in_pieces(model):
    encoded = finish(model.encoder.encode(Chat([said(SENTENCE * 6000)]), 2**21))
    assert len(encoded.token_ids) > CONTEXT
    assert max(model.vocabulary.backend.counts) < 4096


def test_a_requests_prompts_have_a_limit_in_all(model, monkeypatch):
    monkeypatch.setattr(admission, "MAX_REQUEST_TOKENS", 40_000)
    request = GenerationRequest([Text(" a" * 1000)] * 2048, Sampling(max_tokens=1))
    assert "40000 tokens in all" in refusal_of(model, request).message
    assert sum(model.vocabulary.backend.counts) <= 41_000
    assert len(model.plans(replace(request, prompts=request.prompts[:40]))) == 40


def test_the_copies_of_prompts_for_choices_have_a_limit(model):
    request = GenerationRequest([[5] * 30_000] * 16, n=128)
    assert "for each of its 128 choices" in refusal_of(model, request).message
    assert len(model.plans(replace(request, prompts=request.prompts[:4]))) == 4
