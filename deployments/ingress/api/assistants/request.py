"""A run's bodies, and the generation request for its next segment."""

from itertools import accumulate
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.config import AnyCase, PositiveCount
from deployments.contracts.records import Record
from deployments.contracts.requests import Chat, GenerationRequest, Sampling, ToolChoice
from deployments.ingress.api.assistants.objects import (
    RUN,
    NewMessages,
    NewThread,
    Settings,
    new_object,
)
from deployments.ingress.api.common.chats import (
    AsType,
    chat_with_tools,
    template_call,
    thinking_kwargs,
)
from deployments.ingress.api.common.fields import MAX_PARTS, Body, at_most
from deployments.ingress.api.openai.messages import ChoiceOfTool
from deployments.ingress.http.body import validate
from deployments.ingress.http.images import join_parts, mark

_INHERITED = (
    "model",
    "instructions",
    "tools",
    "temperature",
    "top_p",
    "response_format",
    "reasoning_effort",
)
_UNSET = (
    "started_at",
    "completed_at",
    "cancelled_at",
    "failed_at",
    "expires_at",
    "last_error",
    "usage",
)
Count = Annotated[PositiveCount, Field(lt=2**31)]


class Truncation(Body):
    type: Annotated[Literal["auto", "last_messages"], AnyCase] = "auto"
    last_messages: Count | None = None


class RunBody(Settings):
    assistant_id: str
    additional_instructions: str | None = None
    additional_messages: NewMessages = []
    stream: bool = False
    max_prompt_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    truncation_strategy: Truncation = Truncation()
    tool_choice: Annotated[ChoiceOfTool, AsType] = ChoiceOfTool(type="auto")
    parallel_tool_calls: bool = True

    def to_run(self, assistant: dict[str, Any], thread_id: str) -> dict[str, Any]:
        settings = {name: assistant[name] for name in _INHERITED} | self.given(*_INHERITED)
        settings["instructions"] = "\n\n".join(
            filter(None, (settings["instructions"], self.additional_instructions))
        )
        choice = self.tool_choice
        own = {
            "metadata",
            "max_prompt_tokens",
            "max_completion_tokens",
            "truncation_strategy",
            "parallel_tool_calls",
        }
        return new_object(
            RUN,
            **settings
            | self.model_dump(include=own)
            | dict.fromkeys((*_UNSET, "required_action", "incomplete_details")),
            assistant_id=assistant["id"],
            thread_id=thread_id,
            status="queued",
            tool_choice=choice.model_dump(exclude_none=True)
            if choice.type in ("function", "allowed_tools")
            else choice.type,
            steps=[],
            unshown_calls=[],
        )


class ThreadAndRunBody(RunBody):
    thread: NewThread = NewThread()


class ToolOutput(Body):
    tool_call_id: str
    output: str = ""


class OutputsBody(Body):
    tool_outputs: Annotated[list[ToolOutput], Field(fail_fast=True), at_most(MAX_PARTS)]
    stream: bool = False


def next_request(run: dict[str, Any], thread: list[Record], most_images: int) -> GenerationRequest:
    images = accumulate(
        sum(block["type"] == "image_url" for block in each.body["content"])
        for each in reversed(thread)
    )
    thread = thread[-max(1, sum(count <= most_images for count in images)) :]
    settings, strategy = validate(run, RunBody), run["truncation_strategy"]
    messages = [{"role": "system", "content": run["instructions"]}] if run["instructions"] else []
    for message in (
        thread[-(strategy["last_messages"] or 0) :]
        if strategy["type"] == "last_messages"
        else thread
    ):
        _add_calls(messages, message.context or [])
        messages.append(
            {
                "role": message.body["role"],
                "content": join_parts(list(map(_text_of, message.body["content"]))),
            }
        )
    _add_calls(messages, run["unshown_calls"])
    # A forced call is made once, or the run would never end.
    forced = settings.tool_choice.to_choice(settings.parallel_tool_calls)
    choice = ToolChoice(parallel=forced.parallel) if run["steps"] else forced
    chat = Chat(
        messages or [{"role": "user", "content": ""}],
        template_kwargs=thinking_kwargs(settings.reasoning_effort),
    )
    most, used = settings.max_completion_tokens, (run["usage"] or {}).get("completion_tokens", 0)
    return GenerationRequest(
        prompts=[chat_with_tools(chat, [tool.function for tool in settings.tools], choice)],
        sampling=Sampling(
            most and max(0, most - used),
            True,
            temperature=settings.temperature,
            top_p=settings.top_p,
        ),
        constraint=settings.response_format.constraint() if settings.response_format else None,
        truncate=True,
        truncate_to=settings.max_prompt_tokens,
        field_names={"prompt": "thread"},
    )


def _text_of(block: dict[str, Any]) -> str:
    return (
        mark(block["image_url"]["url"], "thread")
        if block["type"] == "image_url"
        else str(block["text"]["value"])
    )


def _add_calls(messages: list[dict[str, Any]], rounds: list[list[dict[str, Any]]]) -> None:
    for calls in rounds:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        messages[-1]["tool_calls"] = [
            template_call(c["id"], c["function"]["name"], c["function"]["arguments"]) for c in calls
        ]
        messages += [
            {"role": "tool", "tool_call_id": c["id"], "content": c["function"]["output"]}
            for c in calls
        ]
