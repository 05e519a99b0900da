"""`rayloom keys`, which manages API keys through the admin API."""

import getpass
import sys
import time
from datetime import UTC, datetime
from operator import itemgetter
from typing import Annotated, Any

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
from deployments.cli.teams import team_id_of
from deployments.text import decode_text

app = typer.Typer(
    help="List, create, change, rotate and revoke a running server's API keys.",
    callback=help_if_bare,
    invoke_without_command=True,
)

KeyId = Annotated[str, typer.Argument(metavar="ID", help="As `rayloom keys list` shows it.")]
Team = Annotated[str | None, typer.Option(help="The id or name of the team that owns it.")]
ExpiresAt = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help="When it stops working: Unix seconds, 2030-01-31 or 2030-01-31T12:00, in UTC.",
    ),
]
Metadata = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="May be repeated. Replaces all earlier metadata."),
]


@app.command("list")
def list_keys(
    context: typer.Context,
    include_revoked: Annotated[
        bool, typer.Option("--include-revoked", help="Show the revoked keys too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show the keys, without their secrets."""
    query = "true" if include_revoked else None
    listed = Client.of(context).call("GET", "/admin/keys", include_revoked=query)
    columns: Columns = {
        "ID": itemgetter("id"),
        "NAME": itemgetter("name"),
        "ROLE": _role,
        **limits.FIRST_COLUMNS,
        "SOURCE": itemgetter("source"),
    }
    further_columns: Columns = {
        **limits.FURTHER_COLUMNS,
        "TEAM": lambda key: key.get("team"),
        "EXPIRES": _expiry,
        "REFUSED": _why_refused,
    }
    # The table is wide already, so these appear only if some key has a value for them.
    for heading, value_of in further_columns.items():
        if any(map(value_of, listed["data"])):
            columns[heading] = value_of
    print_list(listed, as_json, columns, if_empty="There are no keys.")


def _role(key: dict[str, Any]) -> str:
    """Returns the key's role as a table cell. A key that the server cannot read has no role."""
    if key.get("error"):
        return "unreadable"
    return "admin" if key["admin"] else "user"


def _expiry(key: dict[str, Any]) -> str | None:
    if key.get("expires_at") is None:
        return None
    return datetime.fromtimestamp(key["expires_at"], UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _why_refused(key: dict[str, Any]) -> str | None:
    if key.get("revoked"):
        return "revoked"
    if key.get("disabled"):
        return "disabled"
    if key.get("expires_at") is not None and key["expires_at"] <= time.time():
        return "expired"
    return None


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Who or what the key is for.")],
    admin: Annotated[
        bool, typer.Option("--admin", help="It may manage the server, as the first key must.")
    ] = False,
    model: limits.Models = None,
    requests_per_minute: int | None = None,
    tokens_per_minute: int | None = None,
    tokens_per_day: int | None = None,
    max_concurrent: int | None = None,
    budget: limits.Budget = None,
    storage_mb: limits.StorageMb = None,
    weight: limits.Weight = 1,
    team: Team = None,
    expires_at: ExpiresAt = None,
    metadata: Metadata = None,
    disabled: Annotated[
        bool, typer.Option("--disabled", help="It works only once it is enabled.")
    ] = False,
    import_secret: Annotated[
        bool, typer.Option("--import-secret", help="Read an existing secret from standard input.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Create a key. Standard output gets only its secret, unless that is imported."""
    client = Client.of(context)
    body = {"name": name, "admin": admin} | limits.limit_fields(context)
    body |= _term_fields(client, team, expires_at, metadata)
    if disabled:
        body["disabled"] = True
    if import_secret:
        body["key"] = _read_secret()
    created = client.call("POST", "/admin/keys", body)
    print_warnings(created)
    if import_secret:
        print_result(created, as_json, f"Created {created['id']}.")
        return
    print(f"Created {created['id']}. Its secret is shown only this once.", file=sys.stderr)
    print_result(created, as_json, created["key"])


def _read_secret() -> str:
    """No flag takes the secret, because other users can see a process's command line."""
    if sys.stdin.isatty():
        return getpass.getpass("Secret: ")
    try:
        return decode_text(sys.stdin.buffer.read()).strip()
    except UnicodeError:
        raise CommandError("The secret on standard input is not text.") from None


def _term_fields(
    client: Client, team: str | None, expires_at: str | None, metadata: list[str] | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if expires_at is not None:
        fields["expires_at"] = _parse_time(expires_at)
    if metadata:
        fields["metadata"] = dict(map(_parse_pair, metadata))
    if team is not None:
        fields["team"] = team_id_of(client, team)
    return fields


def _parse_time(text: str) -> int:
    text = text.strip()
    # A date without dashes has 8 digits, and Unix seconds have more.
    if text.isdecimal() and len(text) != 8:
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        message = f"{text!r} is not a time. Give Unix seconds, 2030-01-31 or 2030-01-31T12:00."
        raise CommandError(message) from None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise CommandError(f"Metadata is given as NAME=VALUE, not as {text!r}.")
    return name, value


@app.command()
def change(
    context: typer.Context,
    key_id: KeyId,
    name: str | None = None,
    model: limits.Models = None,
    requests_per_minute: int | None = None,
    tokens_per_minute: int | None = None,
    tokens_per_day: int | None = None,
    max_concurrent: int | None = None,
    budget: limits.Budget = None,
    storage_mb: limits.StorageMb = None,
    weight: limits.Weight = None,
    team: Team = None,
    expires_at: ExpiresAt = None,
    metadata: Metadata = None,
    disabled: Annotated[
        bool | None, typer.Option("--disabled/--enabled", help="Whether it is refused.")
    ] = None,
    clear: limits.Clear = None,
    as_json: AsJson = False,
) -> None:
    """Change, disable or enable a key. What is left out stays as it is."""
    client = Client.of(context)
    changes = limits.only_given({"name": name, "disabled": disabled})
    changes |= limits.limit_fields(context)
    changes |= _term_fields(client, team, expires_at, metadata)
    changed = client.call("POST", _path_of(key_id), limits.with_cleared(changes, clear))
    print_warnings(changed)
    print_result(changed, as_json, f"Changed {changed['id']}.")


@app.command()
def rotate(
    context: typer.Context,
    key_id: KeyId,
    grace_s: Annotated[float, typer.Option(help="For how many seconds the old secret works.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Give a key a new secret. Standard output gets only that secret."""
    rotated = Client.of(context).call("POST", f"{_path_of(key_id)}/rotate", {"grace_s": grace_s})
    print(f"Rotated {rotated['id']}. Its new secret is shown only this once.", file=sys.stderr)
    print_result(rotated, as_json, rotated["key"])


@app.command()
def revoke(
    context: typer.Context,
    key_id: KeyId,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it is the last admin key.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Revoke a key. Its running requests finish."""
    client = Client.of(context)
    if not force and _is_last_admin_key(client, key_id.strip()):
        raise CommandError(
            "Without this last admin key, only RAYLOOM_ADMIN_KEYS and a restart let you back in. "
            "Create another first, with no expiry and no team, or give --force."
        )
    result = client.call("DELETE", _path_of(key_id))
    print_result(result, as_json, f"Revoked {result['id']}.")


def _path_of(key_id: str) -> str:
    return f"/admin/keys/{path_segment(key_id.strip())}"


def _is_last_admin_key(client: Client, key_id: str) -> bool:
    """Another admin key counts only if nothing can lock it out."""
    keys = client.call("GET", "/admin/keys")["data"]
    admins = {key["id"]: key for key in keys if key["admin"]}
    if admins.pop(key_id, None) is None:
        return False
    return all(key.get("disabled") or key.get("team") or _expiry(key) for key in admins.values())
