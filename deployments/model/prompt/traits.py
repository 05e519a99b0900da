"""Finds out which conversations a chat template accepts, by rendering small samples with it."""

from collections.abc import Callable
from dataclasses import dataclass

from deployments.contracts.requests import Tool
from deployments.model.output.known_formats import GENERIC
from deployments.model.output.markup import Markup
from deployments.model.output.patterns import CALL_ID, INDEX
from deployments.model.prompt import history, message_shapes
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

    markup: Markup
    lists_tools: bool
    writes_calls: bool
    knows_developer_role: bool
    takes_first_system: bool
    takes_later_system: bool
    takes_parallel_calls: bool
    takes_empty_replies: bool
    keeps_system_in_tool_loops: bool
    """False for a template that drops the system message when a tool's result comes last."""
    takes_stray_results: bool
    takes_text_and_reasoning_with_calls: bool
    needs_alternating_roles: bool
    needs_a_user_message: bool
    needs_user_first: bool
    needs_user_first_with_tools: bool
    """True for a template that takes the first message for the user's, and adds the tools."""

    def adapt(self, messages: list[Message], tools: list[Tool]) -> list[Message]:
        """Rewrites a conversation so that the template accepts it and shows all of it."""
        if not self.knows_developer_role:
            messages = history.with_developer_as_system(messages)
        if not self.takes_empty_replies:
            messages = history.without_empty_replies(messages)
        messages = history.with_named_results(messages)

        if tools and not self.lists_tools:
            messages = history.with_tool_prompt(messages, tools, self.markup.call_format)

        would_lose_system = False
        if self.markup.call_format is GENERIC:
            messages = history.with_calls_as_text(messages)
        else:
            messages = self._with_own_calls(messages)
            in_tool_loop = bool(tools) or messages[-1]["role"] == "tool"
            would_lose_system = in_tool_loop and not self.keeps_system_in_tool_loops
        messages = message_shapes.with_reasoning_field(messages, self.markup.message_shape)

        messages = history.with_instructions_placed(
            messages,
            allowed_first=self.takes_first_system and not would_lose_system,
            allowed_later=self.takes_later_system and not would_lose_system,
        )
        if self._lacks_user_message(messages, tools):
            messages = history.with_user_first(messages)
        if self.needs_alternating_roles:
            messages = history.with_alternating_roles(messages)
        return messages

    def _lacks_user_message(self, messages: list[Message], tools: list[Tool]) -> bool:
        if self.needs_user_first or (tools and self.needs_user_first_with_tools):
            return True
        return self.needs_a_user_message and all(each["role"] != "user" for each in messages)

    def _with_own_calls(self, messages: list[Message]) -> list[Message]:
        """Prepares earlier calls and results for a model that has a syntax of its own."""
        call_format = self.markup.call_format
        shape = self.markup.message_shape
        messages = message_shapes.with_repaired_arguments(messages, as_text=shape.arguments_as_text)
        if not self.takes_stray_results:
            messages = history.with_stray_results_as_text(messages)
        if not self.writes_calls:
            return [history.with_calls_in_content(message, call_format) for message in messages]
        if not self.takes_text_and_reasoning_with_calls:
            messages = message_shapes.with_text_beside_calls_as_reasoning(messages)
        if not self.takes_parallel_calls:
            messages = history.with_one_call_a_turn(messages)
        if shape.named_ids or call_format.after_name.startswith(f":{INDEX}"):
            return message_shapes.with_named_ids(messages)
        if CALL_ID in call_format.all_text:
            return message_shapes.with_short_ids(messages)
        return messages


def lists_tools(render: TryRender) -> bool:
    """Whether the template shows the model the tools of a request."""
    return SAMPLE_TOOL.name in render([SAMPLE_QUESTION], [SAMPLE_TOOL])


def prints_results(render: TryRender) -> bool:
    """Whether a vision template writes a result's list of parts as Python would, like Mistral's."""
    return "'text': 'Done'" in render(sample_tool_loop(call_count=1), [SAMPLE_TOOL])


