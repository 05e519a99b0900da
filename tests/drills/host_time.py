"""The host's time for a decode step: `scripts/drill host_time [--device-ms N] [CASE ...]`.

Requests go through a replica's service, so the time covers scheduling, the indices of a CUDA graph,
the sampler's host code, detokenizing, stop strings and the events. Only the device's own work is
left out. The time is the CPU time of all threads together.
"""

import argparse
import asyncio
import gc
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pydoc_data.topics import topics

from deployments.config import ModelConfig
from deployments.contracts.events import Accepted, AcceptedPrompt
from deployments.contracts.failures import Failure
from deployments.contracts.requests import (
    Chat,
    GenerationRequest,
    LoadOptions,
    Resume,
    Sampling,
    Tool,
)
from deployments.engine.engine import Engine
from deployments.kernels.cache import CacheSizes, blocks_for
from deployments.model.checkpoint.download import fetch
from deployments.model.generate.loading import load_model
from deployments.model.generate.service import ModelService
from deployments.model.metrics import ReplicaMetrics
from tests.drills.free_runner import FreeRunner
from tests.support import models

GIL_SWITCH_INTERVAL_S = 0.0005  # As in a replica.
SEQUENCES = 256
CONTEXTS = (512, 8192)
WARM_UP_STEPS = 32
# A whole number of blocks, so that every round has as many new blocks to take and hash.
STEPS_A_ROUND = 64
ROUNDS = 5
# The first sequences decode while the others are still being admitted.
MOST_NEW_TOKENS = 4096
USUAL = Sampling(temperature=0.8, top_p=0.9, ignore_eos=True)
PENALISED = replace(USUAL, presence_penalty=0.5, frequency_penalty=0.5, repetition_penalty=1.1)
MESSAGES = [{"role": "user", "content": "Explain."}]
SEARCH = Tool("search", "", {"type": "object", "properties": {"query": {"type": "string"}}})
CASES = {
    "plain": GenerationRequest([Chat(MESSAGES)], USUAL),
    "penalties": GenerationRequest([Chat(MESSAGES)], PENALISED),
    "stops": GenerationRequest([Chat(MESSAGES)], replace(USUAL, stop=("\nUser:", "</answer>"))),
    "reasoning": GenerationRequest(
        [Chat(MESSAGES)], USUAL, load_options=LoadOptions(opens_thinking=True)
    ),
    "tools": GenerationRequest([Chat(MESSAGES, tools=(SEARCH,))], USUAL),
}


def load_tiny_model():
    """SmolLM2's tokenizer and vocabulary. The weights are never used."""
    tokenizer = models.tokenizer(models.SMOL)
    network = models.tiny("llama", vocab_size=len(tokenizer), max_position_embeddings=1 << 15)
    with tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        config = ModelConfig(name=folder)
        return load_model(config, fetch(config))


def half_written_request(model, prose, index, context, request):
    """Half of the context is the prompt, and half is output, as after a failover."""
    tokens = prose[index * 101 :][:context]
    prompt, output = tokens[: context // 2], tokens[context // 2 :]
    accepted = Accepted(f"request {index}", [AcceptedPrompt(prompt, index)], model.revision, "")
    sampling = replace(request.sampling, max_tokens=len(output) + MOST_NEW_TOKENS)
    return replace(request, sampling=sampling, resume=Resume(accepted, {0: output}))


async def read(service, request, accepted):
    async for event in service.generate(request):
        assert not isinstance(event, Failure), event
        if isinstance(event, Accepted):
            accepted.append(event)
    raise AssertionError("a stream ended before the measurement did")


async def time_steps(service, runner, requests):
    """Returns the CPU seconds and the seconds on the clock of a step, as medians of the rounds."""
    accepted = []
    marks = []
    done = asyncio.Event()
    loop = asyncio.get_running_loop()
    # Counting tokens and not steps is fair to a step that leaves some sequences for the next.
    tokens = 0
    next_mark = WARM_UP_STEPS * SEQUENCES

    def on_run(batch):
        nonlocal tokens, next_mark
        # Until every request is there, the engine waits, so that all have one length.
        while len(accepted) < SEQUENCES:
            time.sleep(0.05)
        tokens = tokens + len(batch.tokens) if batch.decode_only else 0
        if tokens >= next_mark and len(marks) <= ROUNDS:
            next_mark += STEPS_A_ROUND * SEQUENCES
            marks.append((time.process_time(), time.perf_counter()))
            if len(marks) > ROUNDS:
                loop.call_soon_threadsafe(done.set)

    runner.on_run = on_run
    tasks = [asyncio.create_task(read(service, each, accepted)) for each in requests]
    tasks.append(asyncio.create_task(done.wait()))
    finished, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in running:
        task.cancel()
    await asyncio.wait(running)
    for task in finished:
        task.result()
    return [
        statistics.median(later - earlier for earlier, later in pairwise(clock)) / STEPS_A_ROUND
        for clock in zip(*marks, strict=True)
    ]


def measure(model, prose, context, request, device_s):
    runner = FreeRunner(model.engine.runner, prose, device_s)
    sizes = CacheSizes(SEQUENCES * blocks_for(context + MOST_NEW_TOKENS))
    engine = Engine(runner, sizes, SEQUENCES, step_tokens=1 << 16)
    metrics = ReplicaMetrics("drill")
    service = ModelService(replace(model, engine=engine, cores=None), 2 * SEQUENCES, metrics)
    requests = [
        half_written_request(model, prose, index, context, request) for index in range(SEQUENCES)
    ]
    # A replica does the same once it has loaded.
    gc.collect()
    gc.freeze()
    try:
        return asyncio.run(time_steps(service, runner, requests))
    finally:
        service.thread.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--contexts", nargs="+", type=int, default=CONTEXTS)
    parser.add_argument(
        "--device-ms", type=float, default=0, help="how long the device takes for a step"
    )
    arguments = parser.parse_args()
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
    model = load_tiny_model()
    prose = model.vocabulary.encode(" ".join(topics.values()))
    for case in arguments.cases or CASES:
        for context in arguments.contexts:
            cpu_s, clock_s = measure(model, prose, context, CASES[case], arguments.device_ms / 1000)
            print(
                f"{case}, a context of {context}: {1000 * cpu_s:.2f} ms of CPU a step, "
                f"and a step every {1000 * clock_s:.2f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
