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
        help="A config key, such as quantization=int8 or sampling.top_p=0.9. May be repeated.",
    ),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Turns the KEY=VALUE arguments of --set into a mapping of config keys.

    A dotted key, such as `sampling.temperature`, sets one key of a nested section.
    """
    settings: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise CommandError(f"--set takes KEY=VALUE (got {pair!r}).")
        key = key.strip().replace("-", "_")
        section_name, dot, inner_key = key.partition(".")
        if dot:
            _section(settings, section_name)[inner_key] = _parse_value(value)
        else:
            settings[key] = _parse_value(value)
    return settings


def _section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns the nested mapping that a dotted key writes to, and creates it on first use."""
    section = settings.setdefault(name, {})
    if not isinstance(section, dict):
        raise CommandError(
            f"--set {name}.KEY cannot be used: {name} is already set to {section!r}."
        )
    return section


def _parse_value(text: str) -> Any:
    """Reads a list or an object as JSON, and leaves all else as text for the config to convert.

    Numbers are not parsed here because `revision=1.10` would become 1.1.
    """
    if text.lstrip().startswith(("[", "{")):
        # A chat template may start with a brace too. It is not JSON, and so stays text.
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text
