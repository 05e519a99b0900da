"""`rayloom models`."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from deployments.cli.client import Client, segment
from deployments.cli.output import (
    AsJson,
    CommandError,
    help_if_bare,
    print_list,
    print_result,
    progress,
)
from deployments.cli.settings import Settings, parse_settings

app = typer.Typer(
    help="List, load and add a running server's models.",
    callback=help_if_bare,
    invoke_without_command=True,
)

Name = Annotated[str, typer.Argument(help="The id that clients send.")]
Source = Annotated[
    str | None,
    typer.Option(help="A Hugging Face repository or a folder on the server. Default: NAME."),
]
_POLL_S = 1


@app.command("list")
def list_models(context: typer.Context, as_json: AsJson = False) -> None:
    """Show every model's state."""
    columns = {
        "NAME": lambda model: model["name"],
        "STATE": lambda model: model["state"],
        "TASK": lambda model: model["task"],
        "RUNNER": lambda model: model["runner"],
        "REPLICAS": lambda model: len(model["replicas"]),
        "DEVICES": lambda model: ",".join(replica["device"] for replica in model["replicas"]),
        "IN FLIGHT": lambda model: model["in_flight"],
        "ERROR": lambda model: model["error"],
    }
    print_list(
        Client.of(context).call("GET", "/admin/models"), as_json, columns, "There are no models."
    )


@app.command()
def load(
    context: typer.Context,
    name: Name,
    min_replicas: int | None = None,
    max_replicas: int | None = None,
    as_json: AsJson = False,
) -> None:
    """Load a model, and wait until it serves."""
    client, body = Client.of(context), {"min_replicas": min_replicas, "max_replicas": max_replicas}
    with _loading(client, name):
        result = client.call("POST", f"/admin/models/{segment(name)}/load", body)
    print_result(result, as_json, f"Loaded {name}.")


@app.command()
def unload(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Let a model's requests finish, and free its memory."""
    with progress(f"Unloading {name}"):
        result = Client.of(context).call("POST", f"/admin/models/{segment(name)}/unload")
    print_result(result, as_json, f"Unloaded {name}.{_cut(result)}")


@app.command()
def add(
    context: typer.Context,
    name: Name,
    source: Source = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Add a model and load it, unless --set load=... says otherwise."""
    client, entry = (
        Client.of(context),
        {"source": source} | parse_settings(settings) | {"name": name},
    )
    with _loading(client, name):
        result = client.call("POST", "/admin/models", entry)
    print_result(result, as_json, f"Added{' and loaded' * (result['status'] == 'loaded')} {name}.")


@app.command()
def remove(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Unload and forget a model that was added. Its files stay."""
    with progress(f"Removing {name}"):
        result = Client.of(context).call("DELETE", f"/admin/models/{segment(name)}")
    print_result(result, as_json, f"Removed {name}.{_cut(result)}")


@app.command()
def pull(
    context: typer.Context, name: Name, source: Source = None, as_json: AsJson = False
) -> None:
    """Download a model onto the server. A new one then loads on its first request."""
    event: dict[str, Any] = {}
    with progress(f"Downloading {name}") as show:
        for event in Client.of(context).events(
            "/api/v1/pull", {"model_name": name, "checkpoint": source}
        ):
            show(event.get("bytes_downloaded", 0), event.get("bytes_total", 0))
    if event.get("status") != "success":
        raise CommandError("The download ended before it was complete.")
    print_result({"status": "pulled", "model": name}, as_json, f"Pulled {name}.")


def _cut(result: dict[str, Any]) -> str:
    return "" if result["drained"] else " Requests that outlasted drain_timeout_s were cut."


@contextlib.contextmanager
def _loading(client: Client, name: str) -> Iterator[None]:
    """The admin call answers only at the end, so a second thread asks how the download is going."""
    ended = threading.Event()
    with progress(f"Loading {name}") as show:

        def watch() -> None:
            while not ended.wait(_POLL_S):
                with contextlib.suppress(CommandError):
                    for model in client.call("GET", "/admin/models")["data"]:
                        if (
                            model["name"] == name.strip()
                            and model["download"]
                            and not ended.is_set()
                        ):
                            show(model["download"]["bytes_done"], model["download"]["bytes_total"])

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
