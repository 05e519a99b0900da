"""A GPU's runner with all of its work on the host, and a device that takes no time to speak of."""

import time

import torch

from deployments.engine.runners.base import Abilities, Runner
from tests.kernels.cuda.idle import idle_decoder

_FIRST_TOKEN = 20_000
_TOKENS_BETWEEN_SEQUENCES = 101


class FreeRunner(Runner):
    """Its sequences write `prose`, each from a place of its own. A step takes `device_s`."""

    name = "free"
    kernels = "none"

    def __init__(self, real, prose, device_s):
        self.fallbacks = []
        self.abilities = Abilities(asynchronous=True)
        self.device = torch.device("cpu")
        self.vocab_size = real.vocab_size
        self.weight_bytes = 0
        self.on_run = lambda batch: None
        self._decoder = idle_decoder(step_tokens=256)
        self.cache_needs = self._decoder.cache_needs
        self._prose = torch.tensor(prose, dtype=torch.int32)
        self._position = _FIRST_TOKEN
        self._device_s = device_s
        self._done_at = 0
        self._logits = torch.empty(0, self.vocab_size)

    def allocate_cache(self, sizes):
        self._decoder.allocate_cache(sizes)

    def warm_up(self, max_sequences):
        self._decoder.warm_up(max_sequences)

    def prepare(self, batch):
        launch = self._decoder.prepare(batch)

        def run():
            self.on_run(batch)
            launch()
            self._done_at = time.perf_counter() + self._device_s
            return self._logits

        return run

    def sample_tokens(self, logits, draws, tables):
        self._position += 1
        tokens = self._prose[self._position :: _TOKENS_BETWEEN_SEQUENCES][: len(draws.slots)]
        return _Late(tokens, self._done_at) if self._device_s else tokens


class _Late:
    """Stands for a tensor on a device. Reading it waits until the device has finished."""

    is_cuda = False

    def __init__(self, tokens, ready_at):
        self._tokens = tokens
        self._ready_at = ready_at

    def to(self, *_, **__):
        return self

    def tolist(self):
        time.sleep(max(0, self._ready_at - time.perf_counter()))
        return self._tokens.tolist()
