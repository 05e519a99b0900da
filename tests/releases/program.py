"""Describes the part of the interface that needs no server: commands, settings and Python names.

The recorder runs this file as a script with a release's own Python, so it imports nothing from
tests/. Each description maps a subject, such as a command, to a list of facts about it.
"""

import ast
import inspect
import json
import pkgutil
import re
import typing
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel
from typer.main import get_command

import deployments
from deployments.cli.main import app
from deployments.config import AppConfig

PUBLIC_NAMES = [
    "deployments.app:build",
    "deployments.proxy:middlewares",
    "deployments.cli.main:main",
]
_PACKAGE = Path(deployments.__file__).parent
_VARIABLE = re.compile(r"RAYLOOM_[A-Z_]+")


def commands():
    return dict(_commands_under("rayloom", get_command(app)))


def _commands_under(words, command):
    facts = []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments, start=1):
        facts.append(f"argument {position}")
        if argument.nargs == -1:
            facts.append(f"argument {position} repeats")
        if not argument.required:
            facts.append(f"argument {position} is optional")
    for option in command.params:
        if option.param_type_name == "option":
            facts += _option_facts(option)
    yield words, facts
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands_under(f"{words} {name}", inner)


def _option_facts(option):
    for flag in (*option.opts, *option.secondary_opts):
        yield flag if option.is_flag else f"{flag} VALUE"
        if option.default not in (None, "", False):
            yield f"{flag} defaults to {getattr(option.default, 'value', option.default)}"
        if option.multiple:
            yield f"{flag} repeats"
        if option.envvar:
            yield f"{flag} reads {option.envvar}"


def settings():
    return dict(_settings_under("args", AppConfig))


def _settings_under(path, section):
    for name, field in section.model_fields.items():
        facts = []
        if not field.is_required() and not isinstance(field.default, BaseModel):
            default = field.get_default(call_default_factory=True)
            # An amount of money is a Decimal.
            facts.append(f"defaults to {json.dumps(default, default=float)}")
        for part in _parts_of(field.annotation):
            if isinstance(part, str):
                facts.append(f"takes {part}")
            elif inspect.isclass(part) and issubclass(part, BaseModel):
                yield from _settings_under(f"{path}.{name}", part)
        yield f"{path}.{name}", facts


def _parts_of(annotation):
    """Yields a type and all that it is built from, such as the words of a Literal."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _parts_of(argument)


def variables():
    """A name counts as in the source only as a whole string, not inside a message or comment."""
    found = defaultdict(set)
    for module in _PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(module.read_text())):
            if isinstance(node, ast.Constant) and _VARIABLE.fullmatch(str(node.value)):
                found[node.value].add("in the source")
    for page in _PACKAGE.parent.glob("docs/**/*.md"):
        for name in _VARIABLE.findall(page.read_text()):
            found[name].add("in the manual")
    return {name: sorted(places) for name, places in found.items()}


def python_names():
    described = {}
    for name in PUBLIC_NAMES:
        parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
        required = [each.name for each in parameters if each.default is each.empty]
        described[name] = [f"called with ({', '.join(required)})"]
    return described


DESCRIBERS = {
    "commands": commands,
    "settings": settings,
    "variables": variables,
    "python_names": python_names,
}

if __name__ == "__main__":
    assert _PACKAGE.parent == Path.cwd(), f"this Python imports Rayloom from {_PACKAGE}"
    print(json.dumps({part: describe() for part, describe in DESCRIBERS.items()}))
