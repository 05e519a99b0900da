"""The Serve application: `import_path: deployments.app:build`."""

import hashlib
import re
from typing import Any

import ray
from ray import serve

from deployments.config import AppConfig, ModelConfig, parse_config
from deployments.control.deployment import Control
from deployments.ingress.deployment import Ingress
from deployments.model.replica import ModelReplica

# Serve's own access log costs CPU on every request and every hop.
_LOGGING = {"enable_access_log": False, "log_level": "WARNING"}
_INGRESS_REQUESTS = 4096
# Above a replica's own bound, so that the queue forms in its scheduler and it gives the 503 itself.
_SPARE_REQUESTS = 64


def build(args: dict[str, Any]) -> serve.Application:
    config = parse_config(args)
    control = _deployment(Control, "control", max_ongoing_requests=_INGRESS_REQUESTS).bind(config)
    models = {model.name: _bind_model(model, config, control) for model in config.models}
    ingress = _deployment(
        serve.ingress()(Ingress),
        "ingress",
        max_ongoing_requests=_INGRESS_REQUESTS,
        graceful_shutdown_timeout_s=config.request_timeout_s,
    )
    return ingress.bind(config, control, models)


def _deployment(target: type, name: str, num_cpus: float = 0, num_gpus: float = 0, **options: Any) -> serve.Deployment:
    resources = {"num_cpus": num_cpus, "num_gpus": num_gpus}
    deployment: serve.Deployment = serve.deployment(target).options(
        name=name, ray_actor_options=resources, logging_config=_LOGGING, **options
    )
    return deployment


def _bind_model(model: ModelConfig, config: AppConfig, control: serve.Application) -> serve.Application:
    cluster_has_gpus = ray.is_initialized() and ray.cluster_resources().get("GPU", 0) > 0
    num_gpus = float(cluster_has_gpus) if model.num_gpus is None else model.num_gpus
    deployment = _deployment(
        ModelReplica,
        deployment_name(model.name),
        num_cpus=model.num_cpus,
        num_gpus=num_gpus,
        max_ongoing_requests=model.max_in_flight + _SPARE_REQUESTS,
        max_queued_requests=model.max_in_flight + _SPARE_REQUESTS,
        graceful_shutdown_timeout_s=config.request_timeout_s,
        max_constructor_retry_count=1,
        autoscaling_config={
            "min_replicas": model.min_replicas,
            "max_replicas": model.most_replicas,
            "target_ongoing_requests": model.target_ongoing_requests,
            "downscale_delay_s": model.scale_down_after_s,
        },
    )
    cache_sharers = sum(other.most_replicas for other in config.models)
    return deployment.bind(model.model_copy(update={"num_gpus": num_gpus}), cache_sharers, control)


def deployment_name(model_name: str) -> str:
    """Serve puts the name in file names and actor names, so it is reduced to safe characters."""
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", model_name)[-48:].strip("-")
    return f"model-{readable}-{hashlib.sha256(model_name.encode()).hexdigest()[:6]}"
