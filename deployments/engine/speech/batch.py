"""The windows that are being decoded. They join and leave the batch between steps."""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor

from deployments.engine.speech.network import WhisperNetwork
from deployments.engine.speech.tokens import SpeechSampler, SpeechTokens
from deployments.engine.speech.window import Window, WindowOutput


class DecoderBatch:
    """Only one thread at a time may change it."""

    def __init__(self, network: WhisperNetwork, tokens: SpeechTokens) -> None:
        self._network = network
        self._tokens = tokens
        self._sampler = SpeechSampler(tokens, network.device)
        self._running: list[Window] = []
        """A window's index is its slot."""

    def __len__(self) -> int:
        return len(self._running)

    def add(self, window: Window, audio_states: Tensor) -> None:
        """Draws the window's first token. A slot must be free."""
        self._running.append(window)
        self._attempt(partial(self._start, window, audio_states), [window])
        self._free_slots()

    def step(self) -> int:
        """Draws a token for every window, and returns how many there were."""
        self._free_slots()
        size = len(self._running)
        if size:
            self._attempt(self._next_logits, self._running)
            self._free_slots()
        return size

    def _attempt(self, work: Callable[[], Tensor], windows: list[Window]) -> None:
        """Draws a token for each window from the logits that `work` gives, or fails them all."""
        try:
            written = [window.written for window in windows]
            temperatures = [window.temperature for window in windows]
            drawn = self._sampler.draw(work(), written, temperatures)
        except Exception as error:
            for window in windows:
                window.fail(error)
            return
        for window, (token_id, logprob) in zip(windows, drawn, strict=True):
            self._add_token(window, token_id, logprob)

    def _start(self, window: Window, audio_states: Tensor) -> Tensor:
        """Computes the prompt of the window in the last slot."""
        tokens = self._tokens
        slot = len(self._running) - 1
        self._network.fill_slot(slot, audio_states)
        before = [tokens.previous_text, *window.prompt] if window.prompt else []
        token_ids = [*before, tokens.start]
        if tokens.languages:
            window.language = window.language or self._detect_language(slot)
            token_ids.append(tokens.languages[window.language])
            token_ids.append(tokens.translate if window.translate else tokens.transcribe)
        token_ids += window.written
        states = self._network.decode([token_ids], [0], slot)[0]
        logits = self._network.logits(states[[len(before), -1]])
        window.no_speech_probability = float(logits[0].softmax(dim=-1)[tokens.no_speech])
        window.position = len(token_ids) - 1
        return logits[1:]

    def _detect_language(self, slot: int) -> str:
        languages = self._tokens.languages
        states = self._network.decode([[self._tokens.start]], [0], slot)[0]
        scores = self._network.logits(states)[0, list(languages.values())]
        return list(languages)[int(scores.argmax())]

    def _next_logits(self) -> Tensor:
        windows = self._running
        token_ids = [window.written[-1:] for window in windows]
        states = self._network.decode(token_ids, [window.position for window in windows])
        return self._network.logits(states[:, 0])

    def _add_token(self, window: Window, token_id: int, logprob: float) -> None:
        if not math.isfinite(logprob):
            window.fail(ArithmeticError("the model's output is not finite"))
            return
        window.position += 1
        # A token that has no position left is dropped, so that all written ones can be resumed.
        is_last = token_id == self._tokens.end or window.position >= self._network.max_tokens
        if not is_last:
            window.written.append(token_id)
            window.unsent_logprobs.append(logprob)
        if is_last or self._tokens.closes_segment(window.written):
            logprobs = window.unsent_logprobs
            token_ids = window.written[len(window.written) - len(logprobs) :]
            window.unsent_logprobs = []
            no_speech = window.no_speech_probability
            window.deliver(WindowOutput(token_ids, logprobs, window.language, no_speech, is_last))
        if is_last:
            window.is_over = True

    def _free_slots(self) -> None:
        """The window in the last slot moves to each slot that falls free."""
        for slot in reversed(range(len(self._running))):
            if self._running[slot].is_over:
                last = self._running.pop()
                if slot < len(self._running):
                    self._network.move(len(self._running), slot)
                    self._running[slot] = last
