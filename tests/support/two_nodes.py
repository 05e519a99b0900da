"""Runs `serve run FILE` on a Ray of two nodes with logical GPUs: one on the head and two on the worker."""

import subprocess
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster = Cluster(
        initialize_head=True,
        head_node_args={"num_cpus": 1, "num_gpus": 1, "include_dashboard": False},
    )
    cluster.add_node(num_cpus=1, num_gpus=2)
    subprocess.run(
        [Path(sys.executable).with_name("serve"), "run", "--address", cluster.address, sys.argv[1]]
    )
