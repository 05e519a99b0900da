"""Translates a run and its thread into the generation request for the run's next segment."""

from typing import Any

from deployments.contracts.records import Record
from deployments.contracts.requests import Chat, GenerationRequest, Sampling, ToolChoice
from deployments.ingress.api.assistants.run_bodies import RunBody, TruncationStrategy
from deployments.ingress.api.common.chats import chat_with_tools, template_call, thinking_kwargs
from deployments.ingress.http.body import validate
from deployments.ingress.http.images import join_parts, mark


def next_request(run: dict[str, Any], history: list[Record], max_images: int) -> GenerationRequest:
    """`run` is the run's stored body, and `history` is its thread's messages, oldest first."""
    # A stored run has the same setting fields as the body that created it.
    settings = validate(run, RunBody)
    history = _within_image_limit(history, max_images)
    history = _truncated(history, settings.truncation_strategy)
    chat = Chat(
        _template_messages(run, history),
        template_kwargs=thinking_kwargs(settings.reasoning_effort),
    )
    choice = settings.tool_choice.to_choice(settings.parallel_tool_calls)
    if run["steps"]:
        # tool_choice holds only for the first segment. A call forced in each would never end.
        choice = ToolChoice(parallel=choice.parallel)
    sampling = Sampling(
        max_tokens=_tokens_left(run),
        shorten_to_fit=True,
        temperature=settings.temperature,
        top_p=settings.top_p,
    )
    return GenerationRequest(
        prompts=[chat_with_tools(chat, [tool.function for tool in settings.tools], choice)],
        sampling=sampling,
        constraint=settings.response_format.constraint() if settings.response_format else None,
        truncate=True,
        truncate_to=settings.max_prompt_tokens,
        field_names={"prompt": "thread"},
    )


def _within_image_limit(history: list[Record], max_images: int) -> list[Record]:
    """Drops the oldest messages until the images fit a request. The newest message always stays."""
    images = 0
    for newer_count, message in enumerate(reversed(history)):
        images += sum(block["type"] == "image_url" for block in message.body["content"])
        if images > max_images:
            return history[-max(newer_count, 1) :]
    return history


def _truncated(history: list[Record], strategy: TruncationStrategy) -> list[Record]:
    if strategy.type == "last_messages" and strategy.last_messages is not None:
        return history[-strategy.last_messages :]
    return history


def _tokens_left(run: dict[str, Any]) -> int | None:
    """`max_completion_tokens` limits all of a run's segments together."""
    limit: int | None = run["max_completion_tokens"]
    if limit is None:
        return None
    used: int = run["usage"]["completion_tokens"] if run["usage"] else 0
    return max(0, limit - used)


def _template_messages(run: dict[str, Any], history: list[Record]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    if run["instructions"]:
        messages.append({"role": "system", "content": run["instructions"]})
    for message in history:
        # A thread has no messages for tool calls. Each reply's record keeps those that led to it.
        _append_tool_rounds(messages, message.context or [])
        texts = [_text_of(block) for block in message.body["content"]]
        messages.append({"role": message.body["role"], "content": join_parts(texts)})
    _append_tool_rounds(messages, run["unshown_calls"])
    # A thread may be empty, but a chat template needs at least one message.
    return messages or [{"role": "user", "content": ""}]


def _text_of(block: dict[str, Any]) -> str:
    if block["type"] == "image_url":
        return mark(block["image_url"]["url"], "thread")
    return str(block["text"]["value"])


def _append_tool_rounds(messages: list[dict[str, Any]], rounds: list[list[dict[str, Any]]]) -> None:
    """A round is the calls that the model made together, each with the client's output."""
    for calls in rounds:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        messages[-1]["tool_calls"] = [
            template_call(call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in calls
        ]
        messages += [
            {"role": "tool", "tool_call_id": call["id"], "content": call["function"]["output"]}
            for call in calls
        ]
