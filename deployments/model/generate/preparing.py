"""Turns a request into choices that are ready for the engine."""

import hashlib
import uuid

from deployments.contracts.events import Accepted, AcceptedPrompt
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.requests import GenerationRequest
from deployments.engine.images.prompt import PromptImages
from deployments.engine.sequence import LoadedAdapter
from deployments.model.generate.choice import Choice
from deployments.model.generate.echo import NO_ECHO, spell_prompt
from deployments.model.generate.loading import LoadedModel
from deployments.model.prompt.encoder import Encoded
from deployments.model.workers import Job

_REPLAYED_TOKENS_PER_PIECE = 64
_MODEL_CHANGED = Failure(503, "The model's weights changed during the reply.", "model_changed")


def prepare(
    model: LoadedModel, request: GenerationRequest, adapter: LoadedAdapter | None = None
) -> Job[tuple[Accepted, dict[int, Choice]]]:
    """Returns the request's first event, and its unfinished choices by index.

    Raises RequestError for a request that the model cannot serve.
    """
    revision, fingerprint = _identify_weights(model, adapter)
    resume = request.resume
    if resume and resume.accepted.revision != revision:
        raise RequestError(_MODEL_CHANGED)
    request_id = uuid.uuid4().hex
    replies = model.admission.replies
    prompts = []
    choices = {}
    for prompt_index, planning in enumerate(model.admission.plan(request)):
        plan = yield from planning
        prompts.append(AcceptedPrompt(plan.prompt.token_ids, plan.params.seed))
        yield
        images = _locate_images(model, plan.prompt)
        echo = NO_ECHO
        if request.echo:
            echo = yield from spell_prompt(plan.prompt, model.vocabulary)
        for index, delivered in _unfinished_choices(request, prompt_index).items():
            choice = Choice(request, request_id, index, plan, replies, echo, images, adapter)
            yield from _replay(choice, delivered)
            choices[index] = choice
    if resume:
        return resume.accepted, choices
    params = plan.params  # All of a request's prompts are sampled alike.
    accepted = Accepted(
        request_id, prompts, revision, fingerprint, params.temperature, params.top_p
    )
    return accepted, choices


def _identify_weights(model: LoadedModel, adapter: LoadedAdapter | None) -> tuple[str, str]:
    """The revision and the fingerprint of the model with this adapter."""
    if adapter is None:
        return model.revision, model.fingerprint
    digest = hashlib.sha256(f"{model.fingerprint} {adapter.version}".encode()).hexdigest()
    return f"{model.revision}+{adapter.version}", f"fp_{digest[:10]}"


def _locate_images(model: LoadedModel, prompt: Encoded) -> PromptImages | None:
    encoder = model.engine.image_encoder
    if encoder is None or prompt.media is None:
        return None
    try:
        return encoder.tower.locate(prompt.token_ids, *prompt.media)
    except ValueError as error:
        raise invalid(f"The images cannot be used: {error}.", "messages", "invalid_image") from None


def _unfinished_choices(request: GenerationRequest, prompt_index: int) -> dict[int, list[int]]:
    """The index of each unfinished choice of a prompt, with the tokens that the client has."""
    first = prompt_index * request.n
    indexes = range(first, first + request.n)
    if request.resume is None:
        return {index: [] for index in indexes}
    delivered = request.resume.token_ids
    return {index: delivered[index] for index in indexes if index in delivered}


def _replay(choice: Choice, token_ids: list[int]) -> Job[None]:
    # A choice with no tokens is replayed once too, which computes the mask for its first token.
    for start in range(0, max(1, len(token_ids)), _REPLAYED_TOKENS_PER_PIECE):
        choice.replay(token_ids[start : start + _REPLAYED_TOKENS_PER_PIECE])
        yield
