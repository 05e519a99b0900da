"""The commands' line to a running server. Every failure becomes a CommandError."""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import typer

from deployments.cli.output import CommandError

if TYPE_CHECKING:
    import httpx

_CONNECT_TIMEOUT_S = 10


class Client:
    def __init__(self, url: str, key: str) -> None:
        """Takes the URL as people have it at hand: with or without the scheme and /v1."""
        url = url.strip().rstrip("/").removesuffix("/v1")
        self.url = url if "://" in url else f"http://{url}"
        self._key = key.strip()

    @staticmethod
    def of(context: typer.Context) -> "Client":
        client: Client = context.obj
        return client

    @property
    def headers(self) -> dict[str, str]:
        if not (self._key.isascii() and self._key.isprintable()):
            raise CommandError("The key holds a character that no key has. Copy it again.")
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}

    def call(
        self, method: str, path: str, body: dict[str, Any] | None = None, **query: str | None
    ) -> Any:
        with self._open(
            method, path, body, {name: value for name, value in query.items() if value}
        ) as reply:
            return json.loads(reply.read())

    def first_chat_model(self) -> str:
        """The server's own default may be unloaded, or make embeddings."""
        for model in self.call("GET", "/v1/models")["data"]:
            if model.get("task") in (None, "generate"):
                return str(model["id"])
        raise CommandError(
            "The server has no loaded model that generates text. See: rayloom models list"
        )

    def events(self, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The JSON payloads of a stream of server-sent events."""
        with self._open("POST", path, body | {"stream": True}) as reply:
            for line in reply.iter_lines():
                if line.startswith("data: {"):
                    event = json.loads(line.removeprefix("data:"))
                    if "error" in event:
                        raise CommandError(_message_of(event))
                    yield event

    @cached_property
    def _http(self) -> "httpx.Client":
        import httpx

        # A load may take many minutes, and the server has deadlines of its own.
        timeout = httpx.Timeout(None, connect=_CONNECT_TIMEOUT_S)
        # No proxy can reach this machine's loopback, and none should see the key.
        is_local = re.fullmatch(r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0", httpx.URL(self.url).host)
        transport = httpx.HTTPTransport() if is_local else None
        return httpx.Client(headers=self.headers, timeout=timeout, transport=transport)

    @contextlib.contextmanager
    def _open(
        self,
        method: str,
        path: str,
        body: dict[str, Any] | None,
        query: dict[str, str] | None = None,
    ) -> Iterator["httpx.Response"]:
        import httpx

        try:
            with self._http.stream(method, self.url + path, json=body, params=query) as reply:
                if not reply.is_success:
                    hint = " Give a key with --key or RAYLOOM_KEY." * (
                        reply.status_code == 401 and not self._key
                    )
                    raise CommandError(_refusal(reply) + hint)
                yield reply
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise CommandError(
                f"Cannot reach {self.url} ({error}). Start the server, or give --url."
            ) from None
        except json.JSONDecodeError:
            raise CommandError(
                f"{self.url} did not answer in JSON. Is it a Rayloom server?"
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            raise CommandError(f"The request to {self.url} failed: {error}") from None


def segment(name: str) -> str:
    """A name as one part of a path."""
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def _refusal(reply: "httpx.Response") -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return _message_of(json.loads(reply.read()))
    return f"{reply.url} answered {reply.status_code} {reply.reason_phrase}."


def _message_of(body: dict[str, Any]) -> str:
    error = body["detail"] if "detail" in body else body["error"]
    return str(error["message"] if isinstance(error, dict) else error)
