"""`rayloom bench`: its options and its table. measure.py does the work."""

import json
from dataclasses import replace
from typing import Annotated

import typer

from deployments.cli.client import Client
from deployments.cli.output import AsJson, CommandError, printable, progress
from deployments.cli.workloads import WARM_UP, WORKLOADS

Size = Annotated[int | None, typer.Option(min=1, metavar="N", help="Overrides the workload's.")]


def bench(
    context: typer.Context,
    model: Annotated[
        str | None, typer.Option(help="Default: the first that can generate text.")
    ] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(help="single, batch, prefix or edit. May be repeated. Default: all but edit."),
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

    names, client = workload or ["single", "batch", "prefix"], Client.of(context)
    if unknown := [name for name in names if name not in WORKLOADS]:
        raise CommandError(
            f"There is no workload {unknown[0]!r}. Choose from {', '.join(WORKLOADS)}."
        )
    model = model or client.first_chat_model()
    target = Target(
        f"{client.url}/v1", client.headers, model, chat, constrained, ignore_eos, timeout
    )
    sizes = {"clients": clients, "requests": requests, "prompt_words": prompt_words}
    sizes |= {"output_tokens": output_tokens, "shared_words": shared_words}
    with progress("Warming up"):
        measure(target, WARM_UP)
    if not as_json:
        print(f"{printable(model)} at {client.url}; times are median / 95th percentile")
        print(_row("workload", "output tokens/s", "first token ms", "per token ms", "pause ms"))
    for name in names:
        with progress(f"Measuring {name}"):
            result = measure(
                target,
                replace(WORKLOADS[name], **{key: size for key, size in sizes.items() if size}),  # type: ignore[arg-type]
            )
        times = [
            "{p50} / {p95}".format(**result[key])
            for key in ("first_token_ms", "per_token_ms", "pause_ms")
        ]
        line = (
            json.dumps({"workload": name} | result)
            if as_json
            else _row(name, result["tokens_per_s"], *times)
        )
        print(line, flush=True)


def _row(*cells: object) -> str:
    return f"{cells[0]:<10}" + "".join(f"{cell!s:>18}" for cell in cells[1:])
