"""The Serve application: `import_path: deployments.app:build`."""

import warnings
from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, AutoscalingPolicy, RequestRouterConfig

from deployments.config import MAX_REPLICAS, AppConfig, ModelConfig, parse_config
from deployments.control.deployment import Control
from deployments.control.models.placement import gpus_for
from deployments.control.policy import IntentPolicy
from deployments.control.shared_state import ON_HEAD_NODE
from deployments.ingress.deployment import Ingress
from deployments.ingress.dispatch.router import PrefixRouter
from deployments.model.checkpoint.pull import pull
from deployments.model.replica import ModelReplica, ReplicaSettings
from deployments.shares import OVERFLOW

# Serve's own access log costs CPU on every request and every hop.
_LOGGING = {"enable_access_log": False, "log_level": "WARNING"}
_INGRESS_REQUESTS = 4096
# Above a replica's own bound, so that the queue forms in its scheduler and not in Serve's, which knows no keys.
_SPARE_REQUESTS = 64


def build(args: dict[str, Any]) -> serve.Application:
    config = parse_config(args)
    # On the head node, which has the SQLite file and is never scaled away.
    control = _deployment(
        Control, "control", {"resources": ON_HEAD_NODE}, max_ongoing_requests=_INGRESS_REQUESTS
    ).bind(config, bind_model)
    # Starting with replicas keeps the application "deploying" until they serve, which KubeRay's upgrades wait for.
    models = [
        bind_model(
            model, config, control, max(1, model.fewest_replicas) if model.load == "startup" else 0
        )
        for model in config.models
    ]
    ingress = _deployment(
        serve.ingress()(Ingress),
        "ingress",
        # A stream outlives its model's node only if its ingress is elsewhere.
        {"resources": ON_HEAD_NODE} if config.ingress.nodes == "head" else {},
        max_ongoing_requests=_INGRESS_REQUESTS,
        graceful_shutdown_timeout_s=config.request_timeout_s,
        autoscaling_config=_autoscaling(
            min_replicas=config.ingress.min_replicas,
            max_replicas=config.ingress.most_replicas,
            target_ongoing_requests=config.ingress.target_ongoing_requests,
            upscale_delay_s=1,
            downscale_delay_s=config.ingress.scale_down_after_s,
        ),
    )
    return ingress.bind(config, control, models, pull)


def bind_model(
    model: ModelConfig, config: AppConfig, control: Any, initial_replicas: int = 0
) -> serve.Application:
    """Control calls this too, for models added at run time."""
    num_gpus = gpus_for(model, ray.cluster_resources() if ray.is_initialized() else {})
    deployment = _deployment(
        ModelReplica,
        model.deployment_name,
        {"num_cpus": model.num_cpus, "num_gpus": num_gpus},
        max_ongoing_requests=OVERFLOW * model.max_in_flight + _SPARE_REQUESTS,
        # Streams that outlast this move to another replica.
        graceful_shutdown_timeout_s=max(1, config.drain_timeout_s)
        if config.failover_attempts
        else config.request_timeout_s,
        health_check_period_s=3,
        health_check_timeout_s=config.stall_timeout_s,
        request_router_config=_routing(model),
        # The real bounds and delays are the policy's.
        autoscaling_config=_autoscaling(
            min_replicas=0,
            initial_replicas=initial_replicas,
            max_replicas=MAX_REPLICAS,
            target_ongoing_requests=model.target_ongoing_requests,
            upscale_delay_s=0,
            downscale_delay_s=0,
            downscale_to_zero_delay_s=0,
            policy=AutoscalingPolicy(
                policy_function=IntentPolicy,
                policy_kwargs={"scale_down_after_s": model.scale_down_after_s},
            ),
        ),
    )
    cache_sharers = sum(
        {other.name: other.most_replicas for other in (model, *config.models)}.values()
    )
    settings = ReplicaSettings(
        model.model_copy(update={"num_gpus": num_gpus}), cache_sharers, config.log_level
    )
    return deployment.bind(settings, control)


def _deployment(
    target: type, name: str, resources: dict[str, Any], **options: Any
) -> serve.Deployment:
    deployment: serve.Deployment = serve.deployment(target).options(
        name=name, ray_actor_options={"num_cpus": 0} | resources, logging_config=_LOGGING, **options
    )
    return deployment


def _routing(model: ModelConfig) -> RequestRouterConfig:
    options: dict[str, Any] = {
        "request_router_class": PrefixRouter,
        "request_router_kwargs": {
            "slack": max(1, min(model.target_ongoing_requests, model.max_batch_size) / 2)
        },
        "request_routing_stats_period_s": 2,
    }
    return RequestRouterConfig(**options)


def _autoscaling(**options: Any) -> AutoscalingConfig:
    with warnings.catch_warnings():
        # Its replacement is an environment variable of the whole cluster, which an application cannot set.
        warnings.filterwarnings("ignore", "The `metrics_interval_s` field")
        return AutoscalingConfig(metrics_interval_s=1, look_back_period_s=3, **options)
