"""`rayloom usage`: what a running server's keys have used, and what it cost."""

import json
import sys
from decimal import Decimal
from operator import itemgetter
from typing import Annotated, Any

import typer

from deployments.cli.client import Client
from deployments.cli.output import AsJson, Columns, CommandError, print_list, table
from deployments.cli.teams import team_id_of

Day = Annotated[
    str | None, typer.Option(metavar="YYYY-MM-DD", help="A day in UTC, which is included.")
]

_LABELS = ("day", "key_id", "key_name", "team_name", "model", "user")
_AMOUNTS = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens", "cost")


def usage(
    context: typer.Context,
    key_id: str | None = None,
    team: Annotated[
        str | None, typer.Option(help="The id or name of the team at the time of use.")
    ] = None,
    model: str | None = None,
    user: Annotated[str | None, typer.Option(help="The user that requests named.")] = None,
    start: Day = None,
    end: Day = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            help="day, key, team, model or user. May be repeated. Default: day,key,model."
        ),
    ] = None,
    own: Annotated[
        bool, typer.Option("--own", help="Only this key, with its limits, even if it is an admin.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show requests, tokens and cost. A key that is no admin sees its own, with its limits."""
    if as_csv and as_json:
        raise CommandError("Give either --csv or --json.")
    if own and (key_id or team):
        raise CommandError("--own shows only this key, so it takes neither --key-id nor --team.")
    client = Client.of(context)
    is_own = own or not (key_id or team or client.is_admin())
    if team and not team.startswith("team_"):  # A deleted team can still be given by its id.
        team = team_id_of(client, team)
    pieces = client.download(
        "/v1/usage" if is_own else "/admin/usage",
        key_id=key_id,
        team=team,
        model=model,
        user=user,
        start=start,
        end=end,
        group_by=",".join(group_by or []),
        format="csv" if as_csv else None,
    )
    if as_csv:
        for piece in pieces:
            sys.stdout.buffer.write(piece)
        return
    text = b"".join(pieces).decode()
    try:
        report = json.loads(text, parse_float=Decimal)
    except ValueError:
        raise CommandError(
            f"{client.url} did not answer in JSON. Is it a Rayloom server?"
        ) from None
    if as_json:
        print(text)  # As the server wrote it, since a float would round the costs.
        return
    print_list(report, False, _columns(report["data"]), if_empty="There is no usage to show.")
    if limits := _limit_rows(report):
        print()
        print(table([["OF", "LIMIT", "AMOUNT", "USED", "LEFT"], *limits]))


def _columns(rows: list[dict[str, Any]]) -> Columns:
    """Teams and costs get a column only on a server that has some."""
    names = [name for name in (*_LABELS, *_AMOUNTS) if rows and name in rows[0]]
    for optional in ("team_name", "cost"):
        if optional in names and not any(row[optional] for row in rows):
            names.remove(optional)
    columns: Columns = {name.replace("_", " ").upper(): itemgetter(name) for name in names}
    if "cost" in names:
        columns["COST"] = lambda row: _without_exponent(row["cost"])
    return columns


def _limit_rows(report: dict[str, Any]) -> list[list[str]]:
    team = report.get("team") or {}
    rows = []
    for owner, storage in (("key", report.get("storage")), ("team", team.get("storage"))):
        if storage:
            amounts = [str(storage[f"{each}_bytes"]) for each in ("limit", "used", "remaining")]
            rows.append([owner, "stored bytes", *amounts])
    for owner, limits in (("key", report.get("limits", {})), ("team", team.get("limits", {}))):
        for name, limit in limits.items():
            label = f"budget a {limit['period']}" if name == "budget" else name
            amounts = [_without_exponent(limit[each]) for each in ("limit", "used", "remaining")]
            rows.append([owner, label, *amounts])
    return rows


def _without_exponent(amount: int | Decimal) -> str:
    return f"{Decimal(amount):f}"
