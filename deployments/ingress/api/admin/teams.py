"""/admin/teams: list, create, change and delete teams."""

from typing import Any

from fastapi import Request, Response

from deployments.config import KeyLimits
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.keys import Team
from deployments.ingress.access.accounts import Account
from deployments.ingress.api.admin.budgets import budget_remaining
from deployments.ingress.api.admin.key_warnings import unknown_models, with_warnings
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import Name, PositiveAmount


class NewTeam(KeyLimits):
    """A team to create, with the limits that its keys share."""

    name: Name
    weight: PositiveAmount = 1


class TeamChange(KeyLimits):
    """The fields of a team to change. Null clears a limit, and a field left out stays as it is."""

    null_clears = KeyLimits.model_fields
    name: Name | None = None
    weight: PositiveAmount | None = None


def _team_object(team: Team, services: Services) -> dict[str, Any]:
    account = Account(team.id, "team", team.limits)
    return {
        "id": team.id,
        "name": team.name,
        "weight": team.weight,
        **team.limits.model_dump(mode="json"),
        "budget_remaining": budget_remaining(services.dispatcher.limiter, account),
        "created": team.created,
        "error": team.error,
    }


def team_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/teams")

    @routes.get("", access=Access.ADMIN)
    async def list_teams(http: Request) -> Response:
        call = Call(AdminCalls.list_teams)
        teams = await control.administer(RequestContext.of(http), call, changes=False)
        return json_response(
            {"object": "list", "data": [_team_object(team, services) for team in teams]}
        )

    @routes.post("", access=Access.ADMIN, body=NewTeam)
    async def create_team(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, NewTeam)
        call = Call(AdminCalls.create_team, body.name, body.only_limits(), body.weight)
        team = await control.administer(context, call)
        warnings = unknown_models(body.models, services.catalog)
        return json_response(with_warnings(_team_object(team, services), warnings))

    @routes.post("/{team_id}", access=Access.ADMIN, body=TeamChange)
    async def change_team(http: Request, team_id: str) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, TeamChange)
        changes = body.model_dump(mode="json", exclude_unset=True)
        team = await control.administer(context, Call(AdminCalls.change_team, team_id, changes))
        warnings = unknown_models(body.models, services.catalog)
        return json_response(with_warnings(_team_object(team, services), warnings))

    @routes.delete("/{team_id}", access=Access.ADMIN)
    async def delete_team(http: Request, team_id: str) -> Response:
        await control.administer(RequestContext.of(http), Call(AdminCalls.delete_team, team_id))
        return json_response({"status": "deleted", "id": team_id})

    return routes
