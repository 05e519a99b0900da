"""A background response that runs until it is halted, and the check that it lost nothing."""

from openai.types.responses import ResponseStreamEvent

from tests.support.server import eventually
from tests.support.wire import RESPONSES, named_events


class EndlessResponse:
    def __init__(self, server, model, tokens, headers):
        self._headers = headers
        self._body = {
            "model": model,
            "input": "Hi",
            "max_output_tokens": tokens,
            "ignore_eos": True,
            "temperature": 1,
            "seed": 3,
        }
        self.id = self._post(server, background=True)["id"]
        self.path = f"{RESPONSES}/{self.id}"
        eventually(lambda: self.text(server))

    def text(self, server):
        """What is stored so far. It is empty while no ingress answers."""
        reply = server.http.get(self.path, headers=self._headers)
        return _text_of(reply.json()) if reply.status_code == 200 else ""

    def wait_until_it_goes_on(self, server):
        eventually(lambda: f"Adopted {self.id}" in server.log, seconds=200)
        at_adoption = eventually(lambda: self.text(server))
        eventually(lambda: len(self.text(server)) > len(at_adoption), seconds=200)

    def halt_and_check(self, server):
        """Its events must be one sequence, with the text of an undisturbed response.

        Returns the tokens that the key should have been billed for both.
        """
        eventually(lambda: server.http.get("/api/v1/halt", headers=self._headers).is_success)
        stream = server.http.get(f"{self.path}?stream=true", headers=self._headers)
        events = named_events(stream.text, ResponseStreamEvent)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert events[-1]["type"] == "response.completed"
        response = events[-1]["response"]
        text = "".join(event.get("delta", "") for event in events)
        assert text == _text_of(response)
        undisturbed = self._post(server, max_output_tokens=response["usage"]["output_tokens"])
        # A halt drops half a character, which the token limit shows as a replacement character.
        assert _text_of(undisturbed).rstrip("\ufffd") == text.rstrip("\ufffd")
        return response["usage"]["total_tokens"] + undisturbed["usage"]["total_tokens"]

    def _post(self, server, **fields):
        reply = server.http.post(RESPONSES, json=self._body | fields, headers=self._headers)
        return reply.raise_for_status().json()


def _text_of(response):
    return "".join(part["text"] for item in response["output"] for part in item["content"])
