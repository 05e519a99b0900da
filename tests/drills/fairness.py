"""A light key's first token beside a flood, and the shares of two keys with weights 1 and 3."""

import random
import time
from statistics import median

from tests.drills.stage import arrivals, billed_tokens, stage
from tests.support.traffic import traffic

BATCH = 16
LOAD = {"prompt": "Once upon a time", "max_tokens": 120}


def first_token_s(server, headers, others, clients):
    with traffic(server, clients, others, **LOAD):
        time.sleep(5)
        samples = []
        for _ in range(15):
            prompt = [random.randrange(100, 9000) for _ in range(64)]
            first, *_ = arrivals(server, headers, prompt=prompt, max_tokens=2)
            samples.append(first)
            time.sleep(0.3)
    return median(samples)


if __name__ == "__main__":
    with stage(model={"max_batch_size": BATCH}) as server:
        light_id, light = server.new_key(weight=1)
        heavy_id, heavy = server.new_key(weight=3)
        _, flood = server.new_key(weight=1)
        calm = first_token_s(server, light, flood, clients=BATCH - 1)
        flooded = first_token_s(server, light, flood, clients=64)
        print(
            f"First token: {calm:.3f} s in a full batch, "
            f"{flooded:.3f} s beside a flood: {flooded / calm:.2f} times"
        )
        with traffic(server, 32, light, **LOAD), traffic(server, 32, heavy, **LOAD):
            time.sleep(5)
            before = [billed_tokens(server, key_id) for key_id in (light_id, heavy_id)]
            time.sleep(30)
            one, three = (
                billed_tokens(server, key) - had
                for key, had in zip((light_id, heavy_id), before, strict=True)
            )
        print(f"Weights 1 and 3 got {one} and {three} tokens: {three / one:.2f} times")
