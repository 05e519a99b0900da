"""Ingresses without Ray that share a real store, and a model that repeats its prompt."""

import asyncio
import contextlib
import json
import socket
from dataclasses import replace

import numpy as np
import uvicorn
from openai.types import Batch
from sqlalchemy import func, select, update

from deployments.contracts.events import Delta, Encodings
from deployments.contracts.failures import RequestError
from deployments.contracts.money import TokenPrices
from deployments.contracts.requests import Text
from deployments.contracts.usage import Usage
from deployments.control.store import tables
from deployments.control.store.batch_queries import BatchQueries
from deployments.control.store.record_queries import RecordQueries
from deployments.control.store.usage_queries import AMOUNT_COLUMNS, sums_of, usage_from
from tests.support.ingress import ACCEPTED, SERVING, USER, running_ingress
from tests.support.wire import COMPLETIONS

WINDOW = 4
ONE_LINE = Usage(requests=1, prompt_tokens=3, completion_tokens=1, cost=3 * 10**9 + 10**10)
"""What a line of `prompts` is billed."""
_STATUS = replace(SERVING, low_priority_capacity=WINDOW, prices=TokenPrices(10**9, 0, 10**10))


def times(count, used=ONE_LINE):
    return Usage(*(count * amount for amount in used))


def line(custom_id, url=COMPLETIONS, **body):
    request = {"custom_id": custom_id, "method": "POST", "url": url, "body": {"model": "m"} | body}
    return json.dumps(request, ensure_ascii=False) + "\n"


def prompts(count):
    """A file whose ids and prompts are the numbers from 0."""
    return "".join(line(str(number), prompt=str(number), max_tokens=1) for number in range(count))


class Echo:
    """A replica's service. It holds the prompts in `held` until `released` is set."""

    def __init__(self):
        self.requests = []
        self.held = set()
        self.released = asyncio.Event()
        self.failures = {}
        """By prompt, what its next tries get."""

    async def generate(self, request):
        self.requests.append(request)
        prompt = request.prompts[0]
        text = prompt.text if isinstance(prompt, Text) else "Hello"
        if self.failures.get(text):
            yield self.failures[text].pop(0)
            return
        yield ACCEPTED
        if text in self.held:
            await self.released.wait()
        yield [Delta(0, [1], text, finish_reason="stop", reasoning_tokens=1)]

    async def encode(self, request):
        self.requests.append(request)
        vectors = np.full((len(request.inputs), 4096), 0.125, "<f4")
        yield Encodings(vectors.tobytes(), [2] * len(request.inputs))


class BatchStore:
    def __init__(self, engine):
        self.engine = engine
        self.queries = BatchQueries(engine)

    def run(self, call):
        is_for_batches = hasattr(self.queries, call.method_name)
        try:
            return call.run_on(self.queries if is_for_batches else RecordQueries(self.engine))
        except RequestError as error:
            return error.failure

    @contextlib.asynccontextmanager
    async def ingress(self, **settings):
        echo = Echo()
        async with running_ingress(service=echo, **settings) as ingress:

            async def answer(call):
                result = self.run(call)
                ingress.control.spending.count(self.queries.billed)
                return result

            ingress.control.answer = answer
            ingress.control.status = _STATUS
            await ingress.control.wait_for_syncs(2)
            ingress.control.has_batches_to_adopt = True
            ingress.http.headers.update(USER)
            yield Caller(ingress, echo)

    def billed(self):
        with self.engine.connect() as connection:
            row = connection.execute(select(*sums_of(AMOUNT_COLUMNS))).one()
        return usage_from([amount or 0 for amount in row])

    def count(self, table):
        with self.engine.connect() as connection:
            return connection.scalar(select(func.count()).select_from(table))

    def set(self, table, **values):
        with self.engine.begin() as connection:
            connection.execute(update(table).values(values))

    def lapse_leases(self):
        self.set(tables.batches, lease_ends=1)
        self.queries.sweep(end_leases=True)


class Caller:
    """Calls one ingress with the key "user"."""

    def __init__(self, ingress, model):
        self.app = ingress.app
        self.http = ingress.http
        self.control = ingress.control
        self.replica = ingress.replica
        self.model = model

    async def upload(self, content, **fields):
        files = {"file": ("in.jsonl", content)}
        return await self.http.post("/v1/files", files=files, data={"purpose": "batch"} | fields)

    async def start(self, content, endpoint=COMPLETIONS, **fields):
        file_id = (await self.upload(content)).raise_for_status().json()["id"]
        body = {"input_file_id": file_id, "endpoint": endpoint, "completion_window": "24h"}
        reply = await self.http.post("/v1/batches", json=body | fields)
        return reply.raise_for_status().json()["id"]

    async def until(self, batch_id, check):
        while True:
            reply = await self.http.get(f"/v1/batches/{batch_id}")
            batch = Batch.model_validate(reply.raise_for_status().json(), strict=True)
            if check(batch):
                return batch
            await asyncio.sleep(0.005)

    async def until_done(self, batch_id, count):
        return await self.until(batch_id, lambda batch: batch.request_counts.completed == count)

    async def ended(self, batch_id):
        running = ("validating", "in_progress", "cancelling")
        return await self.until(batch_id, lambda batch: batch.status not in running)

    async def run(self, content, endpoint=COMPLETIONS):
        return await self.ended(await self.start(content, endpoint))

    async def results(self, file_id):
        """By `custom_id`, none of which may come twice."""
        if file_id is None:
            return {}
        content = (await self.http.get(f"/v1/files/{file_id}/content")).raise_for_status().text
        results = [json.loads(each) for each in content.splitlines()]
        by_id = {result["custom_id"]: result for result in results}
        assert len(by_id) == len(results)
        return by_id

    async def texts(self, batch):
        results = await self.results(batch.output_file_id)
        return {
            name: each["response"]["body"]["choices"][0]["text"] for name, each in results.items()
        }


@contextlib.asynccontextmanager
async def listening(app):
    """Serves an ingress on loopback, and yields its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(app, lifespan="off", log_config=None, ws="none", access_log=False)
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([listener])
        try:
            yield listener.getsockname()[1]
        finally:
            server.servers[0].close()
