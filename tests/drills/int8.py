"""Perplexity and memory with each quantization: `scripts/drill int8 [MODEL]`."""

import argparse
import inspect
import math
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics

from deployments.config import ModelConfig
from deployments.model.checkpoint.download import fetch
from deployments.model.generate.loading import load_model
from tests.support import models
from tests.support.engines import run

PIECE_TOKENS = 1000
TEXTS = {
    "prose": [" ".join(topics[name].split()) for name in ("execmodel", "import", "types")],
    "code": [
        inspect.getsource(each) for each in (textwrap, argparse.HelpFormatter, inspect.Signature)
    ],
}


def megabytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) // 1000


def measure(name, quantization):
    config, before = ModelConfig(name=name, quantization=quantization), megabytes("VmRSS")
    model = load_model(config, fetch(config))
    weights, peak = model.engine.runner.weight_bytes // 10**6, megabytes("VmHWM") - before
    print(f"{quantization}: weights {weights} MB, loading added {peak} MB at its peak", flush=True)
    for kind, texts in TEXTS.items():
        prompts = [model.vocabulary.encode(text)[:PIECE_TOKENS] for text in texts]
        results = run(model.engine, prompts, max_tokens=0, logprobs=0, score_prompt=True)
        logprobs = [score.logprob for sequence, _ in results for score in sequence.prompt_scores]
        perplexity = math.exp(-sum(logprobs) / len(logprobs))
        print(f"  {kind}: perplexity {perplexity:.3f} on {len(logprobs)} tokens", flush=True)


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else models.SMOL
    for quantization in ("none", "int8", "bfloat16"):
        # Each load has a process of its own, so that its peak of memory is its own too.
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            fresh.submit(measure, name, quantization).result()
