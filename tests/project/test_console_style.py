"""Ruff formats the Python, and Prettier the console's files."""

import subprocess

from tests.support import needs


def test_the_console_is_formatted():
    command = [
        needs.program("prettier"),
        "--check",
        "deployments/console/static/**/*.{js,css,html}",
    ]
    checked = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stderr
