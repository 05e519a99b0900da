"""The HTTP client with which the commands call a running server."""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote

import typer

from deployments.cli.output import CommandError

if TYPE_CHECKING:
    import httpx

_CONNECT_TIMEOUT_S = 10
_LOCAL_HOST = re.compile(r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0")


class ForbiddenError(CommandError):
    """The server knows the key, but does not let it do this."""


class UnavailableError(CommandError):
    """The server cannot be reached, or cannot answer for now."""


class Client:
    """Calls one server with one API key, and turns every failure into a CommandError."""

    def __init__(self, url: str, key: str) -> None:
        """Takes the URL as people have it at hand: with or without the scheme and /v1."""
        self.url = url.strip().rstrip("/").removesuffix("/v1")
        if "://" not in self.url:
            self.url = f"http://{self.url}"
        self._key = key.strip()

    @staticmethod
    def of(context: typer.Context) -> "Client":
        """Returns the client that main.py made from the --url and --key options."""
        client: Client = context.obj
        return client

    @property
    def headers(self) -> dict[str, str]:
        """The headers that present the API key, if one was given."""
        if not self._key:
            return {}
        if not (self._key.isascii() and self._key.isprintable()):
            raise CommandError("The key holds a character that no key has. Copy it again.")
        return {"Authorization": f"Bearer {self._key}"}

    def call(
        self, method: str, path: str, body: dict[str, Any] | None = None, **query: str | None
    ) -> Any:
        """Returns the JSON reply to a request. Query parameters with no value are left out."""
        given_query = {name: value for name, value in query.items() if value}
        with self._open(method, path, body, given_query) as reply:
            return json.loads(reply.read())

    def upload(self, path: str, filename: str, file: IO[bytes], **fields: str) -> Any:
        """Posts a form with a file, which is read as it is sent, and returns the JSON reply."""
        name = filename.encode(errors="replace").decode()
        with self._open("POST", path, None, data=fields, files={"file": (name, file)}) as reply:
            return json.loads(reply.read())

    def download(self, path: str, **query: str | None) -> Iterator[bytes]:
        """Yields the reply to a GET as it arrives. The query is as for `call`."""
        given_query = {name: value for name, value in query.items() if value}
        with self._open("GET", path, None, given_query) as reply:
            yield from reply.iter_bytes()

    def is_admin(self) -> bool:
        """False only if the server knows the key, and says that it is no admin."""
        try:
            # No usage is this old, so the server has nothing to add up.
            self.call("GET", "/admin/usage", end="1970-01-01")
        except ForbiddenError:
            return False
        return True

    def events(self, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Posts a streamed request, and yields the JSON payload of each server-sent event."""
        with self._open("POST", path, body | {"stream": True}) as reply:
            for line in reply.iter_lines():
                if not line.startswith("data: {"):
                    continue
                event = json.loads(line.removeprefix("data:"))
                if "error" in event:
                    raise CommandError(_error_message(event))
                yield event

    def first_chat_model(self) -> str:
        """Returns the first loaded model that generates text.

        The server's own default model will not do, as it may be unloaded or make embeddings.
        """
        for model in self.call("GET", "/v1/models")["data"]:
            # Servers other than Rayloom do not give a task.
            if model.get("task") in (None, "generate"):
                return str(model["id"])
        raise CommandError(
            "The server has no loaded model that generates text. See: rayloom models list"
        )

    @cached_property
    def _http(self) -> "httpx.Client":
        import httpx

        # Only connecting is timed: a load may take many minutes, and the server has deadlines.
        timeout = httpx.Timeout(timeout=None, connect=_CONNECT_TIMEOUT_S)
        transport = None
        if _LOCAL_HOST.fullmatch(httpx.URL(self.url).host):
            # Given a transport, httpx ignores HTTP_PROXY. An HTTP proxy could not reach this
            # machine's loopback, and should not see the key.
            transport = httpx.HTTPTransport()
        return httpx.Client(headers=self.headers, timeout=timeout, transport=transport)

    @contextlib.contextmanager
    def _open(
        self,
        method: str,
        path: str,
        body: dict[str, Any] | None,
        query: dict[str, str] | None = None,
        **form: Any,
    ) -> Iterator["httpx.Response"]:
        """Yields a successful reply, unread. Errors in reading it become CommandErrors too."""
        import httpx

        try:
            with self._http.stream(
                method, self.url + path, json=body, params=query, **form
            ) as reply:
                self._require_success(reply)
                yield reply
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise UnavailableError(
                f"Cannot reach {self.url} ({error}). Start the server, or give --url."
            ) from None
        except json.JSONDecodeError:
            raise CommandError(
                f"{self.url} did not answer in JSON. Is it a Rayloom server?"
            ) from None
        except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
            raise UnavailableError(f"The request to {self.url} failed: {error}") from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            raise CommandError(f"The request to {self.url} failed: {error}") from None

    def _require_success(self, reply: "httpx.Response") -> None:
        if reply.is_success:
            return
        try:
            message = _error_message(json.loads(reply.read()))
        except (ValueError, KeyError, TypeError):
            message = f"{reply.url} answered {reply.status_code} {reply.reason_phrase}."
        if reply.status_code == 401 and not self._key:
            message += " Give a key with --key or RAYLOOM_KEY."
        if reply.status_code == 403:
            raise ForbiddenError(message)
        if reply.status_code in (502, 503, 504):
            raise UnavailableError(message)
        raise CommandError(message)


def path_segment(name: str) -> str:
    """Quotes a name as one segment of a URL's path.

    Dots are quoted too, or the HTTP client would read a name such as `..` as a step up the path.
    """
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def _error_message(body: dict[str, Any]) -> str:
    """Finds the message in an error body, which has FastAPI's `detail` or OpenAI's `error`."""
    error = body["detail"] if "detail" in body else body["error"]
    if isinstance(error, dict):
        return str(error["message"])
    return str(error)
