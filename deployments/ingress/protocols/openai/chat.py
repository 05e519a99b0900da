"""POST /v1/chat/completions."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response

from deployments.generation import Candidate, Delta, invalid
from deployments.ingress.body import documented_body, read_body
from deployments.ingress.protocols.openai.fields import GenerationBody, TopLogprobs, unsupported
from deployments.ingress.protocols.openai.messages import ChatOptions, Messages
from deployments.ingress.protocols.openai.replies import logprob_of, reply, token_text
from deployments.ingress.relay import Relay


class ChatBody(GenerationBody, ChatOptions):
    messages: Messages
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    # OpenAI's fields that are served only with a value that asks for nothing.
    tools: list[Any] = []
    tool_choice: Any = "auto"
    functions: list[Any] = []
    function_call: Any = "auto"
    modalities: list[Any] = ["text"]
    audio: Any = None
    moderation: Any = None
    prediction: Any = None
    web_search_options: Any = None
    reasoning_effort: str = "none"
    verbosity: str = "medium"
    store: bool = False

    def refuse_unsupported(self) -> None:
        asked = {
            "tools": self.tools and self.tool_choice != "none",
            "tool_choice": self.tool_choice not in ("none", "auto"),
            "functions": self.functions and self.function_call != "none",
            "function_call": self.function_call not in ("none", "auto"),
            "modalities": any(modality != "text" for modality in self.modalities),
            "audio": self.audio is not None,
            "moderation": self.moderation is not None,
            "prediction": self.prediction is not None,
            "web_search_options": self.web_search_options is not None,
            "reasoning_effort": self.reasoning_effort != "none",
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

    def __init__(self, with_logprobs: bool) -> None:
        self._with_logprobs = with_logprobs
        self._introduced: set[int] = set()

    def whole(self, choice: Delta) -> dict[str, Any]:
        return {
            "index": choice.index,
            "message": {"role": "assistant", "content": choice.text, "refusal": None},
            "logprobs": self._logprobs(choice),
            "finish_reason": choice.finish_reason,
        }

    def chunks(self, delta: Delta) -> Iterator[dict[str, Any]]:
        # The role goes with the first token: sent earlier, benchmarks would take it for one.
        role = {} if delta.index in self._introduced else {"role": "assistant"}
        if delta.text or delta.logprobs or (role and delta.finish_reason):
            self._introduced.add(delta.index)
            content = role | {"content": delta.text}
            yield {"index": delta.index, "delta": content, "logprobs": self._logprobs(delta), "finish_reason": None}
        if delta.finish_reason:
            yield {"index": delta.index, "delta": {}, "logprobs": None, "finish_reason": delta.finish_reason}

    def _logprobs(self, delta: Delta) -> dict[str, Any] | None:
        if not self._with_logprobs:
            return None
        content = [_entry(token.chosen) | {"top_logprobs": list(map(_entry, token.top))} for token in delta.logprobs]
        return {"content": content, "refusal": None}


def _entry(candidate: Candidate) -> dict[str, Any]:
    return {"token": token_text(candidate.piece), "logprob": logprob_of(candidate), "bytes": list(candidate.piece)}


def chat_routes(relay: Relay) -> APIRouter:
    router = APIRouter(tags=["OpenAI"])

    @router.post("/v1/chat/completions", openapi_extra=documented_body(ChatBody))
    async def create_chat_completion(http: Request) -> Response:
        body = await read_body(http, ChatBody)
        body.refuse_unsupported()
        if body.top_logprobs and not body.logprobs:
            raise invalid("top_logprobs needs logprobs to be true.", "top_logprobs")
        logprobs = body.top_logprobs if body.logprobs else None
        request = body.to_request([body.to_chat(body.messages)], "messages", logprobs)
        return await reply(http, body, await relay.generate(http, body.model, request), ChatFormat(body.logprobs))

    return router
