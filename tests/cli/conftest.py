import subprocess
import sys

import pytest

from deployments.cli.main import main


@pytest.fixture
def in_process(tmp_path, monkeypatch, capsys):
    """Runs `rayloom` in this process and in a temporary folder, which saves seconds each time."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        arguments = [str(word) for word in words]
        monkeypatch.setattr(sys, "argv", ["rayloom", *arguments])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code or 0, *capsys.readouterr())

    return run
