"""Everyday changes under 16 streams and a flow of short requests: `scripts/drill deploy`."""

import sys
import tempfile
import time
from pathlib import Path

from tests.support.deploys import STEPS, operated_cluster

STREAMS = 16


def main():
    folder = Path(tempfile.mkdtemp(prefix="drill"))
    print(f"The logs will be in {folder}", flush=True)
    failed = False
    with (
        operated_cluster(folder, streams=STREAMS, stream_tokens=3000, pause_s=0) as operator,
        operator.traffic as traffic,
    ):
        for step in STEPS:
            began = time.monotonic()
            traffic.longest_wait_s = 0
            step(operator)
            took_s = time.monotonic() - began
            failures = traffic.take_failures()
            print(
                f"{step.__name__.replace('_', ' ')}: {took_s:.0f} s, {len(failures)} failures, "
                f"slowest short request {traffic.longest_wait_s:.1f} s",
                *failures,
                sep="\n",
                flush=True,
            )
            failed = failed or bool(failures)
    print(f"Requests made: {dict(traffic.done)}")
    print(f"Lost with the frozen ingress: {dict(traffic.excused)}")
    if failed or traffic.failures:
        sys.exit("The drill failed.")


if __name__ == "__main__":
    main()
