"""A batch on a real server, through the official SDK, that runs on while the server is broken."""

import json

import openai

from tests.support.server import eventually
from tests.support.wire import COMPLETIONS

_TOKENS_A_LINE = 6  # 2 in, 4 out


class PacedBatch:
    """Its key's `tokens_per_day` keeps it from ending too early, however fast the machine is."""

    def __init__(self, server, model, lines):
        self._ids = [f"line {number}" for number in range(lines)]
        self._key = server.admin("POST", "keys", name="batch", tokens_per_day=_TOKENS_A_LINE)
        self.key_id = self._key["id"]
        body = {"model": model, "prompt": "Now start", "max_tokens": 4}
        request = {"method": "POST", "url": COMPLETIONS, "body": body}
        content = "".join(json.dumps(request | {"custom_id": each}) + "\n" for each in self._ids)
        client = self._client(server)
        file = client.files.create(file=("in.jsonl", content.encode()), purpose="batch")
        self._id = client.batches.create(
            input_file_id=file.id, endpoint=COMPLETIONS, completion_window="24h"
        ).id

    def run_towards(self, server, share):
        """Lets this share of the lines run, and returns once some more of them have."""
        before = eventually(lambda: self._retrieve(server), seconds=150).request_counts.completed
        self._allow(server, int(share * len(self._ids)))
        self._wait_for(server, lambda batch: batch.request_counts.completed > before)

    def finish_and_check(self, server):
        self._allow(server, 10**6)
        batch = self._wait_for(server, lambda batch: batch.status != "in_progress")
        assert (batch.status, batch.error_file_id) == ("completed", None)
        content = self._client(server).files.content(batch.output_file_id).text
        results = [json.loads(line) for line in content.splitlines()]
        assert sorted(result["custom_id"] for result in results) == sorted(self._ids)
        assert len({result["response"]["body"]["choices"][0]["text"] for result in results}) == 1
        expected = (len(self._ids), _TOKENS_A_LINE * len(self._ids))
        assert (batch.request_counts.completed, batch.usage.total_tokens) == expected
        rows = server.usage(key_id=self.key_id)
        billed = [sum(row[name] for row in rows) for name in ("requests", "total_tokens")]
        assert tuple(billed) == expected

    def _client(self, server):
        return server.client.with_options(api_key=self._key["key"], max_retries=5)

    def _allow(self, server, lines):
        limit = {"tokens_per_day": lines * _TOKENS_A_LINE}
        path = f"/admin/keys/{self.key_id}"
        eventually(lambda: server.http.post(path, json=limit).is_success, seconds=150)

    def _retrieve(self, server):
        try:
            return self._client(server).batches.retrieve(self._id)
        except (openai.InternalServerError, openai.APIConnectionError):
            return None

    def _wait_for(self, server, check):
        def reached():
            batch = self._retrieve(server)
            return batch if batch and check(batch) else None

        return eventually(reached, seconds=300)
