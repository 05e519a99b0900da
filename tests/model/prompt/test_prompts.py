"""Chat templates, truncation, and the limits on a prompt and its reply."""

import pytest
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, GenerationRequest, Sampling, Text
from deployments.model.checkpoint.download import LoadError
from deployments.model.prompt.admission import Admission, Defaults, Limits
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models
from tests.support.replies import finish, plain_replies


def encoder_for(tokenizer, template=None):
    return PromptEncoder(tokenizer, Vocabulary(tokenizer), template)


def encode(encoder, *turns):
    return finish(encoder.encode(chat(*turns), limit=1000)).token_ids


def chat(*turns):
    return Chat([{"role": role, "content": content} for role, content in turns])


@pytest.fixture(scope="module")
def smol():
    return encoder_for(models.tokenizer(models.SMOL))


@pytest.fixture(scope="module")
def adds_bos():
    tokenizer = AutoTokenizer.from_pretrained(models.folder(models.GPT2))
    bos = tokenizer.bos_token, tokenizer.bos_token_id
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single=f"{bos[0]} $A", special_tokens=[bos]
    )
    return tokenizer


def plan(
    encoder, prompt, limits=(64, None, None), default_max_tokens=None, truncate=None, **sampling
):
    admission = Admission(
        encoder,
        plain_replies(models.GPT2),
        Limits(*limits, 50257),
        Defaults({}, default_max_tokens, frozenset(), False),
    )
    (job,) = admission.plan(GenerationRequest([prompt], Sampling(**sampling), truncate=truncate))
    return finish(job)


@pytest.mark.parametrize("template", ["{{ bos_token }}{{ messages[0].content }}", None])
def test_bos_is_written_once(adds_bos, template):
    token_ids = encode(encoder_for(adds_bos, template), ("user", "Hi"))
    assert (token_ids[0], token_ids.count(adds_bos.bos_token_id)) == (adds_bos.bos_token_id, 1)


def test_a_template_that_knows_developer_gets_it(adds_bos):
    encoder = encoder_for(adds_bos, "{{ 'yes' if messages[0].role == 'developer' else 'no' }}")
    assert adds_bos.decode(encode(encoder, ("developer", "Hi"))) == "yes"


def test_a_template_file_as_windows_saves_it(adds_bos, tmp_path):
    (tmp_path / "chat.jinja").write_bytes("\ufeffQ:\r\n{{ messages[0].content }}".encode())
    encoder = encoder_for(adds_bos, str(tmp_path / "chat.jinja"))
    assert adds_bos.decode(encode(encoder, ("user", "Hi"))) == "Q:\nHi"


@pytest.mark.parametrize(
    ("template", "reason"),
    [("{% for %}", "line 1"), ("missing.jinja", "readable file"), ("{{ a.b.c }}", "undefined")],
)
def test_a_broken_template_fails_the_load(adds_bos, template, reason):
    with pytest.raises(LoadError, match=reason):
        encoder_for(adds_bos, template)


def test_a_templates_refusal_is_the_clients_error(adds_bos):
    encoder = encoder_for(adds_bos, "{{ raise_exception('Roles must alternate') }}")
    with pytest.raises(RequestError) as caught:
        encode(encoder, ("user", "Hi"))
    assert (caught.value.failure.status, caught.value.failure.param) == (400, "messages")
    assert "Roles must alternate" in caught.value.failure.message


def test_truncation_drops_only_as_many_old_turns_as_needed(smol):
    turns = [
        turn for day in range(9) for turn in (("user", f"Day {day}?"), ("assistant", "Rain."))
    ][:-1]
    expected = encode(smol, ("system", "Be brief."), *turns[-5:])
    limits = (len(expected) + 5, None, None)
    cut = plan(smol, chat(("system", "Be brief."), *turns), limits, truncate=True, max_tokens=5)
    assert cut.prompt.token_ids == expected


def test_a_last_turn_that_cannot_fit_is_refused_even_with_truncation(smol):
    with pytest.raises(RequestError, match="context_length_exceeded"):
        plan(smol, chat(("user", "word " * 100)), truncate=True)


@pytest.mark.parametrize(("reply_limit", "expected"), [(None, (48, 16)), (10, (54, 10))])
def test_truncation_leaves_room_for_a_reply_of_no_stated_length(smol, reply_limit, expected):
    cut = plan(smol, [5] * 100, (64, None, reply_limit), truncate=True)
    assert (len(cut.prompt.token_ids), cut.params.max_tokens) == expected


def test_truncated_text_keeps_bos_and_its_end(adds_bos):
    cut = plan(
        encoder_for(adds_bos), Text("old " * 50_000 + "one two three"), (64, 4, None), truncate=True
    )
    assert adds_bos.decode(cut.prompt.token_ids) == "<|endoftext|> one two three"


@pytest.mark.parametrize(
    ("limits", "model_default", "expected"),
    [
        ((64, None, None), None, 61),
        ((64, None, 10), None, 10),
        ((64, None, 99), None, 61),
        ((64, None, None), 7, 7),
    ],
)
def test_the_default_reply_length(smol, limits, model_default, expected):
    assert plan(smol, [5, 6, 7], limits, model_default).params.max_tokens == expected


@pytest.mark.parametrize(
    ("limits", "sampling", "words"),
    [
        ((64, 2, None), {}, "has 3 tokens, but the limit is 2"),
        ((64, None, 10), {"max_tokens": 11}, "at most 10"),
        ((64, None, 10), {"min_tokens": 11}, "limited to 10"),
        ((3, None, None), {}, "context length is 3"),
    ],
)
def test_limits_name_the_bound(smol, limits, sampling, words):
    with pytest.raises(RequestError, match=words):
        plan(smol, [5, 6, 7], limits, **sampling)


def test_an_empty_prompt_needs_a_bos_token():
    tokenizer = AutoTokenizer.from_pretrained(models.folder(models.GPT2))
    assert plan(encoder_for(tokenizer), Text("")).prompt.token_ids == [tokenizer.bos_token_id]
    tokenizer.bos_token = None
    with pytest.raises(RequestError, match="is empty"):
        plan(encoder_for(tokenizer), Text(""))
