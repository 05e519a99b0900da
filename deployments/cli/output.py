"""What commands print: results on standard output, and progress on standard error."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer
from rich.cells import cell_len

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Columns = dict[str, Callable[[Any], Any]]
"""Each column's heading, and the function that gives the column's value for one item."""
ShowProgress = Callable[[int, int], None]
"""A function that is told how much is done, and how much there is in all."""
DescribeAmount = Callable[[int, int], str]

# Control characters other than tab and newline, and the surrogates that cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLUMN_GAP = 2


class CommandError(Exception):
    """An error that ends the command. Its message is printed as one line, with no traceback."""


def help_if_bare(context: typer.Context) -> None:
    """Prints the help if no subcommand is given. Typer's `no_args_is_help` would exit with 2."""
    if context.invoked_subcommand is None:
        print(context.get_help())


def printable(text: str) -> str:
    """Escapes control characters, so that a name or a model's reply cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_result(result: Any, as_json: bool, text: str) -> None:
    """Prints a command's result as JSON, or else the text that describes it."""
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print(printable(text))


def print_warnings(result: dict[str, Any]) -> None:
    for warning in result.get("warnings", []):
        print("Warning:", printable(warning), file=sys.stderr)


def print_list(listed: dict[str, Any], as_json: bool, columns: Columns, if_empty: str) -> None:
    """Prints a list that the admin API returned, as JSON or as a table."""
    rows = [[value_of(item) for value_of in columns.values()] for item in listed["data"]]
    text = table([list(columns), *rows]) if rows else if_empty
    print_result(listed, as_json, text)


def table(rows: Sequence[Sequence[Any]]) -> str:
    """Aligns rows in columns.

    A row is never wrapped, however narrow the terminal, so that ids can be copied and searched for.
    """
    cells = [[_cell_text(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) + _COLUMN_GAP for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [_pad(cell, width) for cell, width in zip(row, widths, strict=True)]
        lines.append("".join(padded).rstrip())
    return "\n".join(lines)


def _cell_text(value: Any) -> str:
    if value in (None, ""):
        return "-"
    return printable(" ".join(str(value).splitlines()))


def _pad(text: str, width: int) -> str:
    """Pads to a width in terminal cells, of which a character such as 模 takes two."""
    return text + " " * (width - cell_len(text))


def _in_megabytes(done: int, total: int) -> str:
    return f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB"


@contextlib.contextmanager
def progress(title: str, describe: DescribeAmount = _in_megabytes) -> Iterator[ShowProgress]:
    """Shows that a task is under way, and yields a function to which it can report.

    A terminal gets a spinner and a bar. A log or a pipe gets a line for each tenth of the task.
    """
    if sys.stderr.isatty():
        with _progress_bar(printable(title), describe) as show:
            yield show
    else:
        yield _progress_lines(printable(title), describe)


@contextlib.contextmanager
def _progress_bar(title: str, describe: DescribeAmount) -> Iterator[ShowProgress]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    with display:
        task = display.add_task(title, total=None, amount="")

        def show(done: int, total: int) -> None:
            if total:
                # The total is one byte too high because Rich stops the spinner at a full bar,
                # and the model has still to be loaded when its download ends.
                amount = describe(done, total)
                display.update(task, completed=done, total=total + 1, amount=amount)

        yield show


def _progress_lines(title: str, describe: DescribeAmount) -> ShowProgress:
    shown_tenths: set[int] = set()

    def show(done: int, total: int) -> None:
        if not total:
            return
        tenth = 10 * done // total
        if tenth not in shown_tenths:
            shown_tenths.add(tenth)
            print(f"{title}: {describe(done, total)}", file=sys.stderr)

    return show
