"""Compressed bodies, and a body that the proxy has dropped."""

import gzip
import json
import random
import threading
import tracemalloc
import zlib

import pytest

from deployments.ingress.http import body as body_module
from deployments.ingress.http.compression import CorruptBodyError, expand, zstd
from tests.ingress.api.scripts import GREETING
from tests.support.ingress import ADMIN, COMPLETION, USER, running_ingress

pytestmark = pytest.mark.anyio

MIB = 2**20
COMPRESSORS = {
    "gzip": ("gzip", gzip.compress),
    "deflate": ("deflate", zlib.compress),
    "deflate without its header": ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    "zstd": ("zstd", zstd.compress),
}
every_encoding = pytest.mark.parametrize(
    ("encoding", "compress"), COMPRESSORS.values(), ids=COMPRESSORS
)
PLAIN = json.dumps(COMPLETION).encode()


async def post(content, headers, path="/v1/completions", **settings):
    async with running_ingress(GREETING, **settings) as ingress:
        return await ingress.http.post(path, content=content, headers=USER | headers)


@every_encoding
async def test_a_body_may_expand_to_the_limit_and_no_further(encoding, compress):
    headers = {"content-encoding": encoding.upper()}
    reply = await post(compress(PLAIN.ljust(MIB)), headers, max_body_mb=1)
    assert reply.json()["choices"][0]["text"] == "Hello"
    reply = await post(compress(PLAIN.ljust(MIB + 1)), headers, max_body_mb=1)
    assert reply.status_code == 413
    assert reply.json()["error"]["message"] == "The body expands to more than 1 MiB."


async def test_every_route_with_a_body_expands_it():
    headers = ADMIN | {"content-encoding": "x-gzip"}
    async with running_ingress() as ingress:
        paths = (await ingress.http.get("/openapi.json", headers=ADMIN)).json()["paths"]
        routes = [
            (method, path)
            for path, methods in paths.items()
            for method, operation in methods.items()
            if "requestBody" in operation
        ]
        assert len(routes) > 20
        for method, path in routes:
            content = gzip.compress(b"[]")
            reply = await ingress.http.request(method, path, content=content, headers=headers)
            assert "The body must be a JSON object" in reply.text, path


@every_encoding
def test_a_body_may_be_many_frames_and_many_pieces(encoding, compress):
    parts = [b"", random.Random(0).randbytes(200_000), b"short", b""]
    assert expand(b"".join(map(compress, parts)), encoding, MIB) == b"".join(parts)


@every_encoding
def test_a_bomb_takes_little_more_memory_than_the_limit(encoding, compress):
    bomb = compress(bytes(8 * MIB)) * 1000
    tracemalloc.start()
    try:
        assert len(expand(bomb, encoding, MIB)) == MIB
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * MIB


@every_encoding
def test_endless_empty_frames_are_refused(encoding, compress):
    with pytest.raises(CorruptBodyError, match="more than 4096 frames"):
        expand(compress(b"") * 100_000, encoding, MIB)


@every_encoding
def test_a_body_that_is_cut_anywhere_or_goes_on_is_corrupt(encoding, compress):
    whole = compress(PLAIN)
    for length in range(1, len(whole)):
        with pytest.raises(CorruptBodyError):
            expand(whole[:length], encoding, MIB)
    with pytest.raises(CorruptBodyError):
        expand(whole + b"more", encoding, MIB)


@pytest.mark.parametrize(
    ("encoding", "content", "reason"),
    [
        ("gzip", PLAIN, "incorrect header check"),
        ("gzip", gzip.compress(PLAIN)[:-8] + bytes(8), "incorrect data check"),
        ("zstd", zstd.compress(PLAIN)[:-1], "it is cut short"),
        ("zstd", PLAIN, "Unknown frame descriptor"),
    ],
    ids=["not gzip", "wrong checksum", "truncated", "not zstd"],
)
async def test_a_corrupt_body_is_a_400_that_says_why(encoding, content, reason):
    reply = await post(content, {"content-encoding": encoding})
    message = f"The body is not valid {encoding}, as Content-Encoding says it is: {reason}."
    assert (reply.status_code, reply.json()["error"]["message"]) == (400, message)


@pytest.mark.parametrize("encoding", ["br", "gzip, gzip"])
async def test_another_encoding_is_a_415_that_lists_ours(encoding):
    reply = await post(PLAIN, {"content-encoding": encoding})
    assert (reply.status_code, reply.headers["accept-encoding"]) == (415, "gzip, deflate, zstd")
    assert encoding in reply.json()["error"]["message"]


async def test_even_a_small_body_is_expanded_off_the_event_loop(monkeypatch):
    threads = []

    def record(*arguments, **options):
        threads.append(threading.current_thread())
        return PLAIN

    monkeypatch.setattr(body_module, "expand", record)
    await post(gzip.compress(PLAIN), {"content-encoding": "gzip"})
    (thread,) = threads
    assert thread is not threading.current_thread()


@pytest.mark.parametrize("framing", [{"content-length": "9"}, {"transfer-encoding": "chunked"}])
async def test_a_body_that_the_proxy_dropped_is_not_blamed_on_its_json(framing):
    reply = await post(b"", {"upgrade": "h2c"} | framing)
    assert reply.status_code == 400
    assert "because the request has an Upgrade header" in reply.json()["error"]["message"]
