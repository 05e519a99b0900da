"""POST /v1/chat/completions."""

from collections.abc import Iterator
from typing import Any

from fastapi import Request, Response

from deployments.contracts.events import Accepted, CallDelta, Delta
from deployments.contracts.failures import invalid
from deployments.ingress.api.common.fields import TopLogprobs, unsupported
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.fields import GenerationBody
from deployments.ingress.api.openai.messages import ChatOptions, Messages
from deployments.ingress.api.openai.replies import logprob_entry, reply
from deployments.ingress.http.body import read_body
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class ChatBody(GenerationBody, ChatOptions):
    messages: Messages
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    # OpenAI's fields that are served only with a value that asks for nothing.
    functions: list[Any] = []
    function_call: Any = "auto"
    modalities: list[Any] = ["text"]
    audio: Any = None
    moderation: Any = None
    prediction: Any = None
    web_search_options: Any = None
    verbosity: str = "medium"
    store: bool = False

    def refuse_unsupported(self) -> None:
        asked = {
            "functions": self.functions and self.function_call != "none",
            "function_call": self.function_call not in ("none", "auto"),
            "modalities": any(modality != "text" for modality in self.modalities),
            "audio": self.audio is not None,
            "moderation": self.moderation is not None,
            "prediction": self.prediction is not None,
            "web_search_options": self.web_search_options is not None,
            "verbosity": self.verbosity != "medium",
            "store": self.store,
        }
        for name, wanted in asked.items():
            if wanted:
                raise unsupported(name)


class ChatFormat:
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, accepted: Accepted, with_logprobs: bool) -> None:
        self._accepted = accepted
        self._with_logprobs = with_logprobs
        self._introduced: set[int] = set()

    def whole(self, choice: Delta) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": choice.text, "refusal": None}
        if choice.reasoning:
            message["reasoning_content"] = choice.reasoning
        if choice.calls:
            message |= {
                "content": choice.text or None,
                "tool_calls": [self._call(choice, c) for c in choice.calls],
            }
        logprobs = self._logprobs(choice)
        return {
            "index": choice.index,
            "message": message,
            "logprobs": logprobs,
            "finish_reason": choice.finish_reason,
        }

    def chunks(self, delta: Delta) -> Iterator[dict[str, Any]]:
        parts: list[dict[str, Any]] = (
            [{"reasoning_content": delta.reasoning}] if delta.reasoning else []
        )
        parts += [{"content": delta.text}] if delta.text else []
        parts += [
            {"tool_calls": [{"index": call.position} | self._call(delta, call)]}
            for call in delta.calls
        ]
        is_new = delta.index not in self._introduced
        if not parts and (delta.logprobs or (is_new and delta.finish_reason)):
            parts = [{"content": ""}]
        for position, part in enumerate(parts):
            # The role goes with the first token: sent earlier, benchmarks would take it for one.
            role = {"role": "assistant"} if is_new and position == 0 else {}
            self._introduced.add(delta.index)
            logprobs = None if position else self._logprobs(delta)
            yield {
                "index": delta.index,
                "delta": role | part,
                "logprobs": logprobs,
                "finish_reason": None,
            }
        if delta.finish_reason:
            yield {
                "index": delta.index,
                "delta": {},
                "logprobs": None,
                "finish_reason": delta.finish_reason,
            }

    def _call(self, delta: Delta, call: CallDelta) -> dict[str, Any]:
        if call.name is None:
            return {"function": {"arguments": call.arguments}}
        call_id = f"call_{self._accepted.call_id(delta.index, call.position)}"
        return {
            "id": call_id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }

    def _logprobs(self, delta: Delta) -> dict[str, Any] | None:
        return (
            {"content": list(map(logprob_entry, delta.logprobs)), "refusal": None}
            if self._with_logprobs
            else None
        )


def chat_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    routes = Routes()

    @routes.post("/chat/completions", access=Access.KEY, body=ChatBody)
    async def create_chat_completion(http: Request) -> Response:
        body = await read_body(http, ChatBody)
        body.refuse_unsupported()
        if body.top_logprobs and not body.logprobs:
            raise invalid("top_logprobs needs logprobs to be true.", "top_logprobs")
        logprobs = body.top_logprobs if body.logprobs else None
        request = body.to_request([body.to_chat(body.messages)], "messages", logprobs)
        generation = await dispatcher.generate(RequestContext.of(http), body.model, request)
        return await reply(http, body, generation, ChatFormat(generation.accepted, body.logprobs))

    return routes
