"""The request fields that embeddings and reranking share."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from deployments.ingress.api.common.fields import Body, KeptTokens

_TRUNCATION_WORDS = {"auto": True, "end": True, "disabled": False, "none": False}


def _word_as_boolean(given: Any) -> Any:
    """For truncation, OpenAI says auto or disabled, Cohere END or NONE, and Jina true or false."""
    if isinstance(given, str):
        return _TRUNCATION_WORDS.get(given.strip().lower(), given)
    return given


_TruncationSwitch = Annotated[
    bool, BeforeValidator(_word_as_boolean, json_schema_input_type=bool | str)
]


class EncodeBody(Body):
    """The base of the embeddings and rerank bodies: the model, and how to cut long inputs."""

    model: str | None = None
    truncation: _TruncationSwitch | None = None
    truncate: _TruncationSwitch | None = None
    truncate_prompt_tokens: KeptTokens | None = None

    def wants_truncation(self) -> bool | None:
        """Whether to cut an input that does not fit. None leaves that to the model's config."""
        if self.truncate_prompt_tokens is not None:
            return True
        if self.truncation is not None:
            return self.truncation
        return self.truncate

    def token_limit(self) -> int | None:
        """The length to cut inputs to, if the client gave one."""
        if self.truncate_prompt_tokens == -1:
            return None
        return self.truncate_prompt_tokens
