"""What is allowed in a key or a team, but is probably a mistake."""

import time
from typing import Any

from deployments.contracts.keys import Key
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.http.errors import quote
from deployments.validation import near_spelling

_MAX_MODELS_REPORTED = 10
_FEWEST_CHARACTERS = 24
_FEWEST_DIFFERENT_CHARACTERS = 10


def with_warnings(reply: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """Without warnings, a reply is the same object as in the list."""
    return reply | {"warnings": warnings} if warnings else reply


def unknown_models(names: list[str] | None, catalog: Catalog) -> list[str]:
    """These are not errors, because a key may be made before its model is added."""
    known = {model.name for model in catalog.all()}
    unknown = [name for name in dict.fromkeys(names or []) if name not in known]
    warnings = []
    for name in unknown[:_MAX_MODELS_REPORTED]:
        warning = f"There is no model, adapter or alias named {quote(name)}"
        if nearest := near_spelling(name, known):
            warning += f"; the nearest is {quote(nearest)}"
        warnings.append(f"{warning}.")
    if len(unknown) > _MAX_MODELS_REPORTED:
        warnings.append(f"In all, {len(unknown)} of the names in models are unknown.")
    return warnings


def useless_settings(key: Key) -> list[str]:
    warnings = []
    if key.expires_at is not None and key.expires_at <= time.time():
        warnings.append("The key has expired, as expires_at is in the past.")
    if key.team and key.team.limits.models is not None:
        withheld = [name for name in key.limits.models or [] if name not in key.team.limits.models]
        for name in withheld[:_MAX_MODELS_REPORTED]:
            warnings.append(f"The key cannot use {quote(name)}, because its team may not.")
    return warnings


def weak_secret(secret: str) -> list[str]:
    """Only the plainest cases can be told from one sample."""
    if len(secret) >= _FEWEST_CHARACTERS and len(set(secret)) >= _FEWEST_DIFFERENT_CHARACTERS:
        return []
    return [
        "The secret is short or repetitive, so whoever can read the database or a backup may be "
        "able to guess it. Rotate the key once its clients can change."
    ]
