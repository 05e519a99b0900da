"""The entry point of `rayloom`, and the options that all its commands share."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from deployments.cli import (
    adapters,
    aliases,
    audit,
    backups,
    batch,
    bench,
    chat,
    keys,
    local,
    models,
    teams,
    usage,
)
from deployments.cli.client import Client
from deployments.cli.output import CommandError, help_if_bare, printable

app = typer.Typer(
    help="An OpenAI-compatible server for open language models.",
    add_completion=False,
    rich_markup_mode=None,
    # Typer's tracebacks print local variables, and an API key could be among them.
    pretty_exceptions_enable=False,
)
for command in (local.serve, local.init, local.check, chat.chat, usage.usage, bench.bench):
    app.command()(command)
app.command()(batch.batch)
app.command()(audit.audit)
app.command()(backups.backup)
app.command()(backups.restore)
app.add_typer(models.app, name="models")
app.add_typer(adapters.app, name="adapters")
app.add_typer(aliases.app, name="aliases")
app.add_typer(keys.app, name="keys")
app.add_typer(teams.app, name="teams")


def _print_version(wanted: bool) -> None:
    if wanted:
        print("rayloom", version("rayloom"))
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _read_shared_options(
    context: typer.Context,
    url: Annotated[
        str, typer.Option(envvar="RAYLOOM_URL", help="The server.")
    ] = "http://127.0.0.1:8000",
    key: Annotated[
        str, typer.Option(envvar="RAYLOOM_KEY", help="An API key.", show_default=False)
    ] = "",
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Runs before every command, and leaves a client in the context for `Client.of` to find."""
    context.obj = Client(url, key)
    help_if_bare(context)


def main() -> None:
    """Runs `rayloom`. A failed command exits with status 1, and a wrong command line with 2."""
    try:
        sys.exit(app(prog_name="rayloom", standalone_mode=False))
    except CommandError as error:
        _exit_with_error(str(error), status=1)
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), status=2)


def _exit_with_error(message: str, status: int) -> None:
    one_line = "; ".join(line.strip() for line in message.splitlines())
    print("Error:", printable(one_line), file=sys.stderr)
    sys.exit(status)
