"""Compares tokens and perplexity with llama.cpp's: `scripts/drill gguf_perplexity FILE...`.

llama-tokenize and llama-perplexity must be on the PATH. The drill fails if the tokens differ, or
if the perplexities are more than 2% apart.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from deployments.config import ModelConfig
from deployments.model.checkpoint.download import fetch
from deployments.model.generate.loading import load_model
from tests.support.engines import run

CHUNK_TOKENS = 512
TOLERANCE = 0.02
TEXT = " ".join(" ".join(topics[name] for name in ("execmodel", "import", "types")).split())


def llama_cpp(program, path, *options):
    """Runs one of llama.cpp's programs on the text."""
    with tempfile.TemporaryDirectory() as folder:
        text_file = Path(folder, "text")
        text_file.write_text(TEXT, encoding="utf-8")
        command = [program, "-m", path, "-f", text_file, "--no-escape", *options]
        return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")


def their_perplexity(path, chunks):
    sizes = ["-c", str(CHUNK_TOKENS), "-b", str(CHUNK_TOKENS), "--chunks", str(chunks)]
    result = llama_cpp("llama-perplexity", path, *sizes)
    return float(re.search(r"PPL = ([\d.]+)", result.stdout + result.stderr)[1])


def our_perplexity(model, token_ids, chunks):
    """As llama-perplexity does, this scores only the second half of each chunk."""
    bos = model.vocabulary.backend.encode("").ids[:1]
    starts = range(0, chunks * CHUNK_TOKENS, CHUNK_TOKENS)
    prompts = [bos + token_ids[start + len(bos) : start + CHUNK_TOKENS] for start in starts]
    results = run(model.engine, prompts, max_tokens=0, logprobs=0, score_prompt=True)
    scores = [
        score for sequence, _ in results for score in sequence.prompt_scores[CHUNK_TOKENS // 2 :]
    ]
    return math.exp(-statistics.fmean(score.logprob for score in scores))


def agrees(source, chunks):
    config = ModelConfig(name=source)
    checkpoint = fetch(config)
    model = load_model(config, checkpoint)
    token_ids = model.vocabulary.backend.encode(TEXT).ids
    their_ids = json.loads(llama_cpp("llama-tokenize", checkpoint.folder, "--ids").stdout)
    ours = our_perplexity(model, token_ids, chunks)
    theirs = their_perplexity(checkpoint.folder, chunks)
    difference = ours / theirs - 1
    print(
        f"{source}: {len(token_ids)} tokens, {'the same' if token_ids == their_ids else 'OTHERS'} "
        f"in llama.cpp; perplexity {ours:.3f} against {theirs:.3f} ({difference:+.2%})",
        flush=True,
    )
    return token_ids == their_ids and abs(difference) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="FILE")
    parser.add_argument("--chunks", type=int, default=6)
    arguments = parser.parse_args()
    results = [agrees(source, arguments.chunks) for source in arguments.sources]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
