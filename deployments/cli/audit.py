"""`rayloom audit`, which shows a running server's audit log."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from deployments.cli.client import Client
from deployments.cli.output import AsJson, Columns, print_list

_LARGEST_PAGE = 1000


def audit(
    context: typer.Context,
    key_id: Annotated[str | None, typer.Option(help="Only what this key has done.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this action, as revoke_key.")] = None,
    target: Annotated[str | None, typer.Option(help="Only this id or name.")] = None,
    status: Annotated[str | None, typer.Option(help="Only this HTTP status, as 403.")] = None,
    start: Annotated[str | None, typer.Option(help="The first UTC day, as 2026-01-31.")] = None,
    end: Annotated[str | None, typer.Option(help="The last UTC day.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most entries to show.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Show who has changed what, or has tried to, newest first."""
    filters = {
        "key_id": key_id,
        "action": action,
        "target": target,
        "status": status,
        "start": start,
        "end": end,
    }
    columns: Columns = {
        "TIME (UTC)": lambda entry: f"{datetime.fromtimestamp(entry['time'], UTC):%F %T}",
        "KEY": lambda entry: f"{entry['key_name']} ({entry['key_id']})",
        "ACTION": lambda entry: entry["action"],
        "TARGET": lambda entry: entry["target"],
        "STATUS": lambda entry: entry["status"],
        "DETAILS": _details,
    }
    listed = _read_pages(Client.of(context), filters, limit)
    print_list(listed, as_json, columns, if_empty="There are no entries.")


def _read_pages(client: Client, filters: dict[str, str | None], limit: int) -> dict[str, Any]:
    entries: list[dict[str, Any]] = []
    page: dict[str, Any] = {"has_more": True, "last_id": None}
    while page["has_more"] and len(entries) < limit:
        size = min(limit - len(entries), _LARGEST_PAGE)
        query = filters | {"limit": str(size), "after": page["last_id"]}
        page = client.call("GET", "/admin/audit", None, **query)
        entries += page["data"]
    return page | {"data": entries}


def _details(entry: dict[str, Any]) -> str:
    parts = [_describe_change(change) for change in entry["changes"]]
    if entry["error"]:
        parts.append(entry["error"])
    if entry["count"] > 1:
        parts.append(f"{entry['count']} attempts")
    return "; ".join(parts)


def _describe_change(change: dict[str, Any]) -> str:
    old = change["old"]
    new = change["new"]
    if old is None:
        return f"added to {change['table']}"
    if new is None:
        return f"removed from {change['table']}"
    return ", ".join(f"{name}: {json.dumps(old[name])} -> {json.dumps(new[name])}" for name in new)
