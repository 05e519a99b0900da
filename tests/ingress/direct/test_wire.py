"""How messages are batched and framed."""

import asyncio
import random

import pytest

from deployments.ingress.direct import wire

pytestmark = pytest.mark.anyio


class Recorder(wire.Connection, asyncio.WriteTransport):
    """A connection that is its own transport, and keeps what it writes and what it receives."""

    def __init__(self):
        super().__init__()
        self.writes = []
        self.messages = []
        self.connection_made(self)

    def handle(self, kind, number, payload):
        self.messages.append((kind, number, payload))

    def write(self, data):
        self.writes.append(data)

    def is_closing(self):
        return False


async def test_a_turn_is_one_write_and_a_requests_neighbouring_pieces_are_one_message():
    end = Recorder()
    end.post_body(1, b"a", is_last=False)
    end.post_body(2, b"b", is_last=False)
    end.post_body(2, b"c", is_last=False)
    end.post_body(2, b"", is_last=True)
    await asyncio.sleep(0)
    (batch,) = end.writes
    end.data_received(batch)
    assert end.messages == [(wire.BODY, 1, b"a"), (wire.LAST_BODY, 2, b"bc")]


async def test_batches_arrive_whole_wherever_the_bytes_are_cut():
    chance = random.Random(0)
    end = Recorder()
    sent = [(wire.BODY, number, chance.randbytes(number)) for number in range(40)]
    for message in sent:
        end.post(*message)
        if chance.random() < 0.5:
            await asyncio.sleep(0)
    await asyncio.sleep(0)
    stream = b"".join(end.writes)
    for size in (1, 3, 50, len(stream)):
        end.messages.clear()
        for start in range(0, len(stream), size):
            end.data_received(stream[start : start + size])
        assert end.messages == sent


async def test_a_write_does_not_land_inside_one_that_waits_for_the_receiver():
    end = Recorder()
    body = wire.BodyWriter(end, 1)
    large = asyncio.create_task(body.write(bytes(wire.WINDOW_BYTES + 1), is_last=False))
    comment = asyncio.create_task(body.write(b"comment", is_last=False))
    await asyncio.sleep(0)
    assert not large.done()
    body.resume()
    await asyncio.gather(large, comment)
    await asyncio.sleep(0)
    end.data_received(b"".join(end.writes))
    pieces = [payload for kind, _, payload in end.messages if kind == wire.BODY]
    assert b"".join(pieces) == bytes(wire.WINDOW_BYTES + 1) + b"comment"


async def test_a_write_does_not_overtake_one_that_waits_for_its_turn():
    end = Recorder()
    body = wire.BodyWriter(end, 1)

    async def write_frames():
        await body.write(bytes(wire.WINDOW_BYTES + 1), is_last=False)
        await body.write(b"half a frame", is_last=False)

    frames = asyncio.create_task(write_frames())
    comment = asyncio.create_task(body.write(b"comment, ", is_last=False))
    await asyncio.sleep(0)
    body.resume()
    await asyncio.gather(frames, comment)
    await asyncio.sleep(0)
    end.data_received(b"".join(end.writes))
    pieces = [payload for kind, _, payload in end.messages if kind == wire.BODY]
    assert b"".join(pieces).lstrip(b"\0") == b"comment, half a frame"
