"""The flags and the columns of the limits, which keys and teams have in common."""

from typing import Annotated, Any

import typer

from deployments.cli.output import Columns, CommandError

Models = Annotated[
    list[str] | None,
    typer.Option("--model", help="A model it may use. May be repeated. Default: all."),
]
Budget = Annotated[
    str | None,
    typer.Option(metavar="AMOUNT/PERIOD", help="What it may spend, as in 5/day or 99.50/month."),
]
StorageMb = Annotated[float | None, typer.Option(help="How much it may store, in MiB.")]
Weight = Annotated[float | None, typer.Option(help="Its share of a busy model.")]
Clear = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD", help="A field to unset, such as budget. May be repeated."),
]

_PLAIN_FLAGS = (
    "requests_per_minute",
    "tokens_per_minute",
    "tokens_per_day",
    "max_concurrent",
    "storage_mb",
    "weight",
)


def limit_fields(context: typer.Context) -> dict[str, Any]:
    """The body's fields for the flags of limits that the command was given."""
    flags = context.params
    fields = {name: flags[name] for name in _PLAIN_FLAGS}
    fields["models"] = list(flags["model"] or []) or None
    if flags["budget"] is not None:
        fields["budget"] = _parse_budget(flags["budget"])
    return only_given(fields)


def only_given(fields: dict[str, Any]) -> dict[str, Any]:
    """In a change, a null would clear the field."""
    return {name: value for name, value in fields.items() if value is not None}


def with_cleared(changes: dict[str, Any], cleared: list[str] | None) -> dict[str, Any]:
    """Adds a null for each field to clear, which may be spelled as its flag is."""
    nulls: dict[str, None] = {}
    for word in cleared or []:
        field = "models" if word == "model" else word.replace("-", "_")
        if field in ("name", "weight", "disabled"):
            raise CommandError(f"{field} always has a value, so it cannot be cleared.")
        if field in changes:
            raise CommandError(f"{field} cannot be both set and cleared.")
        nulls[field] = None
    if not changes and not nulls:
        raise CommandError("There is nothing to change. --help lists the flags.")
    return changes | nulls


def _parse_budget(text: str) -> dict[str, str]:
    """The amount stays text, so that the server gets its exact digits."""
    amount, slash, period = text.partition("/")
    if not slash:
        raise CommandError("A budget needs its period, as in 5/day or 99.50/month.")
    return {"amount": amount.strip(), "period": period}


def _allowed_models(owner: dict[str, Any]) -> str | None:
    """Returns the models that may be used as a table cell, or None if all of them may."""
    if owner["models"] is None:
        return None
    return ",".join(owner["models"]) or "none"


def _budget_cell(owner: dict[str, Any]) -> str | None:
    budget = owner.get("budget")
    return f"{budget['amount']:.15g}/{budget['period']}" if budget else None


FIRST_COLUMNS: Columns = {
    "MODELS": _allowed_models,
    "REQUESTS/MIN": lambda owner: owner["requests_per_minute"],
    "TOKENS/DAY": lambda owner: owner["tokens_per_day"],
    "CONCURRENT": lambda owner: owner["max_concurrent"],
    "WEIGHT": lambda owner: f"{owner['weight']:g}",
}
FURTHER_COLUMNS: Columns = {
    "TOKENS/MIN": lambda owner: owner.get("tokens_per_minute"),
    "BUDGET": _budget_cell,
    "STORAGE(MB)": lambda owner: owner.get("storage_mb") and f"{owner['storage_mb']:g}",
}
"""The limits that an older server does not list."""
