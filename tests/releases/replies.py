"""Describes the fields of a running server's replies, by sending one request of each kind."""

import json
from collections import defaultdict

from tests.support import agent, models
from tests.support.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES, user

_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_FUNCTIONS = [agent.WEATHER, agent.CLOCK]
_CHAT_TOOLS = [{"type": "function", "function": function} for function in _FUNCTIONS]
_AGENT = {"model": "agent", "temperature": 0}


class ReplyFields:
    """Sends requests, and collects the headers and fields of the replies under each route."""

    def __init__(self, server):
        self._server = server
        self._facts = defaultdict(set)
        self.ids = {}
        """The values for the `{names}` in a route."""

    def call(self, route, body=None, *, status=200, headers=None):
        """Returns the reply's JSON. For a stream, returns that of the last event."""
        method, path = route.format(**self.ids).split()
        reply = self._server.http.request(method, path, json=body, headers=headers)
        assert reply.status_code == status, f"{route}: {reply.text}"
        subject = route if status == 200 else f"{route} {status}"
        for header in reply.headers:
            if header.startswith(("x-", "retry-", "www-")):
                self._facts[subject].add(f"header {header}")
        if not reply.headers["content-type"].startswith("text/event-stream"):
            self._facts[subject].update(_fields("", reply.json()))
            return reply.json()
        events = list(_events(reply.text))
        for name, event in events:
            self._facts[f"{subject} event {name}"].update(_fields("", event))
        return events[-1][1]

    def both_ways(self, route, body):
        self.call(route, body | {"stream": True})
        return self.call(route, body)

    def described(self):
        return {subject: sorted(facts) for subject, facts in self._facts.items()}


