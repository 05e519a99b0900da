"""`rayloom keys` and `rayloom usage`, which manage API keys through the admin API."""

import sys
from operator import itemgetter
from typing import Annotated, Any

import typer

from deployments.cli.client import Client, path_segment
from deployments.cli.output import (
    AsJson,
    Columns,
    CommandError,
    help_if_bare,
    print_list,
    print_result,
)

app = typer.Typer(
    help="List, create and revoke a running server's API keys.",
    callback=help_if_bare,
    invoke_without_command=True,
)

Day = Annotated[
    str | None, typer.Option(metavar="YYYY-MM-DD", help="A day in UTC, which is included.")
]


@app.command("list")
def list_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the keys in force, without their secrets."""
    columns: Columns = {
        "ID": itemgetter("id"),
        "NAME": itemgetter("name"),
        "ROLE": _role,
        "MODELS": _allowed_models,
        "REQUESTS/MIN": itemgetter("requests_per_minute"),
        "TOKENS/DAY": itemgetter("tokens_per_day"),
        "CONCURRENT": itemgetter("max_concurrent"),
        "WEIGHT": lambda key: f"{key['weight']:g}",
        "SOURCE": itemgetter("source"),
    }
    listed = Client.of(context).call("GET", "/admin/keys")
    print_list(listed, as_json, columns, if_empty="There are no keys.")


def _role(key: dict[str, Any]) -> str:
    """Returns the key's role as a table cell. A key that the server cannot read has no role."""
    if key.get("error"):
        return "unreadable"
    return "admin" if key["admin"] else "user"


def _allowed_models(key: dict[str, Any]) -> str | None:
    """Returns the models that a key may use as a table cell, or None if it may use them all."""
    if key["models"] is None:
        return None
    return ",".join(key["models"]) or "none"


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Who or what the key is for.")],
    admin: Annotated[
        bool, typer.Option("--admin", help="It may manage the server, as the first key must.")
    ] = False,
    model: Annotated[
        list[str] | None, typer.Option(help="A model it may use. May be repeated. Default: all.")
    ] = None,
    requests_per_minute: int | None = None,
    tokens_per_day: int | None = None,
    max_concurrent: int | None = None,
    weight: Annotated[float, typer.Option(help="Its share of a busy model.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Create a key. Standard output gets only its secret."""
    body = {
        "name": name,
        "admin": admin,
        "models": model or None,
        "weight": weight,
        "max_concurrent": max_concurrent,
        "requests_per_minute": requests_per_minute,
        "tokens_per_day": tokens_per_day,
    }
    created = Client.of(context).call("POST", "/admin/keys", body)
    print(f"Created {created['id']}. Its secret is shown only this once.", file=sys.stderr)
    print_result(created, as_json, created["key"])


@app.command()
def revoke(
    context: typer.Context,
    key_id: Annotated[str, typer.Argument(metavar="ID", help="As `rayloom keys list` shows it.")],
    force: Annotated[
        bool, typer.Option("--force", help="Even if it is the last admin key.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Revoke a key. Its running requests finish."""
    client = Client.of(context)
    key_id = key_id.strip()
    if not force and _is_last_admin_key(client, key_id):
        raise CommandError(
            "Without this last admin key, only RAYLOOM_ADMIN_KEYS and a restart let you back in. "
            "Create another first, or give --force."
        )
    result = client.call("DELETE", f"/admin/keys/{path_segment(key_id)}")
    print_result(result, as_json, f"Revoked {result['id']}.")


def _is_last_admin_key(client: Client, key_id: str) -> bool:
    keys = client.call("GET", "/admin/keys")["data"]
    admin_ids = [key["id"] for key in keys if key["admin"]]
    return admin_ids == [key_id]


def usage(
    context: typer.Context,
    key_id: str | None = None,
    model: str | None = None,
    start: Day = None,
    end: Day = None,
    as_json: AsJson = False,
) -> None:
    """Show requests and tokens by day, key and model."""
    listed = Client.of(context).call(
        "GET", "/admin/usage", key_id=key_id, model=model, start=start, end=end
    )
    fields = (
        "day",
        "key_id",
        "key_name",
        "model",
        "requests",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
    )
    columns: Columns = {name.replace("_", " ").upper(): itemgetter(name) for name in fields}
    print_list(listed, as_json, columns, if_empty="There is no usage to show.")
