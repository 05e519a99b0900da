"""A stand-in for Serve's handle to a model. Both ends of each channel are the real ones."""

import asyncio
import contextlib
from types import SimpleNamespace

from deployments.model.channels import Channels


async def until_sent():
    """Gives the events so far their turns of the event loop to reach their readers."""
    for _ in range(20):
        await asyncio.sleep(0)


class FakeReplica:
    def __init__(self, serve):
        self.is_working = True
        self.channels = Channels(serve, lambda: self.is_working)
        self.thawed = asyncio.Event()
        """While this is clear, the replica takes and sends nothing."""
        self.thawed.set()
        self.streams = set()
        self.batches_taken = 0
        self.batches_sent = 0

    def break_channels(self, error):
        for stream in self.streams:
            stream.arrived.put_nowait(error)


class FakeHandle:
    """Like Serve, it holds a call for as long as its destination is not running."""

    def __init__(self):
        self.replicas = {}
        self.unavailable = None
        """An error for every call to raise."""
        self.held_calls = 0
        self._stats = {}
        self._watcher = None
        self.open_channel = SimpleNamespace(remote=self._open_channel)
        self.submit = SimpleNamespace(remote=lambda *a: asyncio.ensure_future(self._submit(*a)))

    def options(self, stream):
        return self

    def add_replica(self, name, serve, **routing_stats):
        self.replicas[name] = FakeReplica(serve)
        self._stats[name] = routing_stats
        self._tell_watcher()
        return self.replicas[name]

    def stop_routing_to(self, name):
        """Like the real router, it still delivers calls to a replica that is out of service."""
        del self._stats[name]
        self._tell_watcher()

    def _tell_watcher(self):
        if self._watcher:
            self._watcher(dict(self._stats))

    def _open_channel(self, destination, ingress, channel_id):
        return _Stream(self.replicas[destination.replica], ingress, channel_id)

    async def _submit(self, destination, channel_id, batch):
        if self.unavailable:
            raise self.unavailable
        if destination.watcher:
            self._watcher = destination.watcher
            self._tell_watcher()
        if destination.replica not in self.replicas:
            self.held_calls += 1
            try:
                await asyncio.Event().wait()
            finally:
                self.held_calls -= 1
        replica = self.replicas[destination.replica]
        await replica.thawed.wait()
        replica.batches_taken += 1
        replica.channels.submit(channel_id, batch)


class _Stream:
    def __init__(self, replica, ingress, channel_id):
        self.arrived = asyncio.Queue()
        self._replica = replica
        self._task = asyncio.create_task(self._pump(replica.channels.open(ingress, channel_id)))
        replica.streams.add(self)

    def __aiter__(self):
        return self

    async def __anext__(self):
        item = await self.arrived.get()
        if isinstance(item, Exception):
            raise item
        return item

    def cancel(self):
        self._task.cancel()
        self._replica.streams.discard(self)

    async def _pump(self, batches):
        async with contextlib.aclosing(batches):
            async for batch in batches:
                await self._replica.thawed.wait()
                self._replica.batches_sent += 1
                self.arrived.put_nowait(batch)
        self.arrived.put_nowait(StopAsyncIteration())
