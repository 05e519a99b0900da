"""Which requests may run a second time, because their first run leaves nothing behind.

If an ingress is lost before it has answered such a request, the proxy sends it to another. A route
that is not listed here is safe too: the ingress claims its requests before it runs them.
"""

from starlette.types import Scope

GETS_WITH_EFFECT = frozenset({"/api/v0/halt", "/api/v1/halt", "/flush_cache"})
POSTS_WITHOUT_EFFECT = frozenset(
    {
        "/v1/audio/transcriptions",
        "/v1/audio/translations",
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/embeddings",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/v1/rerank",
        "/v1/responses/input_tokens",
        "/v2/rerank",
        "/api/v0/chat/completions",
        "/api/v0/completions",
        "/api/v0/responses/input_tokens",
        "/api/v1/chat/completions",
        "/api/v1/completions",
        "/api/v1/responses/input_tokens",
        "/generate",
        "/tokenize",
        "/detokenize",
    }
)


def is_repeatable(scope: Scope) -> bool:
    method = scope["method"]
    if method == "POST":
        return route_path(scope) in POSTS_WITHOUT_EFFECT
    return method in ("GET", "HEAD", "OPTIONS") and route_path(scope) not in GETS_WITH_EFFECT


def route_path(scope: Scope) -> str:
    """The request's path below the application's route prefix."""
    path: str = scope["path"]
    return path.removeprefix(scope["root_path"])
