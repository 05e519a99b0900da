"""A small stand-in for the Hugging Face Hub on loopback, for the real huggingface_hub to call."""

import contextlib
import hashlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_REPOSITORY = r"(?P<repository>[^/]+/[^/]+)"
_ROUTES = {
    "info": re.compile(rf"/api/models/{_REPOSITORY}(/revision/(?P<revision>.+))?"),
    "listing": re.compile(rf"/api/models/{_REPOSITORY}/tree/(?P<revision>[^/]+)"),
    "file": re.compile(rf"/{_REPOSITORY}/resolve/(?P<revision>[^/]+)/(?P<name>.+)"),
}


def etag(content):
    """Returns the name under which the Hub's client caches a file with this content."""
    return hashlib.sha1(content).hexdigest()


class MockHub(ThreadingHTTPServer):
    """Serves the repositories that a test publishes, and misbehaves as the test asks.

    `failure` is None, "silent", "trickle" or an HTTP status, and applies to every request.
    The download of a file named in `held_files` stops halfway until `resume` is set.
    A repository in `gated` lists its files but gives none. `sent` counts the bytes of each file.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failure = None
        self.lists_commits = True
        self.refused_files = set()
        self.held_files = set()
        self.gated = set()
        self.sent = Counter()
        self.holding = threading.Event()
        self.resume = threading.Event()
        self.requests = []
        self.revisions = {}

    def publish(self, repository, files, branch="main"):
        """Adds a commit that holds `files` (bytes by name) to a branch, and returns its id."""
        commit = etag(repr(files).encode())
        revisions = self.revisions.setdefault(repository, {})
        revisions[branch] = revisions[commit] = (commit, files)
        return commit


class _Handler(BaseHTTPRequestHandler):
    """Answers one request to the mock Hub."""

    def do_GET(self):
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        for kind, route in _ROUTES.items():
            if match := route.fullmatch(path):
                hub.requests.append(kind)
                with contextlib.suppress(ConnectionError):
                    self._answer_or_fail(kind, match)
                return
        self._send(404)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        """Keeps the requests out of the test's output."""

    def _answer_or_fail(self, kind, match):
        hub = self.server
        revision = match["revision"] or "main"
        if hub.failure == "silent":
            hub.resume.wait()
            self._send(400)
        elif hub.failure == "trickle":
            self.send_response(200)
            self.end_headers()
            while not hub.resume.wait(0.02):
                self.wfile.write(b" ")
        elif hub.failure:
            self._send(hub.failure)
        elif match["repository"] not in hub.revisions:
            self._send(404, headers={"X-Error-Code": "RepoNotFound"})
        elif revision not in hub.revisions[match["repository"]]:
            self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        elif kind == "file" and match["repository"] in hub.gated:
            self._send(401, headers={"X-Error-Code": "GatedRepo"})
        elif kind == "listing" and len(revision) == 40 and not hub.lists_commits:
            self._send(404)
        else:
            self._answer(kind, match, revision)

    def _answer(self, kind, match, revision):
        commit, files = self.server.revisions[match["repository"]][revision]
        if kind == "info":
            self._send(200, json.dumps({"id": match["repository"], "sha": commit}).encode())
        elif kind == "listing":
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": etag(content)}
                for name, content in files.items()
            ]
            self._send(200, json.dumps(entries).encode())
        else:
            self._send_file(match["name"], files[match["name"]], commit)

    def _send_file(self, name, content, commit):
        hub = self.server
        if name in hub.refused_files:
            self._send(403)
            return
        headers = {"ETag": etag(content), "X-Repo-Commit": commit}
        start_only = re.fullmatch(r"bytes=0-(\d+)", self.headers.get("Range", ""))
        if start_only:
            content = content[: int(start_only[1]) + 1]
        self._send_headers(206 if start_only else 200, len(content), headers)
        if self.command == "HEAD":
            return
        hub.sent[name] += len(content)
        half = len(content) // 2
        self.wfile.write(content[:half])
        if name in hub.held_files:
            hub.holding.set()
            hub.resume.wait()
        self.wfile.write(content[half:])

    def _send(self, status, body=b"", headers=None):
        self._send_headers(status, len(body), headers or {})
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_headers(self, status, length, headers):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
