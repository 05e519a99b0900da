"""What the Assistants routes share: finding a key's own objects, and the bodies that several of them take."""

import time
import uuid
from typing import Annotated, Any, Literal, Self

from fastapi import Request, Response
from pydantic import BeforeValidator, Field, field_serializer, model_validator

from deployments.config import AnyCase, NotBoolean
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.records import Record
from deployments.ingress.api.common.chats import MAX_TOOLS, Effort, Function
from deployments.ingress.api.common.fields import (
    MAX_PARTS,
    Body,
    Metadata,
    Probability,
    as_parts,
    at_most,
)
from deployments.ingress.api.openai.constraints import ResponseFormat
from deployments.ingress.api.openai.messages import Part, text_of
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.errors import json_response, quote
from deployments.ingress.http.request_context import RequestContext

ASSISTANT, THREAD, MESSAGE, RUN = "assistant", "thread", "thread.message", "thread.run"
_ID_PREFIXES = {
    ASSISTANT: "asst",
    THREAD: "thread",
    MESSAGE: "msg",
    RUN: "run",
    "thread.run.step": "step",
}


def new_object(kind: str, **fields: Any) -> dict[str, Any]:
    return {
        "id": f"{_ID_PREFIXES[kind]}_{uuid.uuid4().hex}",
        "object": kind,
        "created_at": int(time.time()),
    } | fields


def new_message(
    thread_id: str, role: str, blocks: list[dict[str, Any]], **fields: Any
) -> dict[str, Any]:
    unset = dict.fromkeys(
        ("assistant_id", "run_id", "completed_at", "incomplete_at", "incomplete_details")
    )
    own = {"thread_id": thread_id, "role": role, "content": blocks, "status": "completed"}
    return new_object(MESSAGE, **unset, **own, attachments=[], metadata={}) | fields


def text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": {"value": text, "annotations": []}}


def missing(kind: str, object_id: str) -> RequestError:
    return RequestError(
        Failure(404, f"There is no {kind.rpartition('.')[2]} {quote(object_id)}.", "not_found")
    )


def thread_is_busy() -> RequestError:
    return invalid(
        "This thread has an active run. Wait for it to end, or cancel it.", code="thread_busy"
    )


class Owned:
    """One key's objects. Another key's are as good as absent."""

    def __init__(self, records: Records, http: Request) -> None:
        self.records = records
        self.key_id = RequestContext.of(http).caller.id

    def record(self, body: dict[str, Any]) -> Record:
        return Record(body["id"], body["object"], self.key_id, body, parent=body.get("thread_id"))

    async def get(
        self, kind: str, object_id: str, thread_id: str | None = None, with_context: bool = False
    ) -> Record:
        record = await self.records.get(self.key_id, kind, object_id, with_context)
        if record is None or record.parent != thread_id:
            raise missing(kind, object_id)
        return record

    async def edit(
        self, kind: str, object_id: str, changes: dict[str, Any], thread_id: str | None = None
    ) -> Record:
        found = await self.get(kind, object_id, thread_id)
        return await self.records.edit(self.key_id, kind, object_id, changes) or found

    async def remove(self, kind: str, object_id: str, thread_id: str | None = None) -> Response:
        await self.get(kind, object_id, thread_id)
        await self.records.remove(self.key_id, kind, object_id)
        return json_response({"id": object_id, "object": f"{kind}.deleted", "deleted": True})


def _not_hosted(given: Any) -> Any:
    if (
        isinstance(given, dict)
        and isinstance(kind := given.get("type"), str)
        and kind != "function"
    ):
        raise ValueError(
            f"{quote(kind)} is a hosted tool, and this server hosts none; only functions are supported"
        )
    return given


def _no_files(given: Any) -> None:
    if any(given.values()) if isinstance(given, dict) else given:
        raise ValueError("is for hosted tools, and this server hosts none")


NoFiles = Annotated[Any, BeforeValidator(_no_files)]


class FunctionTool(Body):
    type: Literal["function"]
    function: Function


class WithMetadata(Body):
    metadata: Metadata = {}

    def given(self, *names: str) -> dict[str, Any]:
        """As the API shows them: the named fields, or all, of those that the client sent."""
        sent = self.model_dump(mode="json", exclude_unset=True, by_alias=True)
        return {name: value for name, value in sent.items() if name in names or not names}


class Settings(WithMetadata):
    """What a run takes from its assistant unless it says otherwise."""

    model: str | None = None
    instructions: str | None = None
    tools: Annotated[
        list[Annotated[FunctionTool, BeforeValidator(_not_hosted)]],
        Field(fail_fast=True),
        at_most(MAX_TOOLS),
    ] = []
    tool_resources: NoFiles = None
    temperature: Annotated[float, Field(ge=0, le=2), NotBoolean] | None = None
    top_p: Probability | None = None
    response_format: Annotated[
        ResponseFormat | None, BeforeValidator(lambda f: None if f == "auto" else f)
    ] = None
    reasoning_effort: Effort | None = None

    @field_serializer("response_format")
    def _describe_format(self, form: ResponseFormat | None) -> Any:
        return form.described() if form else "auto"

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if self.response_format:
            self.response_format.constraint()
        return self


class NewMessage(WithMetadata):
    role: Annotated[Literal["user", "assistant"], AnyCase]
    content: Annotated[
        list[Part], Field(min_length=1, fail_fast=True), at_most(MAX_PARTS), as_parts("text")
    ]
    attachments: NoFiles = None

    def to_object(self, thread_id: str) -> dict[str, Any]:
        blocks = []
        for index, part in enumerate(self.content):
            text = text_of(part, f"content[{index}]")
            image = part.image_url if part.type == "image_url" else None
            blocks.append(
                {"type": "image_url", "image_url": image.model_dump()}
                if image
                else text_block(text)
            )
        return new_message(thread_id, self.role, blocks, metadata=self.metadata)


NewMessages = Annotated[list[NewMessage], Field(fail_fast=True), at_most(MAX_PARTS)]


class NewThread(WithMetadata):
    messages: NewMessages = []
    tool_resources: NoFiles = None

    def to_objects(self) -> list[dict[str, Any]]:
        thread = new_object(THREAD, metadata=self.metadata, tool_resources={})
        return [thread, *(message.to_object(thread["id"]) for message in self.messages)]
