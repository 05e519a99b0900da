"""Reads replies off the wire and validates them against the SDK's types, which it never does."""

import functools
import json

from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import TypeAdapter

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"


def user(text):
    return [{"role": "user", "content": text}]


def unary(server, path, **body):
    reply = server.http.post(path, json=body)
    assert reply.status_code == 200, reply.text
    (ChatCompletion if path == CHAT else Completion).model_validate(reply.json(), strict=True)
    return reply.json()


def frames(text):
    assert text.endswith("\n\ndata: [DONE]\n\n")
    blocks = [block for block in text.split("\n\n")[:-2] if not block.startswith(":")]
    assert all(block.startswith("data: {") and len(block.splitlines()) == 1 for block in blocks)
    return [json.loads(block.removeprefix("data: ")) for block in blocks]


def streamed(server, path, **body):
    reply = server.http.post(path, json=body | {"stream": True})
    assert reply.status_code == 200, reply.text
    assert reply.headers["content-type"].startswith("text/event-stream")
    chunks = frames(reply.text)
    for chunk in chunks:
        if path == CHAT:
            ChatCompletionChunk.model_validate(chunk, strict=True)
        else:  # the SDK reuses its unary type, although OpenAI too streams a null finish_reason
            choices = [
                choice | {"finish_reason": choice["finish_reason"] or "stop"}
                for choice in chunk["choices"]
            ]
            Completion.model_validate(chunk | {"choices": choices}, strict=True)
    assert len({(chunk["id"], chunk["created"]) for chunk in chunks}) == 1
    return chunks


def fold(chunks):
    """The choices of the unary reply that these chunks add up to."""
    choices = {}
    for part in (choice for chunk in chunks for choice in chunk["choices"]):
        whole = choices.setdefault(
            part["index"], {"index": part["index"], "logprobs": None, "finish_reason": None}
        )
        assert whole["finish_reason"] is None, "a choice went on after its finish reason"
        whole["finish_reason"] = part["finish_reason"]
        if "delta" in part:
            assert ("role" in part["delta"]) == ("message" not in whole)
            whole.setdefault(
                "message", {"role": part["delta"].get("role"), "content": "", "refusal": None}
            )
            _add_to_message(whole["message"], part["delta"])
        else:
            whole["text"] = whole.get("text", "") + part["text"]
        if part["logprobs"]:
            earlier = whole["logprobs"] or {}
            whole["logprobs"] = {
                name: None if values is None else earlier.get(name, []) + values
                for name, values in part["logprobs"].items()
            }
    return [choices[index] for index in sorted(choices)]


def _add_to_message(message, delta):
    for field in {"content", "reasoning_content"} & delta.keys():
        message[field] = (message.get(field) or "") + delta[field]
    for piece in delta.get("tool_calls", ()):
        calls = message.setdefault("tool_calls", [])
        if piece["index"] == len(calls):
            calls.append(
                {name: piece[name] for name in ("id", "type")}
                | {"function": dict(piece["function"])}
            )
        else:
            assert piece.keys() == {"index", "function"}
            assert piece["function"].keys() == {"arguments"}
            calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
    if "tool_calls" in message:
        message["content"] = message["content"] or None


def without_ids(value):
    """Ids, and times, differ from one request to the next."""
    if isinstance(value, dict):
        return {
            k: without_ids(v)
            for k, v in value.items()
            if k not in ("id", "call_id") and not k.endswith("_at")
        }
    return list(map(without_ids, value)) if isinstance(value, list) else value


def named_events(text, union):
    """The events of a stream with named frames, validated against the SDK's union of types."""
    events = []
    for block in text.removesuffix("\n\n").split("\n\n"):
        if not block.startswith(":"):
            name, data = block.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
            _adapter(union).validate_python(events[-1], strict=True)
    return events


_adapter = functools.cache(TypeAdapter)


def both_ways(server, path, **body):
    """The unary reply, after checking that the stream says the same."""
    whole = unary(server, path, **body)
    *chunks, last = streamed(server, path, **body, stream_options={"include_usage": True})
    assert without_ids(fold(chunks)) == without_ids(whole["choices"])
    assert last["choices"] == []
    assert all(chunk["usage"] is None for chunk in chunks)
    # The second request may find the first one's prompt in the cache.
    uncached = {"prompt_tokens_details": None}
    assert last["usage"] | uncached == whole["usage"] | uncached
    return whole


def error_of(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/json"
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error
