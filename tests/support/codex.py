"""Codex CLI: what it sends, and a way to run it where it can reach only a test's server."""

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
