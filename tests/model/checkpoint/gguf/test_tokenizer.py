"""A tokenizer that is rebuilt from a GGUF file cuts text as the original does."""

import json

import pytest
from gguf import TokenType
from tokenizers import Regex, pre_tokenizers
from transformers import GPT2Tokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer

from deployments.contracts.requests import Chat
from deployments.model.checkpoint.gguf.header import Metadata, read_header
from deployments.model.checkpoint.gguf.pre_tokenizers import PRE_TOKENIZERS
from deployments.model.checkpoint.gguf.tokenizer import end_token_ids, load_tokenizer
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models
from tests.support.gguf_files import FOLDER, TEXTS, path_of, smol_metadata
from tests.support.replies import finish

CHAT = [{"role": "user", "content": "Hi"}]


def metadata_of(name, **changed):
    changed = {f"tokenizer.{key}".replace("__", "."): value for key, value in changed.items()}
    return Metadata(read_header(path_of(name)).metadata | changed)


def test_smollm2_is_cut_and_chats_as_the_original():
    rebuilt = load_tokenizer(Metadata(smol_metadata()))
    original = models.tokenizer(models.SMOL)
    texts = [*TEXTS, " a<|im_end|>\n <|im_start|>b <repo_name>"]
    assert rebuilt(texts).input_ids == original(texts).input_ids
    assert rebuilt.apply_chat_template(CHAT) == original.apply_chat_template(CHAT)
    assert Vocabulary(rebuilt).special == Vocabulary(original).special


@pytest.mark.parametrize("name", ["mistral", "gemma3_text"])
def test_sentencepiece_gives_the_tokens_that_its_library_gave(name):
    tokenizer = load_tokenizer(metadata_of(name))
    for text, token_ids in json.loads((FOLDER / f"{name}.tokens.json").read_text()).items():
        assert tokenizer.encode(text) == token_ids
        assert tokenizer.decode(token_ids, skip_special_tokens=True) == text


def words_of(backend, text):
    if backend.normalizer:
        text = backend.normalizer.normalize_str(text)
    return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]


def original_backend(name):
    """A tokenizer with the pattern that transformers has for this kind."""
    from transformers.convert_slow_tokenizer import TikTokenConverter

    classes = {"gpt-2": GPT2Tokenizer, "qwen2": Qwen2Tokenizer, "qwen35": Qwen3_5Tokenizer}
    backend = classes.get(name, GPT2Tokenizer)().backend_tokenizer
    if name not in classes:
        cut = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([cut, to_bytes])
    return backend


@pytest.mark.parametrize("name", ["gpt-2", "qwen2", "qwen35", "llama-bpe"])
def test_a_pre_tokenizer_cuts_words_as_the_original(name):
    metadata = metadata_of("qwen3", ggml__pre=name)
    del metadata["tokenizer.ggml.normalizer.nfc"]  # Older files do not have it.
    rebuilt = load_tokenizer(metadata).backend_tokenizer
    text = " ".join([*TEXTS, "de\u0301composed"])
    assert words_of(rebuilt, text) == words_of(original_backend(name), text)


def test_every_pre_tokenizer_keeps_all_of_the_text():
    text = " ".join(TEXTS)
    for name in {each: name for name, each in PRE_TOKENIZERS.items()}.values():
        tokenizer = load_tokenizer(metadata_of("qwen3", ggml__pre=name))
        assert tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)) == text, name


def test_control_tokens_are_hidden_and_user_defined_ones_are_shown():
    tokenizer = load_tokenizer(metadata_of("qwen3"))
    token_ids = tokenizer.encode("<|im_start|><think>")
    assert len(token_ids) == 2
    assert tokenizer.decode(token_ids, skip_special_tokens=True) == "<think>"


def test_the_tokens_that_pad_a_vocabulary_have_no_text():
    metadata = metadata_of("qwen3")
    assert metadata["tokenizer.ggml.tokens"][351] == "[PAD351]"
    assert Vocabulary(load_tokenizer(metadata)).piece(351) == b""


@pytest.mark.parametrize("adds_bos", [True, False])
@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "<s>"])
def test_a_chat_begins_with_one_bos_token_if_the_file_or_its_template_says_so(adds_bos, start):
    template = start + "{{ messages[0].content }}"
    metadata = metadata_of("mistral", ggml__add_bos_token=adds_bos, chat_template=template)
    tokenizer = load_tokenizer(metadata)
    encoder = PromptEncoder(tokenizer, Vocabulary(tokenizer), None)
    assert finish(encoder.encode(Chat(CHAT), 100)).token_ids.count(1) == (adds_bos or bool(start))
    assert tokenizer.encode("Hi").count(1) == adds_bos


def test_a_template_for_tools_is_read():
    others = {"chat_templates": ["tool_use"], "chat_template__tool_use": "with tools"}
    tokenizer = load_tokenizer(metadata_of("qwen3", chat_template="plain", **others))
    assert tokenizer.get_chat_template() == "plain"
    assert tokenizer.get_chat_template(tools=[{}]) == "with tools"


def test_an_end_of_turn_ends_a_reply_but_an_html_tag_does_not():
    metadata = metadata_of("gemma3_text", ggml__eos_token_id=0, ggml__eom_token_id=300)
    tokens = metadata["tokenizer.ggml.tokens"]
    metadata["tokenizer.ggml.token_type"][tokens.index("</s>")] = TokenType.USER_DEFINED
    assert end_token_ids(metadata) == [0, tokens.index("<end_of_turn>"), 300]
