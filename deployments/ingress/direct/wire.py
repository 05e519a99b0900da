"""The messages between a proxy and an ingress, and how they are batched.

One connection carries all the requests of one proxy to one ingress. A message is a tuple of its
kind, its request's number and a payload. The messages of one turn of the event loop are pickled as
one batch, and written behind their length.
"""

import asyncio
import pickle
from typing import Any, NamedTuple, cast

VERSION = 2
"""Raise this with any change to the messages, since a proxy can outlive an upgrade of its apps."""

# The kinds of message are plain numbers, because an enum is far slower to pickle.
# From the proxy:
REQUEST = 0  # A new request. The payload is its ASGI scope.
CANCEL = 1  # The client has left.
# From the ingress:
STATUS = 2  # The payload is a `Status`. It comes first, on a change, and once a second.
REPLY = 3  # The payload is the reply's status code and headers.
ABORT = 4  # The request has ended without a whole reply.
# From both:
BODY = 5  # A piece of a body.
LAST_BODY = 6
WINDOW_FULL = 7  # No more of this body comes until the receiver sends CONTINUE.
CONTINUE = 8
# A request that must not run twice starts only after these two:
CLAIM = 9  # From the ingress. The proxy will never send this request to another one.
GRANT = 10  # From the proxy, which has noted the claim.

WINDOW_BYTES = 256 * 1024
_SMALL_BYTES = 16 * 1024
_LENGTH_BYTES = 4


class Status(NamedTuple):
    """What an ingress tells the proxies about itself."""

    app: str
    """The name of its Serve application."""
    ingress_id: str
    is_accepting: bool
    """If not, the proxy sends no new request, and closes the connection after the last reply."""
    ingress_count: int
    """How many ingresses the application has, on all nodes."""


class Connection(asyncio.Protocol):
    """Either end of a connection. A subclass says what to do with each message."""

    def __init__(self) -> None:
        self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._outbox: list[tuple[int, int, Any]] = []
        self._unread = bytearray()

    def handle(self, kind: int, number: int, payload: Any) -> None:
        raise NotImplementedError

    def post(self, kind: int, number: int = 0, payload: Any = None) -> None:
        """Adds a message to the batch that is written in the next turn of the event loop."""
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append((kind, number, payload))

    def post_body(self, number: int, piece: bytes, is_last: bool) -> None:
        """Joins a piece to a small one just before it, as each costs the proxy a system call."""
        kind = LAST_BODY if is_last else BODY
        if self._outbox:
            earlier_kind, earlier_number, earlier = self._outbox[-1]
            if earlier_number == number and earlier_kind == BODY and len(earlier) < _SMALL_BYTES:
                self._outbox[-1] = (kind, number, earlier + piece)
                return
        self.post(kind, number, piece)

    def close(self) -> None:
        self._flush()
        self.is_closed = True
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_closed = True

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= _LENGTH_BYTES:
            end = _LENGTH_BYTES + int.from_bytes(unread[:_LENGTH_BYTES])
            if len(unread) < end:
                return
            # Only the cluster's own processes can write here, and Ray trusts their pickles too.
            batch = pickle.loads(unread[_LENGTH_BYTES:end])
            del unread[:end]
            for kind, number, payload in batch:
                self.handle(kind, number, payload)

    def _flush(self) -> None:
        batch = self._outbox
        self._outbox = []
        if batch and not self._transport.is_closing():
            pickled = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
            self._transport.write(len(pickled).to_bytes(_LENGTH_BYTES) + pickled)


class BodyWriter:
    """Sends a request's or a reply's body, and waits for the receiver after each window of it.

    So a large body neither fills the receiver's memory nor holds up the other requests.
    """

    def __init__(self, connection: Connection, number: int) -> None:
        self._connection = connection
        self._number = number
        self._room = WINDOW_BYTES
        self._may_continue: asyncio.Event | None = None
        # Another task's write, such as a keep-alive comment, must not land inside a waiting one.
        self._turn = asyncio.Lock()
        # Nor may it overtake one, while the lock is free for a moment between two of them.
        self._waiting_writes = 0

    async def write(self, body: bytes, is_last: bool) -> None:
        if len(body) <= self._room and not self._waiting_writes:
            self._post(body, is_last)
            return
        self._waiting_writes += 1
        try:
            async with self._turn:
                await self._write_in_windows(body, is_last)
        finally:
            self._waiting_writes -= 1

    def resume(self) -> None:
        """Called when the receiver has sent CONTINUE."""
        if self._may_continue is not None:
            self._may_continue.set()

    async def _write_in_windows(self, body: bytes, is_last: bool) -> None:
        rest = memoryview(body)
        while len(rest) > self._room:
            piece = bytes(rest[: self._room])
            rest = rest[self._room :]
            self._post(piece, is_last=False)
            await self._wait_for_receiver()
        self._post(bytes(rest), is_last)

    def _post(self, piece: bytes, is_last: bool) -> None:
        self._room -= len(piece)
        self._connection.post_body(self._number, piece, is_last)

    async def _wait_for_receiver(self) -> None:
        self._may_continue = asyncio.Event()
        self._connection.post(WINDOW_FULL, self._number)
        await self._may_continue.wait()
        self._room = WINDOW_BYTES
