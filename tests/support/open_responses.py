"""The fields that Open Responses requires, and requests like its six acceptance tests.

The names are those of `public/openapi/openapi.json` in openresponses/openresponses.
"""

from tests.support.wire import user

_NUMBER = int | float
_RESPONSE = {
    **dict.fromkeys(["id", "object", "status", "model", "truncation", "service_tier"], str),
    **dict.fromkeys(["temperature", "top_p", "presence_penalty", "frequency_penalty"], _NUMBER),
    **dict.fromkeys(["parallel_tool_calls", "store", "background"], bool),
    **dict.fromkeys(["created_at", "top_logprobs"], int),
    **dict.fromkeys(["output", "tools"], list),
    **dict.fromkeys(["text", "metadata"], dict),
    **dict.fromkeys(["completed_at", "max_output_tokens", "max_tool_calls"], int | None),
    **dict.fromkeys(["incomplete_details", "error", "reasoning", "usage"], dict | None),
    **dict.fromkeys(["previous_response_id", "instructions"], str | None),
    **dict.fromkeys(["safety_identifier", "prompt_cache_key"], str | None),
    "tool_choice": str | dict,
}
_IN_PART = "sequence_number item_id output_index content_index"
_BY_TYPE = {
    "message": "id status role content",
    "function_call": "id status call_id name arguments",
    "reasoning": "id summary",
    "output_text": "text annotations logprobs",
    "reasoning_text": "text",
    "function": "name description parameters strict",
    "text": "",
    "json_schema": "name description schema strict",
    "response.output_item": "sequence_number output_index item",
    "response.content_part": f"{_IN_PART} part",
    "response.output_text.delta": f"{_IN_PART} delta logprobs",
    "response.output_text.done": f"{_IN_PART} text logprobs",
    "response.reasoning_text.delta": f"{_IN_PART} delta",
    "response.reasoning_text.done": f"{_IN_PART} text",
    "response.function_call_arguments.delta": "sequence_number item_id output_index delta",
    "response.function_call_arguments.done": "sequence_number item_id output_index arguments",
    "response": "sequence_number response",
    "error": "sequence_number error",
}


def _require(value, names):
    assert not set(names.split()) - value.keys(), value


def _check_typed(value):
    kind = value["type"]
    _require(value, _BY_TYPE[kind if kind in _BY_TYPE else kind.rpartition(".")[0]])
    for part in value.get("content", ()):
        _check_typed(part)


def check_response(response):
    for name, kind in _RESPONSE.items():
        assert isinstance(response[name], kind), name
    for value in [*response["output"], *response["tools"], response["text"]["format"]]:
        _check_typed(value)
    _require(response["reasoning"], "effort summary")
    if usage := response["usage"]:
        _require(usage, "input_tokens output_tokens total_tokens")
        _require(usage["input_tokens_details"], "cached_tokens")
        _require(usage["output_tokens_details"], "reasoning_tokens")


def check_event(event):
    _check_typed(event)
    for name in event.keys() & {"item", "part"}:
        _check_typed(event[name])
    if "response" in event:
        check_response(event["response"])
    if "error" in event:
        _require(event["error"], "type code message param")


def acceptance_requests(image_url, tool):
    """The bodies by the names of the tests. Their last words pick scripts of the agent model."""

    def message(role, content):
        return {"type": "message", "role": role, "content": content}

    question = {"type": "input_text", "text": "What is this?"}
    image = {"type": "input_image", "image_url": image_url}
    earlier = [message("user", "I am Ada."), message("assistant", "Hello, Ada.")]
    return {
        "basic-response": {"input": [message("user", "Say it: SUNNY")]},
        "streaming-response": {"input": [message("user", "Count to five: SUNNY")], "stream": True},
        "system-prompt": {"input": [message("system", "Be a pirate."), *user("Say it: SUNNY")]},
        "tool-calling": {"input": [message("user", "The WEATHER")], "tools": [tool]},
        "image-input": {"input": [message("user", [question, image])]},
        "multi-turn": {"input": [*earlier, message("user", "Who am I? SUNNY")]},
    }
