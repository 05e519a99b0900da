"""The bodies that start a run and that give it tools' outputs."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.ingress.api.assistants.bodies import AssistantSettings, NewMessages, NewThread
from deployments.ingress.api.assistants.objects import RUN, new_object
from deployments.ingress.api.common.fields import MAX_PARTS, NO_LIMIT_AS_NONE, Body, at_most
from deployments.ingress.api.common.tool_choice import ChatToolChoice, ToolChoiceField
from deployments.validation import AnyCase, PositiveCount

_FROM_ASSISTANT = (
    "model",
    "instructions",
    "tools",
    "temperature",
    "top_p",
    "response_format",
    "reasoning_effort",
)
_Limit = Annotated[PositiveCount, Field(lt=2**31)]


class TruncationStrategy(Body):
    """How much of the thread the model sees: as much as fits, or only the last messages."""

    type: Annotated[Literal["auto", "last_messages"], AnyCase] = "auto"
    last_messages: _Limit | None = None


class RunBody(AssistantSettings):
    """A request for an assistant to answer a thread."""

    assistant_id: str
    additional_instructions: str | None = None
    additional_messages: NewMessages = []
    stream: bool = False
    max_prompt_tokens: _Limit | None = None
    max_completion_tokens: Annotated[_Limit | None, NO_LIMIT_AS_NONE] = None
    truncation_strategy: TruncationStrategy = TruncationStrategy()
    tool_choice: ToolChoiceField = ChatToolChoice(type="auto")
    parallel_tool_calls: bool = True

    def to_run(self, assistant: dict[str, Any], thread_id: str) -> dict[str, Any]:
        """A new run's stored body. It takes from `assistant` what this request leaves out."""
        settings = {name: assistant[name] for name in _FROM_ASSISTANT}
        settings.update(self.sent_fields(only=set(_FROM_ASSISTANT)))
        instructions = (settings["instructions"], self.additional_instructions)
        settings["instructions"] = "\n\n".join(text for text in instructions if text)
        return new_object(
            RUN,
            **settings,
            metadata=self.metadata,
            max_prompt_tokens=self.max_prompt_tokens,
            max_completion_tokens=self.max_completion_tokens,
            truncation_strategy=self.truncation_strategy.model_dump(),
            parallel_tool_calls=self.parallel_tool_calls,
            started_at=None,
            completed_at=None,
            cancelled_at=None,
            failed_at=None,
            expires_at=None,
            last_error=None,
            usage=None,
            required_action=None,
            incomplete_details=None,
            assistant_id=assistant["id"],
            thread_id=thread_id,
            status="queued",
            tool_choice=self._tool_choice_for_reply(),
            steps=[],
            unshown_calls=[],
        )

    def _tool_choice_for_reply(self) -> str | dict[str, Any]:
        if self.tool_choice.type in ("function", "allowed_tools"):
            return self.tool_choice.model_dump(exclude_none=True)
        return self.tool_choice.type


class ThreadAndRunBody(RunBody):
    """A request to create a thread, and for an assistant to answer it."""

    thread: NewThread = NewThread()


class ToolOutput(Body):
    """What one tool call returned."""

    tool_call_id: str
    output: str = ""


class ToolOutputsBody(Body):
    """The outputs of all the calls that a run is waiting for."""

    tool_outputs: Annotated[list[ToolOutput], Field(fail_fast=True), at_most(MAX_PARTS)]
    stream: bool = False
