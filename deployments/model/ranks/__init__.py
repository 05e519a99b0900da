"""The processes of a replica whose model is divided between several ranks.

The replica is rank 0, and has the only scheduler and sampler. The other ranks follow it: they make
the same calls on their own parts of the model, in the same order.

    replica (rank 0) ── supervisor ─┬─ rank 1
                                    └─ rank 2 ...

    lifetime.py     what the replica calls: they load together, and they end together
    processes.py    rank 0's hold on the others: starts them, watches them, and ends them
    supervisor.py   the parent of the other ranks, which outlives rank 0 just to kill them
    pipes.py        calls from rank 0 to the others, and their heartbeats back
    runner.py       the runner that sends each of rank 0's steps to the others
    follower.py     what the others do with those calls
    batches.py      a batch as it crosses a pipe
    steps.py        tells a step that hangs from one that is only long
    adapters.py     loads an adapter on every rank or on none
    memory.py       fits the cache to the GPU with the least room

A fault on any rank ends the whole replica, and its streams fail over as they do after a kill.
"""
