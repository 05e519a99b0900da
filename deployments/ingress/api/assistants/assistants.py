"""The routes for assistants, which are named sets of settings for runs."""

from fastapi import Request, Response

from deployments.ingress.api.assistants.bodies import AssistantBody
from deployments.ingress.api.assistants.objects import ASSISTANT, deletion_object, new_object
from deployments.ingress.api.assistants.store import CallerObjects
from deployments.ingress.api.common.paging import PageQuery, page_reply, read_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def assistant_routes(services: Services) -> Routes:
    routes = Routes(prefix="/v1/assistants")

    async def resolve_model(http: Request, name: str | None) -> str:
        """Checks that the key may use the model. Without a name, picks the key's default."""
        model = await services.catalog.resolve(RequestContext.of(http).caller, name)
        return model.name

    @routes.post("", access=Access.KEY, body=AssistantBody)
    async def create_assistant(http: Request) -> Response:
        body = await read_body(http, AssistantBody)
        assistant = new_object(
            ASSISTANT,
            name=None,
            description=None,
            instructions=None,
            temperature=None,
            top_p=None,
            response_format=None,
            reasoning_effort=None,
            tools=[],
            metadata={},
        )
        assistant.update(body.sent_fields())
        assistant["model"] = await resolve_model(http, body.model)
        await CallerObjects(services, http).add(assistant)
        return json_response(assistant)

    @routes.get("", access=Access.KEY, query=PageQuery)
    async def list_assistants(http: Request) -> Response:
        assistants, has_more = await CallerObjects(services, http).page(ASSISTANT, read_page(http))
        return page_reply([assistant.body for assistant in assistants], has_more)

    @routes.get("/{assistant_id}", access=Access.KEY)
    async def retrieve_assistant(http: Request, assistant_id: str) -> Response:
        assistant = await CallerObjects(services, http).get(ASSISTANT, assistant_id)
        return json_response(assistant.body)

    @routes.post("/{assistant_id}", access=Access.KEY, body=AssistantBody)
    async def modify_assistant(http: Request, assistant_id: str) -> Response:
        body = await read_body(http, AssistantBody)
        changes = body.sent_fields()
        if body.model is not None:
            changes["model"] = await resolve_model(http, body.model)
        assistant = await CallerObjects(services, http).edit(ASSISTANT, assistant_id, changes)
        return json_response(assistant.body)

    @routes.delete("/{assistant_id}", access=Access.KEY)
    async def delete_assistant(http: Request, assistant_id: str) -> Response:
        await CallerObjects(services, http).remove(ASSISTANT, assistant_id)
        return json_response(deletion_object(ASSISTANT, assistant_id))

    return routes
