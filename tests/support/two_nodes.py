"""Runs `serve run FILE` on a Ray of two nodes: a head with one logical L4, a worker with two H100s.

After a test has killed the worker, SIGUSR1 brings a new one.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

WORKER = {"num_cpus": 1, "num_gpus": 2, "resources": {"accelerator_type:H100": 1}}


def replace_worker(cluster):
    # Until Ray has given up on the old worker, it would count that node's GPUs too.
    with ray.init(address=cluster.address):
        while sum(node["Alive"] for node in ray.nodes()) > 1:
            time.sleep(0.5)
    cluster.add_node(wait=False, **WORKER)


if __name__ == "__main__":
    head = {"num_cpus": 1, "num_gpus": 1, "include_dashboard": False}
    head["resources"] = {"accelerator_type:L4": 1}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    cluster.add_node(**WORKER)
    signal.signal(signal.SIGUSR1, lambda *_: replace_worker(cluster))
    serve = Path(sys.executable).with_name("serve")
    subprocess.run([serve, "run", "--address", cluster.address, sys.argv[1]])
