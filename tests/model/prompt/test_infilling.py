"""A completion with a suffix gets the token ids that its family's model card prescribes."""

import copy
import functools
import json
import re

import pytest
from sentencepiece import SentencePieceProcessor
from transformers import AutoConfig

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import GenerationRequest, Sampling, Text
from deployments.model.checkpoint.tokenizer import read_tokenizer
from tests.families.hosts import behind_an_ingress
from tests.model.checkpoint.test_tokenizer import LLAMA_SETTINGS, trained
from tests.support import models
from tests.support.needs import ROOT
from tests.support.replies import FakeModel
from tests.support.templates import tokenizer_for
from tests.support.wire import COMPLETIONS, error_of

QWEN = "<|fim_prefix|>{}<|fim_suffix|>{}<|fim_middle|>"
CARDS = {
    "Qwen": QWEN,
    "CodeGemma": QWEN,
    "StarCoder": "<fim_prefix>{}<fim_suffix>{}<fim_middle>",
    "DeepSeek": "<\uff5cfim▁begin\uff5c>{}<\uff5cfim▁hole\uff5c>{}<\uff5cfim▁end\uff5c>",
}
GAPS = [
    ("def add(a, b):\n    ", "\n    return c\n"),
    ("", "x = 'é🦩'"),
    ("    if the", "  and the\r\n"),
    ("import ", "the"),
]


def sentencepiece_words(folder, rules):
    (folder / "tokenizer.model").write_bytes(trained(rules))
    (folder / "tokenizer_config.json").write_text(json.dumps(LLAMA_SETTINGS))
    AutoConfig.for_model("llama").save_pretrained(folder)
    return read_tokenizer(folder)


@functools.cache
def byte_level_words(family):
    """As in the real tokenizers, only StarCoder's markers count as special tokens."""
    words = tokenizer_for("")
    markers = [*CARDS[family].split("{}"), "<|file_sep|>"]
    words.add_tokens(markers, special_tokens=family == "StarCoder")
    words.add_bos_token = family == "DeepSeek"
    return words


@pytest.mark.parametrize("family", CARDS)
def test_the_ids_are_those_of_the_cards_own_text(family, tmp_path):
    if family == "CodeGemma":
        words = sentencepiece_words(tmp_path, "no first space")
        words.add_tokens(QWEN.split("{}"), special_tokens=True)
    else:
        words = byte_level_words(family)
    model = FakeModel(words=words)
    for prefix, suffix in GAPS:
        expected = words(CARDS[family].format(prefix, suffix)).input_ids
        assert (expected[0] == words.bos_token_id) == (family in ("CodeGemma", "DeepSeek"))
        assert model.encode(Text(prefix, suffix=suffix)) == expected


def test_codestral_gets_the_suffix_first_and_a_space_before_the_prefix_alone(tmp_path):
    words = sentencepiece_words(tmp_path, "Llama's")
    words.add_tokens(["[PREFIX]", "[MIDDLE]", "[SUFFIX]"], special_tokens=True)
    before, after = words.convert_tokens_to_ids(["[PREFIX]", "[SUFFIX]"])
    pieces = SentencePieceProcessor(model_proto=trained("Llama's"))
    for prefix, suffix in GAPS:
        # The added space joins a first character, whose tokens are then dropped.
        suffix_ids = pieces.encode("☺" + suffix)[len(pieces.encode("☺")) :]
        expected = [pieces.bos_id(), after, *suffix_ids, before, *pieces.encode(prefix)]
        assert FakeModel(words=words).encode(Text(prefix, suffix=suffix)) == expected


def test_code_that_spells_a_control_token_stays_code():
    words = byte_level_words("Qwen")
    code = "a = '<|fim_middle|>' + '</s><|file_sep|>'"
    token_ids = FakeModel(words=words).encode(Text(code, suffix=code))
    assert words.decode(token_ids) == QWEN.format(code, code)
    assert sum(token in words.added_tokens_decoder for token in token_ids) == 3


@pytest.mark.parametrize(
    ("before", "after", "kept"), [(99, 99, (30, 10)), (4, 99, (4, 36)), (99, 2, (38, 2))]
)
def test_truncation_keeps_the_code_nearest_the_cursor(before, after, kept):
    words = byte_level_words("Qwen")
    prompt = Text("1" * (before - 1) + "2", suffix="3" + "4" * (after - 1))
    request = GenerationRequest([prompt], Sampling(max_tokens=1), truncate_to=43)
    (plan,) = FakeModel(words=words).plans(request)
    expected = QWEN.format(prompt.text[-kept[0] :], prompt.suffix[: kept[1]])
    assert words.decode(plan.prompt.token_ids) == expected


def test_a_long_suffix_is_refused():
    with pytest.raises(RequestError, match="maximum context length"):
        FakeModel(words=byte_level_words("Qwen")).choice(Text("a", suffix="4" * 10**7))


@pytest.mark.anyio
@pytest.mark.parametrize("has_tokens", [True, False])
async def test_the_manuals_example(tmp_path, has_tokens):
    page = (ROOT / "docs/how-to/code-completion.md").read_text()
    body = json.loads(re.search(r"-d '(.*?)'", page, re.DOTALL)[1]) | {"model": "m"}
    words = copy.deepcopy(byte_level_words("Qwen")) if has_tokens else tokenizer_for("")
    words.add_tokens(["sum(values)", "import os"])
    script = ["<|fim_middle|>", "sum(values)", "<|file_sep|>", "import os"]
    chain = words.convert_tokens_to_ids(script) if has_tokens else [9]
    models.save_scripted(tmp_path, words, [chain])
    async with behind_an_ingress(tmp_path) as (http, _):
        reply = await http.post(COMPLETIONS, json=body)
    if has_tokens:
        (choice,) = reply.json()["choices"]
        assert (choice["text"], choice["finish_reason"]) == ("sum(values)", "stop")
    else:
        error = error_of(reply, 400)
        assert (error["param"], error["code"]) == ("suffix", "unsupported_parameter")
