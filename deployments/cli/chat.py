"""`rayloom chat`."""

import contextlib
import sys
import time
from typing import Annotated, Any

import typer

from deployments.cli.client import Client
from deployments.cli.output import CommandError, printable
from deployments.text import decode_text


def chat(
    context: typer.Context,
    message: Annotated[
        str | None, typer.Argument(help="Ask this and end. Default: standard input.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="Default: the first that can chat.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    temperature: Annotated[float | None, typer.Option(help="From 0 to 2.")] = None,
    max_tokens: int | None = None,
) -> None:
    """Chat with a model, or ask it one thing."""
    opening = [{"role": "system", "content": system}] if system else []
    client = Client.of(context)
    options = {
        "model": model or client.first_chat_model(),
        "temperature": temperature,
        "max_tokens": max_tokens,
    }
    if message is None and sys.stdin.isatty():
        _converse(client, options, opening)
        return
    question = _read_input() if message is None else message
    if not question.strip():
        raise CommandError("The message is empty.")
    _stream_reply(
        client, options | {"messages": [*opening, {"role": "user", "content": question}]}, []
    )


def _read_input() -> str:
    try:
        return decode_text(sys.stdin.buffer.read())
    except UnicodeError as error:
        raise CommandError(f"Standard input is not UTF-8: {error}") from None


def _converse(client: Client, options: dict[str, Any], opening: list[dict[str, str]]) -> None:
    with contextlib.suppress(ImportError):
        import readline  # gives input() its editing keys and history

        readline.parse_and_bind(
            "set enable-bracketed-paste on"
        )  # or each pasted line would be a message
    _note(
        f"Chatting with {options['model']}. Ctrl-C stops a reply, /clear starts over, and Ctrl-D leaves."
    )
    messages = list(opening)
    while True:
        try:
            line = input("> ").strip()
        except (EOFError, KeyboardInterrupt):
            print()
            return
        if line == "/clear":
            messages = list(opening)
        elif line:
            asked, pieces = [*messages, {"role": "user", "content": line}], list[str]()
            try:
                with contextlib.suppress(KeyboardInterrupt):
                    _note(_stream_reply(client, options | {"messages": asked}, pieces))
                messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]
            except CommandError as error:
                _note(f"Error: {error}")


def _stream_reply(client: Client, body: dict[str, Any], pieces: list[str]) -> str:
    """Adds the reply's text to `pieces` as it comes, and returns a line about its speed."""
    tokens, began, thinking, cut = 0, 0.0, False, False
    try:
        for chunk in client.events(
            "/v1/chat/completions", body | {"stream_options": {"include_usage": True}}
        ):
            began = began or time.monotonic()
            tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
            cut |= any(choice["finish_reason"] == "length" for choice in chunk["choices"])
            for delta in (choice["delta"] for choice in chunk["choices"]):
                if thought := delta.get("reasoning_content"):
                    thinking = True
                    _note(thought, ends_line=False)
                if text := delta.get("content"):
                    if thinking:
                        thinking = False
                        _note("")
                    pieces.append(text)
                    print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
    finally:
        if pieces:
            print()
    if cut:
        _note("\n" * thinking + "The reply reached the token limit.")
    return f"{tokens} tokens, {tokens / max(time.monotonic() - began, 1e-3):.0f} a second"


def _note(text: str, ends_line: bool = True) -> None:
    typer.secho(printable(text), err=True, dim=True, nl=ends_line)
