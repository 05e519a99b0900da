"""/v1/assistants."""

from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import Field

from deployments.ingress.api.assistants.objects import ASSISTANT, Owned, Settings, new_object
from deployments.ingress.api.common.paging import PageQuery, page_reply, read_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes

_UNSET = (
    "name",
    "description",
    "instructions",
    "temperature",
    "top_p",
    "response_format",
    "reasoning_effort",
)


class AssistantBody(Settings):
    name: Annotated[str, Field(max_length=256)] | None = None
    description: Annotated[str, Field(max_length=512)] | None = None


def assistant_routes(services: Services) -> Routes:
    records = services.records
    catalog = services.catalog
    routes = Routes(prefix="/v1/assistants")

    async def read_fields(http: Request, is_new: bool) -> dict[str, Any]:
        body = await read_body(http, AssistantBody)
        fields = body.given()
        if is_new or body.model is not None:
            fields["model"] = (
                await catalog.resolve(RequestContext.of(http).caller, body.model)
            ).name
        return fields

    @routes.post("", access=Access.KEY, body=AssistantBody)
    async def create_assistant(http: Request) -> Response:
        assistant = new_object(
            ASSISTANT, **dict.fromkeys(_UNSET), tools=[], metadata={}
        ) | await read_fields(http, True)
        await records.add([Owned(records, http).record(assistant)])
        return json_response(assistant)

    @routes.get("", access=Access.KEY, query=PageQuery)
    async def list_assistants(http: Request) -> Response:
        found, more = await records.children(
            Owned(records, http).key_id, ASSISTANT, None, read_page(http)
        )
        return page_reply([record.body for record in found], more)

    @routes.get("/{assistant_id}", access=Access.KEY)
    async def retrieve_assistant(http: Request, assistant_id: str) -> Response:
        return json_response((await Owned(records, http).get(ASSISTANT, assistant_id)).body)

    @routes.post("/{assistant_id}", access=Access.KEY, body=AssistantBody)
    async def modify_assistant(http: Request, assistant_id: str) -> Response:
        changes = await read_fields(http, False)
        return json_response(
            (await Owned(records, http).edit(ASSISTANT, assistant_id, changes)).body
        )

    @routes.delete("/{assistant_id}", access=Access.KEY)
    async def delete_assistant(http: Request, assistant_id: str) -> Response:
        return await Owned(records, http).remove(ASSISTANT, assistant_id)

    return routes
