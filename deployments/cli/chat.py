"""`rayloom chat`: one question and its answer, or a conversation on a terminal."""

import contextlib
import sys
import time
from typing import Annotated, Any

import typer

from deployments.cli.client import Client
from deployments.cli.output import CommandError, printable
from deployments.text import decode_text

ChatMessage = dict[str, str]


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
    client = Client.of(context)
    options = {
        "model": model or client.first_chat_model(),
        "temperature": temperature,
        "max_tokens": max_tokens,
    }
    opening: list[ChatMessage] = []
    if system:
        opening.append({"role": "system", "content": system})
    if message is None and sys.stdin.isatty():
        _converse(client, options, opening)
        return
    if message is None:
        message = _read_standard_input()
    if not message.strip():
        raise CommandError("The message is empty.")
    messages = [*opening, {"role": "user", "content": message}]
    _ReplyPrinter().stream(client, options | {"messages": messages})


def _read_standard_input() -> str:
    try:
        return decode_text(sys.stdin.buffer.read())
    except UnicodeError as error:
        raise CommandError(f"Standard input is not UTF-8: {error}") from None


def _converse(client: Client, options: dict[str, Any], opening: list[ChatMessage]) -> None:
    """Holds a conversation on the terminal. It starts, and starts over, from `opening`."""
    _enable_line_editing()
    _print_note(
        f"Chatting with {options['model']}. "
        "Ctrl-C stops a reply, /clear starts over, and Ctrl-D leaves."
    )
    history = opening
    while True:
        try:
            line = input("> ").strip()
        except (EOFError, KeyboardInterrupt):
            print()
            return
        if line == "/clear":
            history = opening
        elif line:
            history = _take_turn(client, options, history, line)


def _enable_line_editing() -> None:
    with contextlib.suppress(ImportError):
        # Importing readline gives input() its editing keys and its history.
        import readline

        # Without bracketed paste, each line of pasted text would be sent as a message.
        readline.parse_and_bind("set enable-bracketed-paste on")


def _take_turn(
    client: Client, options: dict[str, Any], history: list[ChatMessage], question: str
) -> list[ChatMessage]:
    """Asks one question, prints the reply, and returns the new history.

    A reply that Ctrl-C stopped stays in the history as far as it got. A failed turn is left out.
    """
    messages = [*history, {"role": "user", "content": question}]
    reply = _ReplyPrinter()
    try:
        reply.stream(client, options | {"messages": messages})
        _print_note(reply.describe_speed())
    except KeyboardInterrupt:
        pass
    except CommandError as error:
        _print_note(f"Error: {error}")
        return history
    return [*messages, {"role": "assistant", "content": reply.text}]


class _ReplyPrinter:
    """Prints one reply as it arrives: the answer on standard output, and reasoning as a note."""

    def __init__(self) -> None:
        self.text = ""
        self._tokens = 0
        self._first_chunk_at = 0.0
        self._in_reasoning = False
        self._hit_token_limit = False

    def stream(self, client: Client, body: dict[str, Any]) -> None:
        """Sends a chat request, and prints the whole reply."""
        body = body | {"stream_options": {"include_usage": True}}
        try:
            for chunk in client.events("/v1/chat/completions", body):
                self._read_chunk(chunk)
        finally:
            if self.text:
                print()
        if self._hit_token_limit:
            self._end_reasoning()
            _print_note("The reply reached the token limit.")

    def describe_speed(self) -> str:
        seconds = max(time.monotonic() - self._first_chunk_at, 1e-3)
        return f"{self._tokens} tokens, {self._tokens / seconds:.0f} a second"

    def _read_chunk(self, chunk: dict[str, Any]) -> None:
        if not self._first_chunk_at:
            self._first_chunk_at = time.monotonic()
        usage = chunk.get("usage") or {}
        self._tokens = usage.get("completion_tokens", self._tokens)
        for choice in chunk["choices"]:
            if choice["finish_reason"] == "length":
                self._hit_token_limit = True
            delta = choice["delta"]
            if delta.get("reasoning_content"):
                self._in_reasoning = True
                _print_note(delta["reasoning_content"], ends_line=False)
            if delta.get("content"):
                self._print_answer(delta["content"])

    def _print_answer(self, piece: str) -> None:
        self._end_reasoning()
        self.text += piece
        # A pipe or a file gets the exact text. Only a terminal needs control characters escaped.
        if sys.stdout.isatty():
            piece = printable(piece)
        print(piece, end="", flush=True)

    def _end_reasoning(self) -> None:
        """Ends the line of reasoning, if one is open."""
        if self._in_reasoning:
            self._in_reasoning = False
            _print_note("")


def _print_note(text: str, ends_line: bool = True) -> None:
    """Prints dimly on standard error, so that standard output holds only the model's answers."""
    typer.secho(printable(text), err=True, dim=True, nl=ends_line)
