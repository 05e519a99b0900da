"""POST /v1/chat/completions."""

from collections.abc import Collection, Iterator
from typing import Any

from fastapi import Request, Response

from deployments.contracts.events import Accepted, CallDelta, Delta
from deployments.contracts.failures import invalid
from deployments.contracts.requests import GenerationRequest
from deployments.ingress.api.common.chat_messages import ChatMessages, ChatOptions
from deployments.ingress.api.common.chats import ThinkingBudget, with_thinking_budget
from deployments.ingress.api.common.custom_tools import InputReader
from deployments.ingress.api.common.fields import TopLogprobs, unsupported
from deployments.ingress.api.common.logprobs import lazy_top_logprobs, logprob_entry
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.fields import GenerationBody
from deployments.ingress.api.openai.replies import reply
from deployments.ingress.http.body import read_body
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class ChatBody(GenerationBody, ChatOptions):
    """A request for the next message of a conversation."""

    messages: ChatMessages
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    thinking_token_budget: ThinkingBudget | None = None
    store: bool = False
    """Accepted, because it does not change the reply. Chat completions are never stored."""
    # This server lacks the features below. Each field is accepted only if it asks for nothing.
    functions: list[Any] = []
    function_call: Any = "auto"
    modalities: list[Any] = ["text"]
    audio: Any = None
    moderation: Any = None
    prediction: Any = None
    web_search_options: Any = None
    verbosity: str = "medium"

    def to_request(self) -> GenerationRequest:
        self._refuse_unsupported()
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs needs logprobs to be true.", "top_logprobs")
        logprobs = self.top_logprobs if self.logprobs else None
        request = self.request_for([self.to_chat(self.messages)], "messages", logprobs)
        return with_thinking_budget(request, self.thinking_token_budget)

    def _refuse_unsupported(self) -> None:
        asks_for_feature = {
            "functions": self.functions and self.function_call != "none",
            "function_call": self.function_call not in ("none", "auto"),
            "modalities": any(modality != "text" for modality in self.modalities),
            "audio": self.audio is not None,
            "moderation": self.moderation is not None,
            "prediction": self.prediction is not None,
            "web_search_options": self.web_search_options is not None,
            "verbosity": self.verbosity != "medium",
        }
        for name, asks in asks_for_feature.items():
            if asks:
                raise unsupported(name)


class ChatFormat:
    """The `ChoiceFormat` of chat completions."""

    id_prefix = "chatcmpl"
    unary_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(
        self, accepted: Accepted, with_logprobs: bool, custom_tools: Collection[str] = ()
    ) -> None:
        self._custom_tools = custom_tools
        self._custom_inputs: dict[tuple[int, int], InputReader] = {}
        """The input of each call of a custom tool, by its choice and its position."""
        self._accepted = accepted
        self._with_logprobs = with_logprobs
        self._started_choices: set[int] = set()

    def unary_choice(self, output: Delta) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": output.text, "refusal": None}
        if output.reasoning:
            message["reasoning_content"] = output.reasoning
        if output.calls:
            message["content"] = output.text or None
            message["tool_calls"] = [self._tool_call(output.index, call) for call in output.calls]
        return {
            "index": output.index,
            "message": message,
            "logprobs": self._logprobs(output),
            "finish_reason": output.finish_reason,
        }

    def chunk_choices(self, delta: Delta) -> Iterator[dict[str, Any]]:
        logprobs = self._logprobs(delta)
        for addition in self._additions(delta):
            if delta.index not in self._started_choices:
                # The role waits for the first token. Benchmarks would time an earlier chunk as
                # the first token.
                addition = {"role": "assistant"} | addition
                self._started_choices.add(delta.index)
            yield _chunk_choice(delta.index, addition, logprobs=logprobs)
            logprobs = None  # A delta's logprobs are sent once, in its first chunk.
        if delta.finish_reason:
            yield _chunk_choice(delta.index, {}, finish_reason=delta.finish_reason)

    def _additions(self, delta: Delta) -> list[dict[str, Any]]:
        """What a delta adds to the message, with one entry for each chunk to send."""
        additions: list[dict[str, Any]] = []
        if delta.reasoning:
            additions.append({"reasoning_content": delta.reasoning})
        if delta.text:
            additions.append({"content": delta.text})
        for call in delta.calls:
            tool_call = {"index": call.position} | self._tool_call(delta.index, call)
            additions.append({"tool_calls": [tool_call]})
        ends_without_role = delta.finish_reason and delta.index not in self._started_choices
        if not additions and (delta.logprobs or ends_without_role):
            # There is no text, but the logprobs or the role still need a chunk to travel in.
            additions.append({"content": ""})
        return additions

    def _tool_call(self, choice_index: int, call: CallDelta) -> dict[str, Any]:
        place = (choice_index, call.position)
        if call.name in self._custom_tools:
            self._custom_inputs[place] = InputReader()
        if place in self._custom_inputs:
            call_type, piece = "custom", {"input": self._custom_inputs[place].add(call.arguments)}
        else:
            call_type, piece = "function", {"arguments": call.arguments}
        if call.name is None:  # Only the first piece of a call has its name and id.
            return {call_type: piece}
        return {
            "id": f"call_{self._accepted.call_id(choice_index, call.position)}",
            "type": call_type,
            call_type: {"name": call.name} | piece,
        }

    def _logprobs(self, delta: Delta) -> dict[str, Any] | None:
        if not self._with_logprobs:
            return None
        return {"content": lazy_top_logprobs(delta.logprobs, logprob_entry), "refusal": None}


def _chunk_choice(
    index: int,
    addition: dict[str, Any],
    logprobs: dict[str, Any] | None = None,
    finish_reason: str | None = None,
) -> dict[str, Any]:
    return {"index": index, "delta": addition, "logprobs": logprobs, "finish_reason": finish_reason}


def chat_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/chat/completions", access=Access.KEY, body=ChatBody)
    async def create_chat_completion(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, ChatBody)
        generation = await services.dispatcher.generate(context, body.model, body.to_request())
        form = ChatFormat(generation.accepted, body.logprobs, body.custom_tool_names)
        return await reply(context, body, generation, form)

    return routes
