"""The pause that a stream sees when its replica is killed or frozen, beside a warm second one."""

from itertools import pairwise

import psutil

from tests.drills.stage import arrivals, stage
from tests.support.server import eventually


def pause(server, strike):
    times = []
    victim = None
    for at in arrivals(server, prompt="Once", max_tokens=400):
        times.append(at)
        if at > 1.5 and victim is None:
            busy = [each for each in server.models()["smol"]["replicas"] if each["in_flight"]]
            if busy:
                victim = psutil.Process(busy[0]["pid"])
                strike(victim)
    if victim.is_running():
        victim.kill()
    eventually(
        lambda: len({r["pid"] for r in server.models()["smol"]["replicas"]} - {victim.pid}) == 2,
        seconds=300,
    )
    return max(later - earlier for earlier, later in pairwise(times))


if __name__ == "__main__":
    with stage(replicas=2) as server:
        for strike in [psutil.Process.kill] * 3 + [psutil.Process.suspend]:
            name = "kill" if strike is psutil.Process.kill else "freeze"
            longest = pause(server, strike)
            print(f"{name}: the longest pause was {longest:.2f} s, prefill included", flush=True)
