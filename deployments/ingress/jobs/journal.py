"""The entries of a job's journal. The first is a `JobStart`, and each later one a list of outputs.

They are JSON, because the ingress that reads them may be of another release. A field that is added
to these types, or to the contracts inside them, therefore needs a default.
"""

import json
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, TypeAdapter

from deployments.contracts.events import Accepted, Delta
from deployments.contracts.money import FREE, TokenPrices
from deployments.contracts.requests import GenerationRequest

# Images and tokens' pieces are bytes, and a logprob may be minus infinity.
_AS_JSON = ConfigDict(
    ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
)


class JobStart(BaseModel):
    """All that is known of a job once a replica has accepted its request."""

    model_config = _AS_JSON

    kind: str
    """The kind of the job's record, which says what protocol it belongs to."""
    key_id: str
    named_model: str
    """The name that the client used, which its key's rights go by. It may be an alias."""
    model: str
    """The model that accepted the request, and the only one that can go on with it."""
    shown_model: str | None = None
    """What replies call that model. An older release's journal does not say."""
    request: GenerationRequest
    """With its images fetched, as their URLs may give others later."""
    accepted: Accepted
    started_at: int
    details: dict[str, Any]
    """What the protocol needs besides. Only the protocol understands it."""
    traceparent: str | None = None
    """The span of the request that started the job. An adopted job goes on in the same trace."""
    team: str = ""
    user: str = ""
    prices: TokenPrices = FREE
    """The whole job is billed at these, to that team and that user, whoever goes on with it."""


class Output(NamedTuple):
    """Deltas that arrived together, and when. Times show in events, so a replay needs them."""

    deltas: list[Delta]
    at: int


_OUTPUTS = TypeAdapter(list[Output], config=_AS_JSON)


def encode_start(start: JobStart) -> str:
    return json.dumps(start.model_dump(mode="json"))


def decode_start(entry: str) -> JobStart:
    return JobStart.model_validate(json.loads(entry))


def encode_outputs(outputs: list[Output]) -> str:
    return json.dumps(_OUTPUTS.dump_python(outputs, mode="json", exclude_defaults=True))


def decode_outputs(entry: str) -> list[Output]:
    return _OUTPUTS.validate_python(json.loads(entry))
