"""`rayloom adapters`, which manages a running server's LoRA adapters through the admin API."""

from typing import Annotated

import typer

from deployments.cli.client import Client, path_segment
from deployments.cli.models import Name, Source
from deployments.cli.output import AsJson, Columns, help_if_bare, print_list, print_result, progress

app = typer.Typer(
    help="List, add and remove a running server's LoRA adapters.",
    callback=help_if_bare,
    invoke_without_command=True,
)


@app.command("list")
def list_adapters(context: typer.Context, as_json: AsJson = False) -> None:
    """Show every adapter's base model and state."""
    columns: Columns = {
        "NAME": lambda adapter: adapter["name"],
        "MODEL": lambda adapter: adapter["model"],
        "STATE": lambda adapter: adapter["state"],
        "REPLICAS": lambda adapter: len(adapter["replicas"]),
        "SOURCE": lambda adapter: adapter["source"],
        "ERROR": lambda adapter: adapter["error"],
    }
    listed = Client.of(context).call("GET", "/admin/adapters")
    print_list(listed, as_json, columns, if_empty="There are no adapters.")


@app.command()
def add(
    context: typer.Context,
    name: Name,
    model: Annotated[str, typer.Option("--model", "-m", help="The name of its base model.")],
    source: Source = None,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add an adapter, and load it if its base model is running."""
    body = {"name": name, "model": model, "source": source or name, "revision": revision}
    with progress(f"Adding {name}"):
        result = Client.of(context).call("POST", "/admin/adapters", body)
    text = f"Added and loaded {name}."
    if result["state"] == "pending":
        text = f"Added {name}. It is checked when {model} loads."
    print_result(result, as_json, text)


@app.command()
def remove(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Forget an adapter that was added. Its running requests finish, and its files stay."""
    result = Client.of(context).call("DELETE", f"/admin/adapters/{path_segment(name)}")
    print_result(result, as_json, f"Removed {name}.")