def probe_traits(try_render: TryRender, source: str, markup: Markup) -> TemplateTraits:
    """Tries the template, whose Jinja text is `source`, on each kind of conversation."""
    shape = markup.message_shape
    is_generic = markup.call_format is GENERIC

    def render(messages: list[Message], tools: list[Tool]) -> str:
        messages = message_shapes.with_repaired_arguments(messages, as_text=shape.arguments_as_text)
        if shape.named_ids:
            messages = message_shapes.with_named_ids(messages)
        return try_render(message_shapes.with_reasoning_field(messages, shape), tools)

    def shows_in_order(*roles: str) -> bool:
        messages = _sample_messages(*roles)
        rendered = render(messages, [])
        positions = [rendered.find(message["content"]) for message in messages]
        return min(positions) >= 0 and positions == sorted(positions)

    takes_first_system = shows_in_order("system", "user")
    takes_later_system = shows_in_order("system", "user", "assistant", "system", "user")
    shows_samples = takes_first_system or shows_in_order("user")
    if not shows_samples:
        # Samples tell nothing about a template that never shows them, so nothing is rewritten.
        takes_first_system = True
        takes_later_system = True

    tools = [] if is_generic else [SAMPLE_TOOL]
    question, call, result = sample_tool_loop(call_count=1)
    rules = {"role": "system", "content": "Rules"}
    opening = [rules] if takes_first_system else []
    (answer,) = _sample_messages("assistant")
    writes_calls = not is_generic and "probe1" in render([question, call, result], tools)
    without_user = render([*opening, call, result] if writes_calls else [*opening, answer], tools)
    call_first = render([*opening, call, result, answer, question], tools)
    thoughtful_call = call | {"content": "Well", "reasoning_content": "Hm"}
    takes_two_user_messages = bool(render(_sample_messages("user", "user"), []))
    empty_reply = [SAMPLE_QUESTION, {"role": "assistant", "content": ""}, SAMPLE_QUESTION]
    takes_user_after_result = is_generic or bool(render([question, call, result, question], tools))
    return TemplateTraits(
        markup=markup,
        lists_tools=not is_generic and lists_tools(try_render),
        writes_calls=writes_calls,
        knows_developer_role="'developer'" in source or '"developer"' in source,
        takes_first_system=takes_first_system,
        takes_later_system=takes_later_system,
        takes_empty_replies=bool(render(empty_reply, [])),
        takes_parallel_calls="probe2" in render(sample_tool_loop(call_count=2), tools),
        keeps_system_in_tool_loops="Rules" in render([rules, question, call, result], tools),
        takes_stray_results="Done" in render([question, result], tools),
        takes_text_and_reasoning_with_calls=bool(
            render([question, thoughtful_call, result], tools)
        ),
        needs_alternating_roles=not (takes_two_user_messages and takes_user_after_result),
        needs_a_user_message=shows_samples and not without_user,
        needs_user_first=shows_samples and not render([*opening, answer, question], []),
        needs_user_first_with_tools=writes_calls and "probe1" not in call_first,
    )


def _sample_messages(*roles: str) -> list[Message]:
    return [{"role": role, "content": f"probe{index}"} for index, role in enumerate(roles)]


def sample_tool_loop(call_count: int) -> list[Message]:
    """A question, one message that calls `probe1`, `probe2` and so on, and the results."""
    calls = []
    results = []
    for number in range(1, call_count + 1):
        # Mistral's templates refuse an id that is not nine characters long.
        call_id = str(number) * 9
        function = {"name": f"probe{number}", "arguments": {"a": "b"}}
        calls.append({"type": "function", "id": call_id, "function": function})
        result = {"role": "tool", "content": "Done", "name": "result", "tool_call_id": call_id}
        results.append(result)
    return [SAMPLE_QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}, *results]
