"""The most tokens that a request can be billed, for reserving them under `tokens_per_day`.

The ingress has no tokenizer, so it counts bytes: a token is never shorter than one byte.
"""

from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest, Prompt, Text
from deployments.ingress.http.images import count_images

# Generous allowances for the tokens that a tokenizer or a chat template adds.
_SPECIAL_TOKENS_AN_INPUT = 4
_TEMPLATE_TOKENS_A_MESSAGE = 64
_TOOL_PROMPT_TOKENS = 256


def most_tokens(request: GenerationRequest | EncodeRequest, max_context: int) -> int:
    if isinstance(request, EncodeRequest):
        extra = _size(request.query or "") + _SPECIAL_TOKENS_AN_INPUT
        return sum(min(_size(each) + extra, max_context) for each in request.inputs)
    reply = max_context
    if request.sampling.max_tokens is not None:
        reply = min(request.sampling.max_tokens, max_context)
    prompts = sum(min(_prompt_size(each, max_context), max_context) for each in request.prompts)
    return prompts + len(request.prompts) * request.n * reply


def _prompt_size(prompt: Prompt, max_context: int) -> int:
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
