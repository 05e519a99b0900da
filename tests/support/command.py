"""Runs the `rayloom` command as a user would."""

import os
import subprocess

from tests.support.server import RAYLOOM


def run(*arguments, env=None, **options):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("RAYLOOM")
    }
    command = [RAYLOOM, *map(str, arguments)]
    return subprocess.run(
        command, env=inherited | (env or {}), capture_output=True, text=True, timeout=300, **options
    )


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def error_line(result):
    """The one line that a failed command printed."""
    assert result.returncode in (1, 2), result.stderr
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr
