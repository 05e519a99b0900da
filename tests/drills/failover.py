"""The pause that a stream sees when its replica is killed or frozen, beside a warm second one."""

from itertools import pairwise

import psutil

from tests.drills.stage import arrivals, stage
from tests.support.server import eventually


def pause(server, strike):
    times, victim = [], None
    for at in arrivals(server, prompt="Once", max_tokens=400):
        times.append(at)
        if (
            at > 1.5
            and victim is None
            and (busy := [r for r in server.models()["smol"]["replicas"] if r["in_flight"]])
        ):
            strike(victim := psutil.Process(busy[0]["pid"]))
    if victim.is_running():
        victim.kill()
    eventually(
        lambda: len({r["pid"] for r in server.models()["smol"]["replicas"]} - {victim.pid}) == 2,
        seconds=300,
    )
    return max(later - earlier for earlier, later in pairwise(times))


if __name__ == "__main__":
    with stage(replicas=2) as server:
        for name, strike in (("kill", psutil.Process.kill),) * 3 + (
            ("freeze", psutil.Process.suspend),
        ):
            print(
                f"{name}: the longest pause was {pause(server, strike):.2f} s, the prefill included",
                flush=True,
            )
