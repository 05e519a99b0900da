"""Long seeded requests in every protocol, each in a state that is hard to resume wherever it is cut."""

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
    """All share a system message, so that they go to one replica."""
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
    def __init__(self, server, path, body, headers=None):
        super().__init__(daemon=True)
        self.text, self.status = "", None
        self._request = (
            server.http,
            path,
            body | {"stream_options": {"include_usage": True}},
            headers,
        )
        self.start()

    def run(self):
        http, path, body, headers = self._request
        with http.stream("POST", path, json=body, headers=headers) as reply:
            self.status = reply.status_code
            for text in reply.iter_text():
                self.text += text

    @property
    def under_way(self):
        return not self._request[2]["stream"] or '"delta"' in self.text

    def result(self):
        """What was said, and the tokens billed for it. How it was split, and what was cached, may differ."""
        self.join(240)
        _, path, body, _ = self._request
        assert self.status == 200, self.text
        if not body["stream"]:
            return without_ids(json.loads(self.text)["choices"]), json.loads(self.text)["usage"][
                "total_tokens"
            ]
        if path == CHAT:
            assert '"error"' not in self.text, self.text[-300:]
            return without_ids(fold(frames(self.text))), frames(self.text)[-1]["usage"][
                "total_tokens"
            ]
        events = [
            json.loads(line[6:]) for line in self.text.splitlines() if line.startswith("data: ")
        ]
        if path == RESPONSES:
            assert [event["sequence_number"] for event in events] == list(range(len(events)))
            last = events[-1]["response"]
            return ("".join(e.get("delta", "") for e in events), without_ids(last["output"])), last[
                "usage"
            ]["total_tokens"]
        assert events[-1]["type"] == "message_stop", events[-1]
        usage = events[-2]["usage"]
        text = "".join(event.get("delta", {}).get("text", "") for event in events)
        return text, usage["input_tokens"] + usage["cache_read_input_tokens"] + usage[
            "output_tokens"
        ]
