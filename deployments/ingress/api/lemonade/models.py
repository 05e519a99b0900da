"""Lemonade's view of a model: a checkpoint, and a recipe that says what hardware runs it."""

from typing import Any

from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.models import model_object, model_routes
from deployments.ingress.dispatch.catalog import NamedModel
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.routes import Routes

GPUS_BY_RECIPE = {"hf-cpu": 0, "hf-dgpu": 1}


def recipe_of(gate: Gate) -> str:
    return "hf-dgpu" if gate.status.on_gpu else "hf-cpu"


def checkpoint_and_recipe(gate: Gate) -> dict[str, Any]:
    return {"checkpoint": gate.status.source, "recipe": recipe_of(gate)}


def lemonade_model_routes(services: Services) -> Routes:
    """OpenAI's model routes, with Lemonade's two fields added. An adapter shows its base's."""
    return model_routes(services, _lemonade_model_object)


def _lemonade_model_object(model: NamedModel) -> dict[str, Any]:
    return model_object(model) | {"checkpoint": model.source, "recipe": recipe_of(model.gate)}
