"""The command's entry point, and the options that all its commands share."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from deployments.cli import bench, chat, keys, local, models
from deployments.cli.client import Client
from deployments.cli.output import CommandError, help_if_bare, printable

app = typer.Typer(
    help="An OpenAI-compatible server for open language models.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, keys among them
)
for command in (local.serve, local.init, local.check, chat.chat, keys.usage, bench.bench):
    app.command()(command)
app.add_typer(models.app, name="models")
app.add_typer(keys.app, name="keys")


def _print_version(wanted: bool) -> None:
    if wanted:
        print("rayloom", version("rayloom"))
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _connect(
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
    context.obj = Client(url, key)
    help_if_bare(context)


def main() -> None:
    try:
        sys.exit(app(prog_name="rayloom", standalone_mode=False))
    except CommandError as error:
        _fail(str(error), 1)
    except typer.TyperException as error:  # the command line itself is wrong
        _fail(error.format_message(), 2)


def _fail(message: str, status: int) -> None:
    print(
        "Error:",
        printable("; ".join(line.strip() for line in message.splitlines())),
        file=sys.stderr,
    )
    sys.exit(status)
