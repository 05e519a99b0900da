"""Lets replicas serve on a Ray whose GPUs are only numbers, so that placement can be tested.

A replica fails its load on such a GPU. So the test's own application gives Ray a hook, which
makes each replica compute on the CPU instead. The product has no such switch.
"""

import os

from tests.support.needs import ROOT

_HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
UNAIDED = "unaided"
"""The name of a model whose replicas are left to face their GPUs as they are."""


def with_logical_gpus(document):
    """Returns the Serve config, with the hook added to its application."""
    (application,) = document["applications"]
    # Ray reads `worker_process_setup_hook` only from a driver, and passes it on as this variable.
    variables = {_HOOK_VARIABLE: f"{__name__}.compute_on_cpu", "PYTHONPATH": str(ROOT)}
    runtime_env = {"env_vars": variables}
    return document | {"applications": [application | {"runtime_env": runtime_env}]}


def compute_on_cpu():
    from ray import serve

    from deployments.model import replica

    choose_device = replica._choose_device

    def choose_cpu(gpus):
        # This hides any real GPUs that the machine has.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        is_unaided = UNAIDED in serve.get_replica_context().deployment
        return choose_device(gpus if is_unaided else 0)

    replica._choose_device = choose_cpu
