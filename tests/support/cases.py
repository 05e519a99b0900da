"""Long seeded requests in every protocol, each hard to resume wherever it is cut."""

import json
import threading

from tests.support.wire import CHAT, MESSAGES, RESPONSES, fold, frames, user, without_ids

_TEXT = {
    "type": "object",
    "properties": {"text": {"type": "string", "minLength": 9000}},
    "required": ["text"],
}
_NUMBERS = {
    "type": "array",
    "items": {"type": "integer", "minimum": 0, "maximum": 99},
    "minItems": 900,
}
ENDLESS_FORMAT = {"type": "json_schema", "json_schema": {"name": "numbers", "schema": _NUMBERS}}
_WORD = "260"  # " the"


def cases(system, tokens):
    """Paths and bodies by name. All share a system message, so that they go to one replica."""
    opening = [{"role": "system", "content": system}, *user("Write.")]
    chat = {
        "messages": opening,
        "max_tokens": tokens,
        "seed": 3,
        "ignore_eos": True,
        "stream": True,
    }
    responses = {
        "input": opening,
        "max_output_tokens": tokens,
        "seed": 3,
        "ignore_eos": True,
        "stream": True,
    }
    messages = {
        "system": system,
        "messages": opening[1:],
        "max_tokens": tokens,
        "seed": 3,
        "stream": True,
    }
    sampled = {
        "n": 2,
        "logprobs": True,
        "top_logprobs": 2,
        "frequency_penalty": 0.5,
        "repetition_penalty": 1.2,
    }
    tool = {
        "tools": [{"function": {"name": "write", "parameters": _TEXT}}],
        "tool_choice": "required",
    }
    numbers = {"type": "json_schema", "name": "a", "schema": _NUMBERS}
    return {
        "sampled": (CHAT, chat | sampled),
        "unary": (CHAT, chat | {"stream": False}),
        "half a stop string": (
            CHAT,
            chat | {"logit_bias": {_WORD: 100}, "stop": " the" * 250, "logprobs": True},
        ),
        # Out of step with each other, so that at least one is inside a character.
        **{
            f"half a character {n}": (CHAT, chat | {"regex": "a" * n + "🦩{999}"}) for n in range(2)
        },
        "half a call": (CHAT, chat | tool),
        "responses": (RESPONSES, responses | {"text": {"format": numbers}}),
        "background": (RESPONSES, responses | {"background": True}),
        "messages": (MESSAGES, messages | {"output_config": {"format": numbers}}),
    }


class Client(threading.Thread):
    """Sends one request in the background. `text` grows as the reply arrives."""

    def __init__(self, server, path, body, headers=None):
        super().__init__(daemon=True)
        self.text = ""
        self.status = None
        self._http = server.http
        self._path = path
        self._body = body | {"stream_options": {"include_usage": True}}
        self._headers = headers
        self.start()

    def run(self):
        with self._http.stream("POST", self._path, json=self._body, headers=self._headers) as reply:
            self.status = reply.status_code
            for text in reply.iter_text():
                self.text += text

    @property
    def under_way(self):
        return not self._body["stream"] or '"delta"' in self.text

    def result(self):
        """What was said and the tokens billed, however the reply was split or its prompt cached."""
        self.join(240)
        assert self.status == 200, self.text
        if not self._body["stream"]:
            reply = json.loads(self.text)
            return without_ids(reply["choices"]), reply["usage"]["total_tokens"]
        if self._path == CHAT:
            assert '"error"' not in self.text, self.text[-300:]
            chunks = frames(self.text)
            return without_ids(fold(chunks)), chunks[-1]["usage"]["total_tokens"]
        lines = [line for line in self.text.splitlines() if line.startswith("data: ")]
        events = [json.loads(line.removeprefix("data: ")) for line in lines]
        if self._path == RESPONSES:
            return _response_result(events)
        return _message_result(events)


def _response_result(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    text = "".join(event.get("delta", "") for event in events)
    response = events[-1]["response"]
    return (text, without_ids(response["output"])), response["usage"]["total_tokens"]


def _message_result(events):
    assert events[-1]["type"] == "message_stop", events[-1]
    text = "".join(event.get("delta", {}).get("text", "") for event in events)
    usage = events[-2]["usage"]
    return text, usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["output_tokens"]
