"""The options and the table of `rayloom bench`. The measuring itself is in measure.py."""

import json
from dataclasses import replace
from typing import Annotated, Any

import typer

from deployments.cli.client import Client
from deployments.cli.output import AsJson, CommandError, printable, progress
from deployments.cli.workloads import WARM_UP, WORKLOADS

Size = Annotated[int | None, typer.Option(min=1, metavar="N", help="Overrides the workload's.")]

_DEFAULT_WORKLOADS = ["single", "batch", "prefix"]
_TIME_COLUMNS = {
    "first_token_ms": "first token ms",
    "per_token_ms": "per token ms",
    "pause_ms": "pause ms",
}


def bench(
    context: typer.Context,
    model: Annotated[
        str | None, typer.Option(help="Default: the first that can generate text.")
    ] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(
            help=f"One of {', '.join(WORKLOADS)}. May be repeated. Default: the first three."
        ),
    ] = None,
    clients: Size = None,
    requests: Size = None,
    prompt_words: Size = None,
    output_tokens: Size = None,
    shared_words: Size = None,
    chat: Annotated[bool, typer.Option("--chat", help="Use chat completions.")] = False,
    constrained: Annotated[
        bool, typer.Option("--constrained", help="Hold every reply to a JSON schema.")
    ] = False,
    ignore_eos: Annotated[
        bool, typer.Option(help="Fix the replies' lengths, which some servers refuse.")
    ] = True,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for each request.")] = 600,
    as_json: AsJson = False,
) -> None:
    """Measure this or any OpenAI-compatible server."""
    from deployments.cli.measure import Target, measure

    names = workload or _DEFAULT_WORKLOADS
    _require_known_workloads(names)
    client = Client.of(context)
    target = Target(
        base_url=f"{client.url}/v1",
        headers=client.headers,
        model=model or client.first_chat_model(),
        chat=chat,
        constrained=constrained,
        ignore_eos=ignore_eos,
        timeout_s=timeout,
    )
    sizes = {
        "clients": clients,
        "requests": requests,
        "prompt_words": prompt_words,
        "output_tokens": output_tokens,
        "shared_words": shared_words,
    }
    given_sizes: dict[str, Any] = {key: size for key, size in sizes.items() if size is not None}

    with progress("Warming up"):
        measure(target, WARM_UP)
    if not as_json:
        print(f"{printable(target.model)} at {client.url}; times are median / 95th percentile")
        print(_table_row("workload", "output tokens/s", *_TIME_COLUMNS.values(), "requests/s"))
    for name in names:
        with progress(f"Measuring {name}"):
            result = measure(target, replace(WORKLOADS[name], **given_sizes))
        print(_result_line(name, result, as_json), flush=True)


def _require_known_workloads(names: list[str]) -> None:
    for name in names:
        if name not in WORKLOADS:
            raise CommandError(
                f"There is no workload {name!r}. Choose from {', '.join(WORKLOADS)}."
            )


def _result_line(workload_name: str, result: dict[str, Any], as_json: bool) -> str:
    if as_json:
        return json.dumps({"workload": workload_name} | result)
    times = [f"{result[key]['p50']} / {result[key]['p95']}" for key in _TIME_COLUMNS]
    return _table_row(workload_name, result["tokens_per_s"], *times, result["requests_per_s"])


def _table_row(label: str, *cells: object) -> str:
    """Uses fixed widths, as each row is printed before the next one has been measured."""
    return f"{label:<10}" + "".join(f"{cell!s:>18}" for cell in cells)
