"""Fields that hold one prompt or several, each as text or as token ids."""

from typing import Annotated, Any

from pydantic import PlainValidator

from deployments.contracts.failures import invalid
from deployments.ingress.api.common.fields import MAX_CHOICES, MAX_PROMPT_IDS


def as_prompt_list(given: Any) -> list[str | list[int]]:
    """Checks one prompt or a list of prompts, and returns a list in either case."""
    if given == []:
        raise ValueError("should not be an empty list")
    has_several = isinstance(given, list) and isinstance(given[0], str | list)
    prompts = given if has_several else [given]
    if len(prompts) > MAX_CHOICES:
        raise ValueError(f"has {len(prompts)} prompts, but the limit is {MAX_CHOICES}")
    id_count = sum(len(prompt) for prompt in prompts if isinstance(prompt, list))
    if id_count > MAX_PROMPT_IDS:
        raise ValueError(f"has {id_count} token ids, but the limit is {MAX_PROMPT_IDS}")
    if not all(isinstance(prompt, str) or _is_token_ids(prompt) for prompt in prompts):
        raise ValueError("should be a string, a list of token ids, or a list of either")
    return list(prompts)


def _is_token_ids(prompt: Any) -> bool:
    # Exact types are compared, because isinstance would take true and false for integers.
    return isinstance(prompt, list) and set(map(type, prompt)) <= {int}


PromptList = Annotated[
    list[str | list[int]],
    PlainValidator(
        as_prompt_list, json_schema_input_type=str | list[int] | list[str] | list[list[int]]
    ),
]


def check_choice_count(count: int) -> None:
    """Refuses a request whose prompts together ask for too many choices."""
    if count > MAX_CHOICES:
        message = f"The prompts times n make {count} choices, but the limit is {MAX_CHOICES}."
        raise invalid(message, "n")
