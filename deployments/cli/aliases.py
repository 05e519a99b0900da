"""`rayloom aliases`, which manages a running server's aliases through the admin API."""

from typing import Annotated, Any

import typer

from deployments.cli.client import Client, path_segment
from deployments.cli.models import Name
from deployments.cli.output import AsJson, Columns, help_if_bare, print_list, print_result

app = typer.Typer(
    help="List, set and remove a running server's aliases.",
    callback=help_if_bare,
    invoke_without_command=True,
)


@app.command("list")
def list_aliases(context: typer.Context, as_json: AsJson = False) -> None:
    """Show every alias's targets and fallbacks."""
    columns: Columns = {
        "NAME": lambda alias: alias["name"],
        "TARGETS": _targets_of,
        "FALLBACKS": lambda alias: " ".join(alias["fallbacks"]),
        "ERROR": lambda alias: alias["error"],
    }
    listed = Client.of(context).call("GET", "/admin/aliases")
    print_list(listed, as_json, columns, if_empty="There are no aliases.")


@app.command("set")
def set_alias(
    context: typer.Context,
    name: Name,
    targets: Annotated[list[str], typer.Argument(help="Each is MODEL, or MODEL=WEIGHT.")],
    fallback: Annotated[
        list[str] | None,
        typer.Option(help="A model that takes over when a target cannot answer. May be repeated."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add an alias, or replace it."""
    body = {"name": name, "targets": [_parse_target(each) for each in targets]}
    result = Client.of(context).call("POST", "/admin/aliases", body | {"fallbacks": fallback})
    print_result(result, as_json, f"{name} now goes to {_targets_of(result)}.")


@app.command()
def remove(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Forget an alias that an admin has set. Its models stay."""
    result = Client.of(context).call("DELETE", f"/admin/aliases/{path_segment(name)}")
    print_result(result, as_json, f"Removed {name}.")


def _parse_target(text: str) -> dict[str, str]:
    model, equals, weight = text.rpartition("=")
    if not equals:
        return {"model": text}
    return {"model": model, "weight": weight}


def _targets_of(alias: dict[str, Any]) -> str:
    return " ".join(f"{target['model']}={target['weight']:g}" for target in alias["targets"])
