"""`rayloom models`, which manages a running server's models through the admin API."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from deployments.cli.client import Client, path_segment
from deployments.cli.output import (
    AsJson,
    Columns,
    CommandError,
    ShowProgress,
    help_if_bare,
    print_list,
    print_result,
    progress,
)
from deployments.cli.settings import Settings, parse_settings

app = typer.Typer(
    help="List, load, add and change a running server's models.",
    callback=help_if_bare,
    invoke_without_command=True,
)

Name = Annotated[str, typer.Argument(help="The id that clients send.")]
Source = Annotated[
    str | None,
    typer.Option(help="A Hugging Face repository, or a path on the server. Default: NAME."),
]
_POLL_INTERVAL_S = 1


@app.command("list")
def list_models(context: typer.Context, as_json: AsJson = False) -> None:
    """Show every model's state."""
    columns: Columns = {
        "NAME": lambda model: model["name"],
        "STATE": _state_of,
        "TASK": lambda model: model["task"],
        "RUNNER": lambda model: model["runner"],
        "REPLICAS": lambda model: len(model["replicas"]),
        "DEVICES": lambda model: ",".join(map(_devices_of, model["replicas"])),
        "IN FLIGHT": lambda model: model["in_flight"],
        "ERROR": lambda model: model["error"],
    }
    listed = Client.of(context).call("GET", "/admin/models")
    print_list(listed, as_json, columns, if_empty="There are no models.")


@app.command()
def load(
    context: typer.Context,
    name: Name,
    min_replicas: int | None = None,
    max_replicas: int | None = None,
    as_json: AsJson = False,
) -> None:
    """Load a model, and wait until it serves."""
    client = Client.of(context)
    body = {"min_replicas": min_replicas, "max_replicas": max_replicas}
    with _load_progress(client, name):
        result = client.call("POST", f"/admin/models/{path_segment(name)}/load", body)
    print_result(result, as_json, f"Loaded {name}.")


@app.command()
def unload(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Let a model's requests finish, and free its memory."""
    with progress(f"Unloading {name}"):
        result = Client.of(context).call("POST", f"/admin/models/{path_segment(name)}/unload")
    print_result(result, as_json, f"Unloaded {name}.{_drain_note(result)}")


@app.command()
def add(
    context: typer.Context,
    name: Name,
    source: Source = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Add a model and load it, unless --set load=... says otherwise."""
    client = Client.of(context)
    entry = {"source": source} | parse_settings(settings) | {"name": name}
    with _load_progress(client, name):
        result = client.call("POST", "/admin/models", entry)
    outcome = "Added and loaded" if result["status"] == "loaded" else "Added"
    print_result(result, as_json, f"{outcome} {name}.")


@app.command()
def change(
    context: typer.Context,
    name: Name,
    source: Annotated[str | None, typer.Option(help="The model's new weights.")] = None,
    settings: Settings = None,
    unset: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A config key that goes back to its default."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Change a model's settings while it serves, and wait until the change has rolled out."""
    client = Client.of(context)
    changes = {key.strip().replace("-", "_"): None for key in unset or []}
    body: dict[str, Any] = changes | parse_settings(settings)
    if source is not None:
        body["source"] = source
    with _load_progress(client, name):
        result = client.call("PATCH", f"/admin/models/{path_segment(name)}", body)
    print_result(result, as_json, f"Changed {name}. Its version is {result['version']}.")


@app.command()
def remove(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Unload and forget a model that was added. Its files stay."""
    with progress(f"Removing {name}"):
        result = Client.of(context).call("DELETE", f"/admin/models/{path_segment(name)}")
    print_result(result, as_json, f"Removed {name}.{_drain_note(result)}")


@app.command()
def pull(
    context: typer.Context, name: Name, source: Source = None, as_json: AsJson = False
) -> None:
    """Download a model onto the server. A new one then loads on its first request."""
    body = {"model_name": name, "checkpoint": source}
    last_status = None
    with progress(f"Downloading {name}") as show:
        for event in Client.of(context).events("/api/v1/pull", body):
            show(event.get("bytes_downloaded", 0), event.get("bytes_total", 0))
            last_status = event.get("status")
    if last_status != "success":
        raise CommandError("The download ended before it was complete.")
    print_result({"status": "pulled", "model": name}, as_json, f"Pulled {name}.")


def _state_of(model: dict[str, Any]) -> str:
    """A server of an earlier release has no rollouts."""
    if rollout := model.get("rollout"):
        return f"{model['state']} (change {rollout['state']})"
    return str(model["state"])


def _devices_of(replica: dict[str, Any]) -> str:
    """A server of an earlier release names only one device."""
    return "+".join(replica.get("devices", [replica["device"]]))


def _drain_note(result: dict[str, Any]) -> str:
    """Returns a sentence to add to the message of an unload that cut requests short."""
    if result["drained"]:
        return ""
    return " Requests that outlasted drain_timeout_s were cut."


@contextlib.contextmanager
def _load_progress(client: Client, name: str) -> Iterator[None]:
    """Shows the progress of a model's download while the block waits for the model to load.

    The admin call that loads a model answers only at the end, so a second thread polls the server.
    """
    ended = threading.Event()
    with progress(f"Loading {name}") as show:
        poller = threading.Thread(
            target=_poll_download, args=(client, name.strip(), show, ended), daemon=True
        )
        poller.start()
        try:
            yield
        finally:
            ended.set()


def _poll_download(client: Client, name: str, show: ShowProgress, ended: threading.Event) -> None:
    while not ended.wait(_POLL_INTERVAL_S):
        try:
            models = client.call("GET", "/admin/models")["data"]
        except CommandError:
            continue  # If the server is really gone, the load call itself reports that.
        for model in models:
            if model["name"] == name and model["download"] and not ended.is_set():
                show(model["download"]["bytes_done"], model["download"]["bytes_total"])
