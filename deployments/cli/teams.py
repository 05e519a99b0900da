"""`rayloom teams`, which manages a running server's teams through the admin API."""

from operator import itemgetter
from typing import Annotated

import typer

from deployments.cli import limits
from deployments.cli.client import Client, path_segment
from deployments.cli.output import (
    AsJson,
    Columns,
    CommandError,
    help_if_bare,
    print_list,
    print_result,
    print_warnings,
)

app = typer.Typer(
    help="List, create, change and delete teams, whose keys share limits.",
    callback=help_if_bare,
    invoke_without_command=True,
)

Team = Annotated[str, typer.Argument(help="The team's id or name.")]


def team_id_of(client: Client, id_or_name: str) -> str:
    teams = client.call("GET", "/admin/teams")["data"]
    for field in ("id", "name"):
        for team in teams:
            if team[field] == id_or_name.strip():
                return str(team["id"])
    raise CommandError(f"There is no team {id_or_name!r}. See: rayloom teams list")


@app.command("list")
def list_teams(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the teams and their limits."""
    columns: Columns = {
        "ID": itemgetter("id"),
        "NAME": itemgetter("name"),
        **limits.FIRST_COLUMNS,
        **limits.FURTHER_COLUMNS,
        "ERROR": itemgetter("error"),
    }
    listed = Client.of(context).call("GET", "/admin/teams")
    print_list(listed, as_json, columns, if_empty="There are no teams.")


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The team's name.")],
    model: limits.Models = None,
    requests_per_minute: int | None = None,
    tokens_per_minute: int | None = None,
    tokens_per_day: int | None = None,
    max_concurrent: int | None = None,
    budget: limits.Budget = None,
    storage_mb: limits.StorageMb = None,
    weight: limits.Weight = 1,
    as_json: AsJson = False,
) -> None:
    """Create a team. Standard output gets only its id."""
    body = {"name": name} | limits.limit_fields(context)
    created = Client.of(context).call("POST", "/admin/teams", body)
    print_warnings(created)
    print_result(created, as_json, created["id"])


@app.command()
def change(
    context: typer.Context,
    team: Team,
    name: str | None = None,
    model: limits.Models = None,
    requests_per_minute: int | None = None,
    tokens_per_minute: int | None = None,
    tokens_per_day: int | None = None,
    max_concurrent: int | None = None,
    budget: limits.Budget = None,
    storage_mb: limits.StorageMb = None,
    weight: limits.Weight = None,
    clear: limits.Clear = None,
    as_json: AsJson = False,
) -> None:
    """Change a team. What is left out stays as it is."""
    client = Client.of(context)
    changes = limits.only_given({"name": name}) | limits.limit_fields(context)
    body = limits.with_cleared(changes, clear)
    changed = client.call("POST", _path_of(client, team), body)
    print_warnings(changed)
    print_result(changed, as_json, f"Changed {changed['id']}.")


@app.command()
def delete(context: typer.Context, team: Team, as_json: AsJson = False) -> None:
    """Delete a team that has no keys. Its usage stays."""
    client = Client.of(context)
    result = client.call("DELETE", _path_of(client, team))
    print_result(result, as_json, f"Deleted {result['id']}.")


def _path_of(client: Client, id_or_name: str) -> str:
    return f"/admin/teams/{path_segment(team_id_of(client, id_or_name))}"
