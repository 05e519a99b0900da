"""Rebuilds the transformers tokenizer that a GGUF file was converted from."""

import re
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE
from transformers import TokenizersBackend

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.gguf.header import Metadata
from deployments.model.checkpoint.gguf.pre_tokenizers import PRE_TOKENIZERS, PreTokenizer

_SENTENCEPIECE_SPACE = "\u2581"
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# A file names one end token where the original may list several, so the others are known by sight.
_ENDS_OF_TURN = {
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|EOT|>",
    "<end_of_turn>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
}
# Some vocabularies have these as ordinary text, such as the HTML tag.
_ENDS_IF_CONTROL = {"</s>", "<eos>"}
_MARKUP = re.compile(r"<.+>|\[.+\]")


def load_tokenizer(metadata: Metadata) -> Any:
    tokens, types = _vocabulary(metadata)
    kind = metadata["tokenizer.ggml.model"]
    if kind == "gpt2":
        pre_tokenizer = _pre_tokenizer(metadata)
        backend = _byte_level(metadata, tokens, pre_tokenizer)
        usually_adds_bos = pre_tokenizer.adds_bos
    elif kind == "llama":
        backend = _sentencepiece(metadata, tokens, types)
        usually_adds_bos = True
    else:
        raise LoadError(f"its tokenizer is of the kind {kind}, which is not supported")

    roles = _tokens_by_role(metadata, tokens, types)
    backend.add_tokens(_added_tokens(tokens, types, {*roles.values(), *_ENDS_OF_TURN}))
    adds_bos = metadata.get("tokenizer.ggml.add_bos_token", usually_adds_bos)
    bos = roles.get("bos_token") if adds_bos else None
    return TokenizersBackend(
        tokenizer_object=backend,
        add_bos_token=bos is not None,
        add_eos_token=metadata.get("tokenizer.ggml.add_eos_token", False),
        chat_template=_chat_templates(metadata, bos),
        **roles,
    )


def end_token_ids(metadata: Metadata) -> list[int]:
    """Returns every token that ends a reply."""
    tokens, types = _vocabulary(metadata)
    stated = {metadata.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot", "eom")}
    return [
        token_id
        for token_id, token in enumerate(tokens)
        if token_id in stated
        or token in _ENDS_OF_TURN
        or (token in _ENDS_IF_CONTROL and types[token_id] == TokenType.CONTROL)
    ]


def _vocabulary(metadata: Metadata) -> tuple[list[str], list[int]]:
    """Returns the tokens and their types, without those that only pad the list to a round size."""
    tokens = metadata["tokenizer.ggml.tokens"]
    types = metadata.get("tokenizer.ggml.token_type") or [TokenType.NORMAL] * len(tokens)
    if len(types) != len(tokens):
        raise LoadError(f"it has {len(tokens)} tokens, but {len(types)} token types")
    count = len(tokens)
    while count and tokens[count - 1] == f"[PAD{count - 1}]":
        count -= 1
    return tokens[:count], types[:count]


def _pre_tokenizer(metadata: Metadata) -> PreTokenizer:
    name = metadata.get("tokenizer.ggml.pre") or "default"
    if name not in PRE_TOKENIZERS:
        raise LoadError(f"its pre-tokenizer {name} is not supported")
    return PRE_TOKENIZERS[name]


def _byte_level(metadata: Metadata, tokens: list[str], pre_tokenizer: PreTokenizer) -> Tokenizer:
    merges = [tuple(merge.split(" ")) for merge in metadata["tokenizer.ggml.merges"]]
    backend = Tokenizer(BPE(_ids_of(tokens), merges, ignore_merges=pre_tokenizer.whole_words))
    if metadata.get("tokenizer.ggml.normalizer.nfc", pre_tokenizer.composes):
        backend.normalizer = normalizers.NFC()
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in pre_tokenizer.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    backend.decoder = decoders.ByteLevel()
    return backend


def _sentencepiece(metadata: Metadata, tokens: list[str], types: list[int]) -> Tokenizer:
    merges = _merges_by_score(tokens, types, metadata["tokenizer.ggml.scores"])
    unknown = tokens[types.index(TokenType.UNKNOWN)] if TokenType.UNKNOWN in types else None
    model = BPE(_ids_of(tokens), merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    backend = Tokenizer(model)
    adds_space = metadata.get("tokenizer.ggml.add_space_prefix", True)
    backend.pre_tokenizer = pre_tokenizers.Metaspace(
        prepend_scheme="first" if adds_space else "never", split=False
    )
    steps = [decoders.Replace(_SENTENCEPIECE_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if adds_space:
        steps.append(decoders.Strip(" ", left=1))
    backend.decoder = decoders.Sequence(steps)
    return backend


def _merges_by_score(
    tokens: list[str], types: list[int], scores: list[float]
) -> list[tuple[str, str]]:
    """SentencePiece has no list of merges. It joins the pair that makes the best-scored token."""
    score_of = {
        token: score
        for token, kind, score in zip(tokens, types, scores, strict=False)
        if kind == TokenType.NORMAL
    }
    # Some files give all tokens one score. The sort then keeps the order of their ids.
    best_first = sorted(score_of, key=score_of.__getitem__, reverse=True)
    return [
        (token[:cut], token[cut:])
        for token in best_first
        for cut in range(1, len(token))
        if token[:cut] in score_of and token[cut:] in score_of
    ]


def _ids_of(tokens: list[str]) -> dict[str, int]:
    return {token: token_id for token_id, token in enumerate(tokens)}


def _tokens_by_role(metadata: Metadata, tokens: list[str], types: list[int]) -> dict[str, str]:
    """Leaves out a role that the file gives to ordinary text, which must stay ordinary."""
    roles = {}
    for role, key in _ROLES.items():
        token_id = metadata.get(f"tokenizer.ggml.{key}_token_id", -1)
        if not 0 <= token_id < len(tokens):
            continue
        if types[token_id] == TokenType.CONTROL or _MARKUP.fullmatch(tokens[token_id]):
            roles[role] = tokens[token_id]
    return roles


def _added_tokens(tokens: list[str], types: list[int], also_special: set[str]) -> list[AddedToken]:
    """These are found in a text before it is cut into words. Replies hide the special ones."""
    added = []
    for token, kind in zip(tokens, types, strict=True):
        is_special = kind in (TokenType.CONTROL, TokenType.UNKNOWN) or token in also_special
        if is_special or kind == TokenType.USER_DEFINED:
            added.append(AddedToken(token, special=is_special, normalized=False))
    return added


def _chat_templates(metadata: Metadata, bos: str | None) -> str | dict[str, str] | None:
    """Returns the template, or all of them by name if there are several."""

    def template(key: str) -> str:
        source: str = metadata[key]
        # llama.cpp adds the BOS token to a chat too, so a file's template may leave it out.
        if bos and bos not in source and "bos_token" not in source:
            return "{{ bos_token }}" + source
        return source

    if not metadata.get("tokenizer.chat_template"):
        return None
    default = template("tokenizer.chat_template")
    names = metadata.get("tokenizer.chat_templates", [])
    others = {name: template(f"tokenizer.chat_template.{name}") for name in names}
    return {"default": default} | others if others else default
