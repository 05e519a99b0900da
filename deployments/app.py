"""Builds the Serve application: the ingress and Control, which starts one for each model.

A Serve config file names this module as `import_path: deployments.app:build`.
"""

import logging
import os
import warnings
from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, AutoscalingPolicy, RequestRouterConfig

from deployments.config import MAX_REPLICAS, AppConfig, ModelConfig, parse_config
from deployments.control.deployment import Control, Wiring
from deployments.control.models.hardware import accelerator_for, gpus_for
from deployments.control.policy import IntentPolicy
from deployments.control.shared_state import ON_HEAD_NODE
from deployments.control.startup_gate import StartupGate
from deployments.ingress.deployment import Ingress
from deployments.ingress.direct.server import HEALTH_CHECK_PERIOD_S
from deployments.ingress.dispatch.router import DestinationRouter
from deployments.ingress.scaling import scale_by_requests
from deployments.logs import configure_logging
from deployments.model.checkpoint.pull import pull
from deployments.model.replica import ModelReplica, ReplicaSettings
from deployments.proxy.upgrades import IngressRouter
from deployments.serve_variables import (
    GRPC_TRANSPORT,
    ONE_EVENT_LOOP,
    describe_proxy_gaps,
    has_plain_proxy,
    with_variables,
    without_trace_variables,
)
from deployments.validation import digest_of

logger = logging.getLogger(__name__)

# Serve's own access log is off because it costs CPU in every deployment that a request passes.
_SERVE_LOGGING = {"enable_access_log": False, "log_level": "WARNING"}
# The calls that Serve lets a replica of any deployment handle at once. Serve queues any more.
_MAX_ONGOING_CALLS = 4096
_REQUEST_PATH_VARIABLES = GRPC_TRANSPORT | ONE_EVENT_LOOP
# An ingress may take direct requests for this long before it notices that Serve is stopping it.
_INGRESS_NOTICE_S = 10
# When a config is applied again, all new replicas may start before any old one stops.
_START_BEFORE_STOPPING = 100


def build(args: dict[str, Any]) -> serve.Application:
    """Checks the `args` of the config file, and returns the application that they describe."""
    config = parse_config(args)
    configure_logging(config.log_level)
    _log_proxy_gaps()
    runtime_env = _runtime_env({})
    gate_name = f"waiting-for-models-{digest_of([config.model_dump(mode='json'), runtime_env])}"
    # Only ingresses trace, so a change of those variables makes no new version of any model.
    environment = digest_of(without_trace_variables(runtime_env))
    control = _control_deployment().bind(config, Wiring(gate_name, environment, bind_model, pull))
    startup_gate = _startup_gate_deployment(gate_name).bind(gate_name, control)
    return _ingress_deployment(config).bind(config, control, startup_gate, pull)


def bind_model(
    model: ModelConfig, config: AppConfig, control: Any, initial_replicas: int
) -> serve.Application:
    """Returns the application of one version of a model, which Control then starts."""
    cluster_resources = ray.cluster_resources() if ray.is_initialized() else {}
    num_gpus = gpus_for(model, cluster_resources)
    actor_options: dict[str, Any] = {"num_cpus": model.num_cpus, "num_gpus": num_gpus}
    if accelerator := accelerator_for(model, cluster_resources):
        actor_options["accelerator_type"] = accelerator
    deployment = _deployment(
        ModelReplica,
        model.deployment_name,
        actor_options=actor_options,
        max_ongoing_requests=_MAX_ONGOING_CALLS,
        graceful_shutdown_timeout_s=_model_shutdown_timeout_s(config),
        health_check_period_s=3,
        health_check_timeout_s=config.stall_timeout_s,
        request_router_config=_routing(),
        autoscaling_config=_scaled_by_control(initial_replicas),
    )
    # A replica learns of adapters from Control and from requests, as they change while it runs.
    entry = model.model_copy(update={"adapters": ()})
    cache_sharers = _count_cache_sharers(model, config)
    settings = ReplicaSettings(
        entry, num_gpus, cache_sharers, config.log_level, config.stall_timeout_s
    )
    return deployment.bind(settings, control)


def _log_proxy_gaps() -> None:
    """Logs what to export if Serve's proxy lacks Rayloom's settings.

    Serve's controller starts both the proxy and the task that builds the application, so the two
    inherit the same variables.
    """
    advice = describe_proxy_gaps(os.environ)
    if advice:
        logger.warning("%s", advice)


def _control_deployment() -> serve.Deployment:
    """Control runs on the head node, which holds the SQLite file and is never scaled away."""
    return _deployment(
        Control,
        "control",
        actor_options={"resources": ON_HEAD_NODE},
        variables=GRPC_TRANSPORT,
        # Serve replaces a dead Control only at its next health check.
        health_check_period_s=1,
        max_ongoing_requests=_MAX_ONGOING_CALLS,
        max_surge_percent=_START_BEFORE_STOPPING,
    )


