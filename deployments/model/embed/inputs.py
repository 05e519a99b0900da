"""From a request's texts to the token and type ids that an encoder reads."""

from typing import Any

from deployments.contracts.failures import invalid
from deployments.contracts.requests import EncodeRequest
from deployments.model.embed.loading import LoadedEncoder
from deployments.model.prompt.admission import require_known_ids

Ids = tuple[list[int], list[int]]


class Layout:
    """Where a tokenizer puts its special tokens. Its own truncation would pair up every piece that it cuts off."""

    def __init__(self, backend: Any, texts: int) -> None:
        sample = backend.encode(*["a"] * texts)
        self._slots: list[tuple[int | None, int, int]] = []
        for text, token, kind in zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True):
            if text is None or not self._slots or self._slots[-1][0] != text:
                self._slots.append((text, token, kind))
        self.special_tokens = sum(text is None for text, _, _ in self._slots)

    def fill(self, parts: list[list[int]]) -> Ids:
        token_ids, type_ids = [], []
        for text, token, kind in self._slots:
            token_ids += (piece := [token] if text is None else parts[text])
            type_ids += [kind] * len(piece)
        return token_ids, type_ids


def encode_inputs(model: LoadedEncoder, request: EncodeRequest) -> list[Ids]:
    backend, queries = model.vocabulary.backend, [] if request.query is None else [request.query]
    layout, limit = (
        Layout(backend, len(queries) + 1),
        min(model.context, request.truncate_to or model.context),
    )
    truncate = bool(request.truncate_to) or (
        model.truncate if request.truncate is None else request.truncate
    )
    if (room := limit - layout.special_tokens) <= len(queries):
        raise invalid(
            f"A limit of {limit} tokens leaves no room for text.", "truncate_prompt_tokens"
        )
    # Beyond this a text is surely too long, unless it is mostly whitespace, so the rest is not tokenized.
    most_characters = 4 * limit * model.vocabulary.longest_token
    texts = [
        model.prefix + each[:most_characters]
        for each in (*queries, *request.inputs)
        if isinstance(each, str)
    ]
    encodings = backend.encode_batch_fast(
        [t.lower() if model.lower_case else t for t in texts], add_special_tokens=False
    )
    tokenized = (encoding.ids for encoding in encodings)
    query, inputs = [next(tokenized) for _ in queries], []
    for index, each in enumerate(request.inputs):
        param = f"{request.param}[{index}]"
        if isinstance(each, list):
            require_known_ids(each, model.vocab_size, param)
            fits, length, ids = (
                len(each) <= limit,
                len(each),
                (each[:limit], [0] * len(each[:limit])),
            )
        else:
            parts = [*query, next(tokenized)]
            length = layout.special_tokens + sum(map(len, parts))
            fits = length <= limit and max(map(len, [each, *queries])) <= most_characters
            ids = layout.fill(_shortened(parts, room))
        if not fits and not truncate:
            message = f"{param} has {length} tokens or more, but the limit is {limit}. Set truncation to auto to cut it."
            raise invalid(message, param, "context_length_exceeded")
        if not ids[0]:
            raise invalid(f"{param} is empty.", param)
        inputs.append(ids)
    return inputs


def _shortened(parts: list[list[int]], room: int) -> list[list[int]]:
    """Takes from the longer of a pair first, as the tokenizers library does."""
    longest = max(reversed(parts), key=len)
    kept = sum(min(len(part), room // 2) for part in parts if part is not longest)
    return [part[: room - kept if part is longest else kept] for part in parts]
