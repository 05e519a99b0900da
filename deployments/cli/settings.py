"""The --set option, which reaches every config key without a flag for each."""

import contextlib
import json
from typing import Annotated, Any

import typer

from deployments.cli.output import CommandError

Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A config key, such as quantization=int8. May be repeated.",
    ),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Turns the KEY=VALUE arguments of --set into a mapping of config keys."""
    settings: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise CommandError(f"--set takes KEY=VALUE (got {pair!r}).")
        key = key.strip().replace("-", "_")
        settings[key] = _parse_value(value)
    return settings


def _parse_value(text: str) -> Any:
    """Reads a list or an object as JSON, and leaves all else as text for the config to convert.

    Numbers are not parsed here because `revision=1.10` would become 1.1.
    """
    if text.lstrip().startswith(("[", "{")):
        # A chat template may start with a brace too. It is not JSON, and so stays text.
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text
