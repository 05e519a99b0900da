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
    """Lists and objects are JSON. The rest stays text, which the config's schema converts: `revision=1.10` is safe."""
    settings: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise CommandError(f"--set takes KEY=VALUE (got {pair!r}).")
        key = key.strip().replace("-", "_")
        settings[key] = value
        if value.lstrip().startswith(("[", "{")):
            with contextlib.suppress(ValueError):  # a chat template starts with a brace too
                settings[key] = json.loads(value)
    return settings
