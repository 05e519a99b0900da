"""Codex CLI: what it sends, and a way to run it where it can reach only a test's server."""

import json
import subprocess
import sys
import tempfile

from tests.support import needs, relay

PORT = 8000
"""Where Codex finds the server, inside its own network."""

PATCH_GRAMMAR = """
start: "*** Begin Patch" LF hunk+ "*** End Patch" LF?

hunk: added | deleted | updated
added: "*** Add File: " path LF ("+" /(.*)/ LF -> line)+
deleted: "*** Delete File: " path LF
updated: "*** Update File: " path LF moved? changes?
path: /(.+)/
moved: "*** Move to: " path LF
changes: (context | changed_line)+ ("*** End of File" LF)?
context: ("@@" | "@@ " /(.+)/) LF
changed_line: ("+" | "-" | " ") /(.*)/ LF

%import common.LF
"""
"""The language of Codex's `apply_patch` tool."""
PATCH = '*** Begin Patch\n*** Add File: a.py\n+print("é\\n🦩")\n+\t# </p>\n+\n*** End Patch\n'
APPLY_PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR},
}


def _as_flags(settings, prefix=""):
    """What config.toml would hold, as overrides on the command line."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _as_flags(value, f"{prefix}{name}.")
        else:
            yield f"--config={prefix}{name}={json.dumps(value)}"


def run(server, folder, prompt, settings):
    """Runs one turn in `folder`/project, and returns the events that Codex prints.

    Codex gets an empty home, and no variable but the one that names it. Its network has only
    loopback, where a relay passes its connections through a Unix socket to the server.
    """
    command = [needs.program("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*command, "true"], capture_output=True, check=False).returncode:
        needs.lacking("this user may not create a network namespace")
    codex = [needs.program("node"), needs.program("codex"), "exec", "--json"]
    codex += _as_flags(settings)
    codex += ["--skip-git-repo-check", "--sandbox", "danger-full-access", prompt]
    (folder / "project").mkdir()
    (folder / "home").mkdir()
    # A socket's path must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory() as sockets:
        path = f"{sockets}/server"
        with relay.relaying(path, ("127.0.0.1", server.port)):
            ended = subprocess.run(
                [*command, sys.executable, "-I", relay.__file__, path, str(PORT), *codex],
                cwd=folder / "project",
                env={"HOME": str(folder / "home")},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return [json.loads(line) for line in ended.stdout.splitlines()]
