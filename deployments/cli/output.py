"""What commands print: results on standard output, progress on standard error."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer
from rich.cells import cell_len

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ShowProgress = Callable[[int, int], None]
"""Takes the bytes that are done, and their total."""

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class CommandError(Exception):
    """Ends the command with its message as one line."""


def help_if_bare(context: typer.Context) -> None:
    """Typer's own way to do this counts as an error."""
    if context.invoked_subcommand is None:
        print(context.get_help())


def printable(text: str) -> str:
    """Names and replies come from other people and from models, and must not steer the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def print_result(result: Any, as_json: bool, sentence: str) -> None:
    print(json.dumps(result, indent=2) if as_json else printable(sentence))


def print_list(
    listed: dict[str, Any], as_json: bool, columns: dict[str, Callable[[Any], Any]], empty: str
) -> None:
    rows = [[value_of(item) for value_of in columns.values()] for item in listed["data"]]
    print_result(listed, as_json, table([list(columns), *rows]) if rows else empty)


def table(rows: Sequence[Sequence[Any]]) -> str:
    """One line a row however narrow the terminal, so that ids can be copied and lines searched."""
    cells = [
        [
            "-" if value in (None, "") else printable(" ".join(str(value).splitlines()))
            for value in row
        ]
        for row in rows
    ]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join("".join(row).rstrip() for row in padded)


@contextlib.contextmanager
def progress(title: str) -> Iterator[ShowProgress]:
    """A spinner that becomes a bar while bytes are moving. In a log or a pipe, a line for each tenth."""
    if not sys.stderr.isatty():
        yield _progress_lines(printable(title))
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    name, amount = (
        TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[amount]}")
    )
    columns = SpinnerColumn(), name, BarColumn(), amount, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(printable(title), total=None, amount="")

        def show(done: int, total: int) -> None:
            if (
                total
            ):  # one short of the end, where Rich would stop the spinner although loading follows
                display.update(task, completed=done, total=total + 1, amount=_amount(done, total))

        yield show


def _progress_lines(title: str) -> ShowProgress:
    shown: set[int] = set()

    def show(done: int, total: int) -> None:
        if total and (tenth := 10 * done // total) not in shown:
            shown.add(tenth)
            print(f"{title}: {_amount(done, total)}", file=sys.stderr)

    return show


def _amount(done: int, total: int) -> str:
    return f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
