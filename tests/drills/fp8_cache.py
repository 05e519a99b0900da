"""Perplexity with and without an FP8 KV cache: `scripts/drill fp8_cache [MODEL]`.

It runs on the reference kernels, in float32.
"""

import sys

import torch

from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes, blocks_for
from deployments.kernels.reference.decoder import TorchDecoder
from deployments.kernels.reference.fp8_cache import LARGEST_FP8
from tests.drills.int8 import PIECE_TOKENS, TEXTS
from tests.support import described, models


def measure(name, fp8_cache):
    program = described.program_of(models.oracle(name))
    decoder = TorchDecoder(program, torch.device("cpu"), torch.float32, fp8_cache=fp8_cache)
    table = list(range(blocks_for(PIECE_TOKENS)))
    decoder.allocate_cache(CacheSizes(len(table), len(table), 1))
    decoder.warm_up(1)
    print("fp8" if fp8_cache else "float32", flush=True)
    for kind, texts in TEXTS.items():
        losses = []
        largest = 0
        for text in texts:
            tokens = models.tokenizer(name).encode(text)[:PIECE_TOKENS]
            batch = Batch()
            batch.add(tokens, 0, Placement(table, table, write_slot=0), range(len(tokens) - 1))
            logprobs = decoder.prepare(batch)().log_softmax(dim=1)
            losses.append(-logprobs[range(len(logprobs)), tokens[1:]])
            cached = [*decoder._cache.keys.values(), *decoder._cache.values.values()]
            largest = max(largest, *(each[: len(tokens)].float().abs().max() for each in cached))
        print(f"  {kind}: perplexity {torch.cat(losses).mean().exp():.3f}", flush=True)
        if fp8_cache:
            print(f"    the largest stored number is {largest:g}; {LARGEST_FP8:g} would saturate")


if __name__ == "__main__":
    for fp8_cache in (False, True):
        measure(sys.argv[1] if sys.argv[1:] else models.SMOL, fp8_cache)
