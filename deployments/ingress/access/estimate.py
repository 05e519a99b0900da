"""The most tokens that a request can be billed, for reserving them under limits and budgets.

The ingress has no tokenizer, so it counts bytes: a token is never shorter than one byte.
"""

from collections.abc import Iterable

from deployments.contracts.money import TokenPrices
from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest, Prompt, Text
from deployments.contracts.speech import (
    AUDIO_TOKENS_PER_SECOND,
    MOST_PROMPT_TOKENS,
    TranscriptionRequest,
)
from deployments.contracts.usage import Reservation
from deployments.ingress.http.images import count_images

# Generous allowances for the tokens that a tokenizer or a chat template adds.
_SPECIAL_TOKENS_AN_INPUT = 4
_TEMPLATE_TOKENS_A_MESSAGE = 64
_TOOL_PROMPT_TOKENS = 256
_INFILLING_TOKENS = 4
# A whole context is often more than a minute's tokens. If a request without `max_tokens` reserved
# it under `tokens_per_minute`, its key could run only one request at a time.
_EXPECTED_REPLY_TOKENS = 1024
# Whisper writes at most 448 tokens for 30 seconds.
_TEXT_TOKENS_PER_SECOND = 15
# This is 128 kbit/s.
_EXPECTED_AUDIO_BYTES_PER_SECOND = 16_000


def reservation_for(
    request: GenerationRequest | EncodeRequest | TranscriptionRequest,
    max_context: int,
    prices: Iterable[TokenPrices],
) -> Reservation:
    """`prices` has those of every model that may serve the request."""
    if isinstance(request, TranscriptionRequest):
        return _audio_reservation(request, prices)
    if isinstance(request, EncodeRequest):
        extra = _size(request.query or "") + _SPECIAL_TOKENS_AN_INPUT
        prompts = sum(min(_size(each) + extra, max_context) for each in request.inputs)
        most_output = 0
        expected_output = 0
    else:
        prompts = sum(min(_prompt_size(each, max_context), max_context) for each in request.prompts)
        choices = len(request.prompts) * request.n
        longest = request.sampling.max_tokens
        most_output = choices * min(max_context if longest is None else longest, max_context)
        expected_output = most_output
        if longest is None:
            expected_output = choices * min(_EXPECTED_REPLY_TOKENS, max_context)
    return Reservation(
        tokens=prompts + most_output,
        minute_tokens=prompts + expected_output,
        cost=max(each.most_for(prompts, most_output) for each in prices),
    )


def _audio_reservation(request: TranscriptionRequest, prices: Iterable[TokenPrices]) -> Reservation:
    """A file of any size can be of the longest duration, and only a replica opens it."""
    most_input = int(request.max_duration_s * AUDIO_TOKENS_PER_SECOND) + MOST_PROMPT_TOKENS
    most_output = int(request.max_duration_s * _TEXT_TOKENS_PER_SECOND)
    expected_s = min(len(request.audio) / _EXPECTED_AUDIO_BYTES_PER_SECOND, request.max_duration_s)
    return Reservation(
        tokens=most_input + most_output,
        minute_tokens=int(expected_s * (AUDIO_TOKENS_PER_SECOND + _TEXT_TOKENS_PER_SECOND)),
        cost=max(each.most_for(most_input, most_output) for each in prices),
    )


def _prompt_size(prompt: Prompt, max_context: int) -> int:
    if isinstance(prompt, Text) and prompt.suffix:
        return _INFILLING_TOKENS + _size(prompt.text) + _size(prompt.suffix)
    if not isinstance(prompt, Chat):
        start_token = 1
        return start_token + _size(prompt.text if isinstance(prompt, Text) else prompt)
    size = sum(_size(str(message)) + _TEMPLATE_TOKENS_A_MESSAGE for message in prompt.messages)
    size += _size(str((prompt.tools, prompt.template_kwargs)))
    if prompt.tools:
        size += _TOOL_PROMPT_TOKENS
    # Only the model's processor knows how many tokens an image becomes.
    return size + max_context * count_images(prompt)


def _size(text_or_ids: str | list[int]) -> int:
    return len(text_or_ids.encode()) if isinstance(text_or_ids, str) else len(text_or_ids)
