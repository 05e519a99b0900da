"""Finds out which conversations a chat template accepts, by rendering small samples with it."""

from collections.abc import Callable
from dataclasses import dataclass

from deployments.contracts.requests import Tool
from deployments.model.output.formats import GENERIC, ToolCallFormat
from deployments.model.prompt import history
from deployments.model.prompt.history import Message

TryRender = Callable[[list[Message], list[Tool]], str]
"""Renders messages and tools, and returns "" if the template refuses them."""

SAMPLE_TOOL = Tool(
    name="probe0",
    description="Probes.",
    parameters={"type": "object", "properties": {"a": {"type": "string", "description": "A"}}},
)
SAMPLE_QUESTION: Message = {"role": "user", "content": "Hello"}


@dataclass(frozen=True)
class TemplateTraits:
    """What one chat template accepts, and so how a conversation must be rewritten for it."""

    call_format: ToolCallFormat
    knows_developer_role: bool
    takes_first_system: bool
    takes_later_system: bool
    takes_parallel_calls: bool
    takes_empty_replies: bool
    keeps_system_in_tool_loops: bool
    """False for a template that drops the system message when a tool's result comes last."""
    needs_alternating_roles: bool

    def adapt(self, messages: list[Message], tools: list[Tool]) -> list[Message]:
        """Rewrites a conversation so that the template accepts it and shows all of it."""
        if not self.knows_developer_role:
            messages = history.with_developer_as_system(messages)
        if not self.takes_empty_replies:
            messages = history.without_empty_replies(messages)
        messages = history.with_named_results(messages)

        would_lose_system = False
        if self.call_format is GENERIC:
            if tools:
                messages = history.with_tool_prompt(messages, tools)
            messages = history.with_calls_as_text(messages)
        else:
            messages = history.with_object_arguments(messages)
            if not self.takes_parallel_calls:
                messages = history.with_one_call_a_turn(messages)
            if self.call_format.name.startswith("mistral"):
                messages = history.with_short_ids(messages)
            in_tool_loop = bool(tools) or messages[-1]["role"] == "tool"
            would_lose_system = in_tool_loop and not self.keeps_system_in_tool_loops

        messages = history.with_instructions_placed(
            messages,
            allowed_first=self.takes_first_system and not would_lose_system,
            allowed_later=self.takes_later_system and not would_lose_system,
        )
        if self.needs_alternating_roles:
            messages = history.with_alternating_roles(messages)
        return messages


def lists_tools(render: TryRender) -> bool:
    """Whether the template shows the model the tools of a request."""
    return SAMPLE_TOOL.name in render([SAMPLE_QUESTION], [SAMPLE_TOOL])


def prints_results(render: TryRender) -> bool:
    """Whether a vision template writes a result's list of parts as Python would, like Mistral's."""
    return "'text': 'Done'" in render(_sample_tool_loop(call_count=1), [SAMPLE_TOOL])


def probe_traits(render: TryRender, source: str, call_format: ToolCallFormat) -> TemplateTraits:
    """Tries the template, whose Jinja text is `source`, on each kind of conversation."""

    def shows_in_order(*roles: str) -> bool:
        messages = _sample_messages(*roles)
        rendered = render(messages, [])
        positions = [rendered.find(message["content"]) for message in messages]
        return min(positions) >= 0 and positions == sorted(positions)

    takes_first_system = shows_in_order("system", "user")
    takes_later_system = shows_in_order("system", "user", "assistant", "system", "user")
    if not takes_first_system and not shows_in_order("user"):
        # Samples tell nothing about a template that never shows them, so nothing is rewritten.
        takes_first_system = True
        takes_later_system = True

    tool_loop = _sample_tool_loop(call_count=1)
    with_system = render([{"role": "system", "content": "Rules"}, *tool_loop], [SAMPLE_TOOL])
    with_two_calls = render(_sample_tool_loop(call_count=2), [SAMPLE_TOOL])
    takes_two_user_messages = bool(render(_sample_messages("user", "user"), []))
    takes_user_after_result = call_format is GENERIC or bool(
        render([*tool_loop, *_sample_messages("user")], [SAMPLE_TOOL])
    )
    empty_reply = [SAMPLE_QUESTION, {"role": "assistant", "content": ""}, SAMPLE_QUESTION]
    return TemplateTraits(
        call_format=call_format,
        knows_developer_role="'developer'" in source or '"developer"' in source,
        takes_first_system=takes_first_system,
        takes_later_system=takes_later_system,
        takes_parallel_calls="probe2" in with_two_calls,
        takes_empty_replies=bool(render(empty_reply, [])),
        keeps_system_in_tool_loops="Rules" in with_system,
        needs_alternating_roles=not (takes_two_user_messages and takes_user_after_result),
    )


def _sample_messages(*roles: str) -> list[Message]:
    return [{"role": role, "content": f"probe{index}"} for index, role in enumerate(roles)]


def _sample_tool_loop(call_count: int) -> list[Message]:
    """A question, one message that calls `probe1`, `probe2` and so on, and the results."""
    calls = []
    results = []
    for number in range(1, call_count + 1):
        # Mistral's templates refuse an id that is not nine characters long.
        call_id = str(number) * 9
        function = {"name": f"probe{number}", "arguments": {"a": "b"}}
        calls.append({"type": "function", "id": call_id, "function": function})
        result = {"role": "tool", "content": "Done", "name": "probe1", "tool_call_id": call_id}
        results.append(result)
    return [SAMPLE_QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}, *results]
