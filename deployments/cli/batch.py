"""`rayloom batch`, which runs a file of requests through the Batch API."""

import hashlib
import json
import re
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from deployments.cli.client import Client, UnavailableError, path_segment
from deployments.cli.output import AsJson, CommandError, print_result, printable, progress
from deployments.text import encoding_of

_POLL_S = 1.0
_ENDED = ("completed", "failed", "expired", "cancelled")
_DEFAULT_ENDPOINT = "/v1/chat/completions"
_KNOWN_URL = re.compile(r"v1/(chat/completions|completions|responses|embeddings)")


def batch(
    context: typer.Context,
    requests: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A file with a request a line.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where to save the results.")
    ],
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel an interrupted run, and save what is done.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Answer a file of requests with spare capacity. If interrupted, run the same command again."""
    client = Client.of(context)
    note = output.with_name(f"{output.name}.resume")
    try:
        if output.exists() and output.samefile(requests):
            raise CommandError("The results would replace the requests. Give another --output.")
        if cancel:
            state = _cancel(client, note)
        else:
            state = _start_or_find(client, requests, note)
        state = _follow(client, state)
        is_saved = _save_results(client, state, output)
        note.unlink()
    except OSError as error:
        raise CommandError(f"{error.filename or output}: {error.strerror}") from None
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on, or add --cancel.", file=sys.stderr)
        raise
    _delete_files(client, state)
    _report(state, output if is_saved else None, as_json)


def _start_or_find(client: Client, requests: Path, note: Path) -> dict[str, Any]:
    """The note names the uploaded file and not the batch, so it is written before a batch exists.

    Wherever a run is interrupted, the next one therefore finds its batch, and starts no second.
    """
    if not requests.is_file():
        raise CommandError(f"{requests} can be read only once. Save the requests in a file.")
    with requests.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if note.exists():
        noted_digest, file_id = _read_note(note)
        if noted_digest != digest:
            raise CommandError(
                f"{note} is from an interrupted run with other requests. "
                "End that run with --cancel, or give another --output."
            )
        if found := _find_batch(client, file_id):
            print(f"Going on with {found['id']}", file=sys.stderr)
            return found
    else:
        # An output folder that cannot be written is found before anything is billed.
        note.touch()
        note.unlink()
        with progress(f"Uploading {requests.name}"), requests.open("rb") as file:
            file_id = client.upload("/v1/files", requests.name, file, purpose="batch")["id"]
        note.write_text(f"{digest} {file_id}\n")
    body = {
        "input_file_id": file_id,
        "endpoint": _endpoint_of(requests),
        "completion_window": "24h",
    }
    try:
        created: dict[str, Any] = client.call("POST", "/v1/batches", body)
    except UnavailableError:
        raise
    except CommandError as error:
        raise CommandError(f"{error} To upload the file anew, delete {note}.") from None
    return created


def _cancel(client: Client, note: Path) -> dict[str, Any]:
    if not note.exists():
        raise CommandError(f"There is no interrupted run to cancel, as {note} does not exist.")
    _, file_id = _read_note(note)
    found = _find_batch(client, file_id)
    if found is None:
        raise CommandError(f"This key has no batch for {note} on this server. Delete that file.")
    if found["status"] not in _ENDED:
        client.call("POST", f"/v1/batches/{path_segment(found['id'])}/cancel")
    return found


def _read_note(note: Path) -> tuple[str, str]:
    """Returns the SHA-256 of the requests, and their id on the server."""
    try:
        digest, file_id = note.read_text().split()
    except ValueError:
        raise CommandError(f"{note} is damaged. Delete it to start anew.") from None
    return digest, file_id


def _find_batch(client: Client, file_id: str) -> dict[str, Any] | None:
    page: dict[str, Any] = {"has_more": True, "last_id": None}
    while page["has_more"]:
        page = client.call("GET", "/v1/batches", limit="100", after=page["last_id"])
        for listed in page["data"]:
            if listed["input_file_id"] == file_id:
                return dict(listed)
    return None


def _endpoint_of(requests: Path) -> str:
    """The first line's `url`. It is for the server to say what is wrong with any line."""
    with requests.open("rb") as file:
        encoding = encoding_of(file.read(2))
    with requests.open(encoding=encoding, errors="replace") as lines:
        for line in lines:
            try:
                url = json.loads(line)["url"]
            except (ValueError, LookupError, TypeError, RecursionError):
                continue
            if known := _KNOWN_URL.fullmatch(str(url).strip(" /")):
                return f"/{known[0]}"
    return _DEFAULT_ENDPOINT


def _follow(client: Client, state: dict[str, Any]) -> dict[str, Any]:
    """Shows the batch's progress until it ends. It waits for a server that is away."""
    path = f"/v1/batches/{path_segment(state['id'])}"
    causes_shown = set()
    with progress(state["id"], lambda done, total: f"{done:,} of {total:,} requests") as show:
        while state["status"] not in _ENDED:
            time.sleep(_POLL_S)
            try:
                state = client.call("GET", path)
                cause = state.get("waiting_for")
            except UnavailableError as error:
                cause = str(error)
            if cause and cause not in causes_shown:
                causes_shown.add(cause)
                print("Waiting:", printable(cause), file=sys.stderr)
            counts = state["request_counts"]
            show(counts["completed"] + counts["failed"], counts["total"])
    return state


def _result_files(state: dict[str, Any]) -> list[str]:
    return [state[name] for name in ("output_file_id", "error_file_id") if state.get(name)]


def _save_results(client: Client, state: dict[str, Any], output: Path) -> bool:
    """Returns whether there are any. The output file appears only when it is whole."""
    file_ids = _result_files(state)
    if not file_ids:
        return False
    # Renaming would replace a device or a link, such as /dev/stdout, with a file.
    is_special = output.is_symlink() or (output.exists() and not output.is_file())
    partial = output if is_special else output.with_name(f"{output.name}.partial")
    with partial.open("wb") as file:
        for file_id in file_ids:
            file.writelines(client.download(f"/v1/files/{path_segment(file_id)}/content"))
    if not is_special:
        partial.replace(output)
    return True


def _delete_files(client: Client, state: dict[str, Any]) -> None:
    """They would take up the key's storage quota for a month."""
    for file_id in (state["input_file_id"], *_result_files(state)):
        try:
            client.call("DELETE", f"/v1/files/{path_segment(file_id)}")
        except CommandError as error:
            print(printable(f"Warning: {file_id} was not deleted: {error}"), file=sys.stderr)


def _report(state: dict[str, Any], output: Path | None, as_json: bool) -> None:
    """Raises unless every request has succeeded."""
    counts = state["request_counts"]
    for error in (state.get("errors") or {}).get("data", []):
        print(printable(error["message"]), file=sys.stderr)
    if output or as_json:
        summary = f"{counts['completed']:,} of {counts['total']:,} requests succeeded: {output}"
        print_result(state, as_json, summary)
    if state["status"] != "completed":
        raise CommandError(f"The batch has ended as {state['status']}.")
    if counts["failed"]:
        raise CommandError(f"{counts['failed']:,} failed. Their errors are at the end of {output}.")