def _events(text):
    name = "data"
    for line in text.splitlines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: {"):
            yield name, json.loads(line.removeprefix("data: "))


def _fields(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _fields(f"{path}.*", item)
    elif isinstance(value, dict):
        # The keys of a completion's top_logprobs are the model's tokens, not field names.
        if path.endswith("logprobs.top_logprobs.*"):
            return
        for name, inner in value.items():
            field = f"{path}.{name}".removeprefix(".")
            yield field
            yield from _fields(field, inner)
    elif value is not None:
        yield f"{path} {_JSON_TYPES[type(value)]}"


def model_replies(server):
    """The server must have the scripted agent, the embedder and the reranker."""
    replies = ReplyFields(server)
    for ask in (_openai, _responses, _assistants, _anthropic, _sglang, _retrieval):
        ask(replies)
    return replies.described()


def _openai(replies):
    counted = _AGENT | {"stream_options": {"include_usage": True}}
    chat = {"messages": user("The WEATHER"), "tools": _CHAT_TOOLS}
    replies.both_ways(f"POST {CHAT}", counted | chat | {"logprobs": True, "top_logprobs": 1})
    replies.both_ways(f"POST {COMPLETIONS}", counted | {"prompt": "SUNNY", "logprobs": 1})
    replies.call(f"POST {CHAT}", _AGENT, status=400)
    replies.call("GET /v1/models")
    replies.call("GET /v1/models/agent")
    replies.call("POST /tokenize", _AGENT | {"prompt": "Hi", "return_token_strs": True})
    replies.call("POST /detokenize", _AGENT | {"tokens": [500]})


def _responses(replies):
    tools = [{"type": "function"} | function for function in _FUNCTIONS]
    body = _AGENT | {"input": "The WEATHER", "tools": tools}
    replies.ids["id"] = replies.both_ways(f"POST {RESPONSES}", body | {"top_logprobs": 1})["id"]
    replies.both_ways(f"POST {RESPONSES}", body | {"max_output_tokens": 1})
    replies.call(f"POST {RESPONSES}/input_tokens", body)
    replies.call("GET /v1/responses/{id}")
    replies.call("GET /v1/responses/{id}/input_items")
    replies.call("DELETE /v1/responses/{id}")


def _assistants(replies):
    ids = replies.ids
    ids["assistant"] = replies.call("POST /v1/assistants", _AGENT | {"tools": _CHAT_TOOLS})["id"]
    ids["thread"] = replies.call("POST /v1/threads", {})["id"]
    thread = "/v1/threads/{thread}"
    ids["message"] = replies.call(f"POST {thread}/messages", *user("The WEATHER"))["id"]
    run = replies.call(f"POST {thread}/runs", {"assistant_id": ids["assistant"], "stream": True})
    ids["run"] = run["id"]
    calls = run["required_action"]["submit_tool_outputs"]["tool_calls"]
    outputs = [{"tool_call_id": call["id"], "output": "SUNNY"} for call in calls]
    submit = "POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs"
    replies.call(submit, {"tool_outputs": outputs, "stream": True})
    for path in ("/messages", "/runs", "/runs/{run}", "/runs/{run}/steps"):
        replies.call(f"GET {thread}{path}")
    replies.call("GET /v1/assistants?limit=1")
    for path in (thread + "/messages/{message}", thread, "/v1/assistants/{assistant}"):
        replies.call(f"GET {path}")
        replies.call(f"DELETE {path}")


def _anthropic(replies):
    tools = [{"name": each["name"], "input_schema": each["parameters"]} for each in _FUNCTIONS]
    body = _AGENT | {"messages": user("The WEATHER"), "tools": tools, "max_tokens": 100}
    replies.both_ways(f"POST {MESSAGES}", body)
    replies.call(f"POST {MESSAGES}/count_tokens", body)
    replies.call(f"POST {MESSAGES}", _AGENT, status=400)


def _sglang(replies):
    body = {"model": "agent", "text": "It is SUNNY", "sampling_params": {"temperature": 0}}
    scores = {"return_logprob": True, "logprob_start_len": 0, "top_logprobs_num": 1}
    replies.both_ways("POST /generate", body | scores)
    replies.call("POST /generate", {"model": "agent"}, status=400)
    for path in ("/model_info", "/server_info"):
        replies.call(f"GET {path}")


def _retrieval(replies):
    replies.call("POST /v1/embeddings", {"model": models.EMBEDDER, "input": "Hi"})
    ranking = {"model": models.RERANKER, "query": "Hi", "documents": ["Hello"]}
    for path in ("/v1/rerank", "/v2/rerank"):
        replies.call(f"POST {path}", ranking)


def operator_replies(server):
    """The server must have keys, and serve the model "scripted"."""
    replies = ReplyFields(server)
    limits = {"requests_per_minute": 1, "tokens_per_day": 900, "max_concurrent": 1}
    key = replies.call("POST /admin/keys", {"name": "fields", "models": ["scripted"]} | limits)
    replies.ids["key"] = key["id"]
    completion = {"model": "scripted", "prompt": "Now start"}
    for secret, status in ((key["key"], 200), (key["key"], 429), ("wrong", 401)):
        headers = {"Authorization": f"Bearer {secret}"}
        replies.call(f"POST {COMPLETIONS}", completion, status=status, headers=headers)
    replies.call("POST /admin/keys/{key}", {"weight": 2})
    for path in ("/admin/keys", "/admin/usage?key_id={key}", "/admin/models", "/health", "/ready"):
        replies.call(f"GET {path}")
    replies.call("DELETE /admin/keys/{key}")

    replies.call("POST /admin/models/scripted/load")
    replies.call("POST /admin/models", {"name": "fields", "source": "/unused", "load": "manual"})
    try:
        replies.call("POST /admin/models/fields/unload")
        replies.call("POST /api/v1/unload", {"model_name": "fields"})
    finally:
        replies.call("DELETE /admin/models/fields")

    replies.call("POST /api/v1/completions", completion)
    for name in ("stats", "health", "models", "halt"):
        replies.call(f"GET /api/v1/{name}")
    replies.both_ways("POST /api/v1/pull", {"model_name": "scripted"})
    replies.call("POST /api/v1/load", {"model_name": "scripted"})
    replies.call("POST /api/v1/load", {}, status=422)
    return replies.described()