def _startup_gate_deployment(name: str) -> serve.Deployment:
    return _deployment(
        StartupGate,
        name,
        actor_options={"resources": ON_HEAD_NODE},
        max_constructor_retry_count=1,
        autoscaling_config=_scaled_by_control(initial_replicas=1),
    )


def _ingress_deployment(config: AppConfig) -> serve.Deployment:
    actor_options = {}
    if config.ingress.nodes == "head":
        # A stream can survive the loss of its model's node only if its ingress is on another node.
        actor_options["resources"] = ON_HEAD_NODE
    elif config.ingress.nodes == "dedicated":
        # A node offers one of these for each core that it keeps for an ingress.
        actor_options["resources"] = {"ingress": 1}
    return _deployment(
        serve.ingress()(Ingress),
        "ingress",
        actor_options=actor_options,
        max_ongoing_requests=_MAX_ONGOING_CALLS,
        graceful_shutdown_timeout_s=config.request_timeout_s + _INGRESS_NOTICE_S,
        health_check_period_s=HEALTH_CHECK_PERIOD_S,
        request_router_config=_ingress_routing(),
        max_surge_percent=_START_BEFORE_STOPPING,
        autoscaling_config=_autoscaling(
            min_replicas=config.ingress.min_replicas,
            max_replicas=config.ingress.most_replicas,
            target_ongoing_requests=config.ingress.target_ongoing_requests,
            upscale_delay_s=1,
            downscale_delay_s=config.ingress.scale_down_after_s,
            policy=AutoscalingPolicy(policy_function=scale_by_requests),
        ),
    )


def _deployment(
    target: type,
    name: str,
    actor_options: dict[str, Any],
    variables: dict[str, str] = _REQUEST_PATH_VARIABLES,
    **options: Any,
) -> serve.Deployment:
    """Makes a class into a deployment, with the options that all of Rayloom's share."""
    actor_options = {"num_cpus": 0} | actor_options
    runtime_env = _runtime_env(variables)
    if runtime_env:
        actor_options["runtime_env"] = runtime_env
    deployment: serve.Deployment = serve.deployment(target).options(
        name=name, ray_actor_options=actor_options, logging_config=_SERVE_LOGGING, **options
    )
    return deployment


def _runtime_env(variables: dict[str, str]) -> dict[str, Any]:
    """Returns a deployment's runtime environment: that of this process, with more variables.

    Serve passes on this process's runtime environment only to a deployment that has none, so the
    operator's packages and variables are copied here.
    """
    inherited = ray.get_runtime_context().runtime_env if ray.is_initialized() else {}
    return with_variables(inherited, variables, os.environ)


def _model_shutdown_timeout_s(config: AppConfig) -> float:
    """Returns how long a model replica that is stopping may go on with its requests."""
    if config.failover_attempts:
        # The wait can be short, as a stream that outlasts it fails over to another replica.
        return max(1, config.drain_timeout_s)
    return config.request_timeout_s


def _count_cache_sharers(model: ModelConfig, config: AppConfig) -> int:
    """The most replicas of this model and the config file's, which divide a node's KV memory.

    Other models that were added at run time are not counted.
    """
    most_replicas = {other.name: other.most_replicas for other in (model, *config.models)}
    return sum(most_replicas.values())


def _routing() -> RequestRouterConfig:
    """Leaves the choice of a replica to the ingress (ingress/dispatch/ranking.py)."""
    options: dict[str, Any] = {
        "request_router_class": DestinationRouter,
        "request_routing_stats_period_s": 2,
    }
    return RequestRouterConfig(**options)


def _ingress_routing() -> RequestRouterConfig:
    """Serve's own routing. A proxy without our middleware learns from it to decline upgrades."""
    options: dict[str, Any] = {}
    if has_plain_proxy(os.environ):
        options["request_router_class"] = IngressRouter
    return RequestRouterConfig(**options)


def _scaled_by_control(initial_replicas: int) -> AutoscalingConfig:
    """Leaves Serve's bounds wide and its delays at zero, so that only the policy decides.

    The policy gets the real settings from Control, so that changing them restarts nothing.
    """
    return _autoscaling(
        min_replicas=0,
        initial_replicas=initial_replicas,
        max_replicas=MAX_REPLICAS,
        upscale_delay_s=0,
        downscale_delay_s=0,
        downscale_to_zero_delay_s=0,
        policy=AutoscalingPolicy(policy_function=IntentPolicy),
    )


def _autoscaling(**options: Any) -> AutoscalingConfig:
    """Returns an autoscaling config that measures load each second, and averages over three."""
    with warnings.catch_warnings():
        # Ray calls `metrics_interval_s` deprecated, but Ray 2.61 does not yet act on the
        # environment variables that are to replace the field.
        warnings.filterwarnings("ignore", "The `metrics_interval_s` field")
        return AutoscalingConfig(metrics_interval_s=1, look_back_period_s=3, **options)
