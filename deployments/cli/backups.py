"""`rayloom backup` and `rayloom restore`. They use the database itself, and call no server."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from deployments.cli.output import CommandError, printable

if TYPE_CHECKING:
    from sqlalchemy import Engine

_STANDARD_STREAM = Path("-")


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write, or - for standard output.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Save the database, even while a server uses it."""
    from deployments.control.store.backups.errors import BackupError, describe_database
    from deployments.control.store.backups.saving import back_up

    with _database() as engine:
        try:
            with _open_output(file, force, engine) as output:
                saved = back_up(engine, output)
        except BackupError as error:
            raise CommandError(f"No backup was made, as {error}.") from None
        except OSError as error:
            raise CommandError(f"Cannot write {file}: {error.strerror}.") from None
    summary = (
        f"Backed up {describe_database(engine.url)}, which has schema {saved.schema}.\n"
        f"{_describe_rows(saved.rows)}"
    )
    print(printable(summary), file=sys.stderr if file == _STANDARD_STREAM else sys.stdout)


def restore(
    file: Annotated[Path, typer.Argument(help="The backup, or - for standard input.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace the data that the database holds.")
    ] = False,
) -> None:
    """Fill the database from a backup."""
    from deployments.control.store.backups import restoring
    from deployments.control.store.backups.errors import BackupError, describe_database

    with _database() as engine:
        try:
            with _open_input(file) as source:
                restored = restoring.restore(engine, source, replace=force)
        except BackupError as error:
            raise CommandError(f"Nothing was restored, as {error}.") from None
        except OSError as error:
            cause = f"{error.filename or file}: {error.strerror}"
            raise CommandError(f"Nothing was restored. {cause}.") from None
    lines = [
        f"Restored the backup of {restored.created} to {describe_database(engine.url)}, "
        f"which has schema {restored.schema}.",
        _describe_rows(restored.rows),
    ]
    if restored.left_out:
        lines.append(f"Tables left out, as they are not Rayloom's: {', '.join(restored.left_out)}")
    if restored.still_revoked:
        lines.append(f"Keys revoked since the backup, which stay revoked: {restored.still_revoked}")
    if restored.lacks_admin_key:
        lines.append("No admin key is stored, so the server needs one from RAYLOOM_ADMIN_KEYS.")
    print(printable("\n".join(lines)))


def _describe_rows(rows: dict[str, int]) -> str:
    return "Rows: " + ", ".join(f"{table} {count}" for table, count in rows.items())


@contextlib.contextmanager
def _database() -> Iterator["Engine"]:
    """The database that a server would use if it were started in this environment."""
    from deployments.control.store.database import connect, database_url
    from deployments.validation import ConfigError

    try:
        engine = connect(database_url())
    except ConfigError as error:
        raise CommandError(str(error)) from None
    try:
        yield engine
    finally:
        engine.dispose()


@contextlib.contextmanager
def _open_output(file: Path, force: bool, engine: "Engine") -> Iterator[IO[bytes]]:
    if file == _STANDARD_STREAM:
        if sys.stdout.isatty():
            raise CommandError("A backup is not text. Redirect standard output, or name a file.")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if file.exists():
        if not file.is_file():
            raise CommandError(f"{file} is not a file. Name a file, or - for standard output.")
        if file.resolve() == Path(engine.url.database or "").resolve():
            raise CommandError(f"{file} is the database itself. Name another file.")
        if not force:
            raise CommandError(f"{file} exists. --force replaces it.")
    with _write_atomically(file.resolve()) as output:
        yield output


@contextlib.contextmanager
def _write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """The file appears only once it is whole and on the disk. Only its owner can read it."""
    descriptor, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as output:
            yield output
            output.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """Makes a new name survive a power cut, on the file systems that offer it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _open_input(file: Path) -> Iterator[IO[bytes]]:
    """A restore reads its backup twice, so what comes from a pipe is kept in a temporary file."""
    with contextlib.ExitStack() as stack:
        source: IO[bytes]
        if file != _STANDARD_STREAM:
            source = stack.enter_context(file.open("rb"))
        elif sys.stdin.isatty():
            raise CommandError("Redirect a backup to standard input, or name its file.")
        else:
            source = sys.stdin.buffer
        if source.seekable():
            yield source
        else:
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, copy)
            yield copy
