"""Moves a window of 30 seconds through one request's audio, and makes segments of its tokens.

The next window begins where the last whole segment ended. So a sentence that a window's edge cuts
is dropped there, and heard whole in the next.
"""

import asyncio
import contextlib
import statistics
from collections.abc import AsyncGenerator

import numpy as np

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.speech import (
    AudioAccepted,
    Progress,
    Segment,
    SpeechEvent,
    TranscriptionRequest,
    TranscriptPart,
)
from deployments.engine.speech.network import SAMPLE_RATE, SAMPLES_PER_POSITION, Samples
from deployments.engine.speech.window import Window, WindowOutput
from deployments.model.speech.audio import AudioFile
from deployments.model.speech.languages import ENGLISH, NAMES, language_code
from deployments.model.speech.loading import LoadedSpeechModel
from deployments.model.workers import FairWorkers

# A segment that ends this near its window's edge may have lost its last words to it.
_EDGE_SAMPLES = SAMPLE_RATE
# Whatever the model writes, a window moves on by this much, which bounds the work for a file.
_LEAST_ADVANCE = SAMPLE_RATE
# Whisper invents words for silence. A sample below this level is at most one step of 16-bit audio.
_SILENT_LEVEL = 1.5 / 2**15
_LONG_SILENCE = 5 * SAMPLE_RATE
# The end of the prompt is all that the model reads, and no token is this many characters long.
_CHARACTERS_PER_PROMPT_TOKEN = 32


class Transcriber:
    """One request on one replica. Making one raises RequestError if the model cannot serve it."""

    def __init__(
        self, model: LoadedSpeechModel, workers: FairWorkers, request: TranscriptionRequest
    ) -> None:
        self._model = model
        self._workers = workers
        self._request = request
        self._audio = AudioFile(request.audio, request.max_duration_s)
        self._prompt = _prompt_ids(model, request.prompt)
        self._progress = request.resume or Progress(language=_spoken_language(model, request))
        self._samples: Samples = np.empty(0, np.float32)
        """The audio of the current window."""
        self._is_last_window = False

    async def events(self) -> AsyncGenerator[SpeechEvent]:
        await self._workers.run(self._request.tenant, self._audio.check_duration())
        await self._read_window()
        yield AudioAccepted()
        while len(self._samples):
            if silence := self._silence_to_skip():
                self._advance(silence)
            else:
                async with contextlib.aclosing(self._transcribe_window()) as parts:
                    async for part in parts:
                        yield part
            await self._read_window()
        yield self._part([], is_last=True)

    async def _read_window(self) -> None:
        size = self._model.engine.window_samples
        # One more sample shows whether the audio goes on.
        reading = self._audio.read(self._progress.window_start, size + 1)
        samples = await self._workers.run(self._request.tenant, reading)
        self._samples = samples[:size]
        self._is_last_window = len(samples) <= size

    def _silence_to_skip(self) -> int:
        """All of a silent window, or a long silence that would push speech over its edge."""
        is_audible = np.abs(self._samples) > _SILENT_LEVEL
        if not is_audible.any():
            return len(self._samples)
        silence = int(is_audible.argmax())
        if silence < _LONG_SILENCE or self._is_last_window:
            return 0
        return silence

    async def _transcribe_window(self) -> AsyncGenerator[TranscriptPart]:
        """Yields a part for each segment, and moves on to the next window."""
        async with contextlib.aclosing(self._run_window()) as outputs:
            async for output in outputs:
                self._progress = self._progress._replace(language=output.language or ENGLISH)
                if output.is_last or self._may_be_cut(output):
                    break
                segments = self._take_segment(output)
                yield self._part(segments)

        written = self._progress.window_tokens
        segments = []
        if not written:
            # The model closed no segment, so its text stands for the whole window.
            segments = self._take_segment(output)
            self._advance(len(self._samples))
        elif self._is_last_window and not output.token_ids:
            self._advance(len(self._samples))
        else:
            self._advance(max(self._offset_of(written[-1]), _LEAST_ADVANCE))
        yield self._part(segments)

    async def _run_window(self) -> AsyncGenerator[WindowOutput]:
        loop = asyncio.get_running_loop()
        outputs: asyncio.Queue[WindowOutput | Exception] = asyncio.Queue()

        def deliver(output: WindowOutput | Exception) -> None:
            # A loop that has closed raises RuntimeError.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(outputs.put_nowait, output)

        window = Window(
            self._request.tenant,
            self._samples,
            deliver,
            prompt=self._prompt,
            language=self._progress.language,
            translate=self._request.translate,
            temperature=self._request.temperature,
            written=list(self._progress.window_tokens),
        )
        self._model.engine.submit(window)
        try:
            while not isinstance(output := await outputs.get(), Exception):
                yield output
        finally:
            window.is_over = True
        message = f"The model failed: {type(output).__name__}: {output}"
        raise RequestError(Failure(500, message, "generation_failed")) from output

    def _may_be_cut(self, output: WindowOutput) -> bool:
        """A window's first segment is always kept, as the next window would be no better."""
        if self._is_last_window or not self._progress.window_tokens:
            return False
        return self._offset_of(output.token_ids[-1]) > len(self._samples) - _EDGE_SAMPLES

    def _take_segment(self, output: WindowOutput) -> list[Segment]:
        """Counts the output's tokens as written. Returns its segment, unless that has no text."""
        progress = self._progress
        token_ids = output.token_ids
        self._progress = progress._replace(
            window_tokens=(*progress.window_tokens, *token_ids),
            output_tokens=progress.output_tokens + len(token_ids),
        )
        text_ids = [each for each in token_ids if each < self._model.tokens.end]
        text = self._model.vocabulary.decode(text_ids).rstrip()
        if not text:
            return []
        end = len(self._samples) if output.is_last else self._offset_of(token_ids[-1])
        segment = Segment(
            window_start_s=progress.window_start / SAMPLE_RATE,
            start_s=(progress.window_start + self._offset_of(token_ids[0])) / SAMPLE_RATE,
            end_s=(progress.window_start + end) / SAMPLE_RATE,
            text=text,
            token_ids=token_ids,
            average_logprob=statistics.fmean(output.logprobs),
            no_speech_probability=output.no_speech_probability,
        )
        return [segment]

    def _offset_of(self, timestamp: int) -> int:
        """The sample of the window that a timestamp names. The model may name one past the end."""
        steps = timestamp - self._model.tokens.first_timestamp
        return min(steps * SAMPLES_PER_POSITION, len(self._samples))

    def _advance(self, samples: int) -> None:
        start = self._progress.window_start + min(samples, len(self._samples))
        self._progress = self._progress._replace(window_start=start, window_tokens=())

    def _part(self, segments: list[Segment], is_last: bool = False) -> TranscriptPart:
        progress = self._progress
        done = progress.window_start
        if progress.window_tokens:
            done += self._offset_of(progress.window_tokens[-1])
        language_name = NAMES[progress.language or ENGLISH]
        seconds = done / SAMPLE_RATE
        return TranscriptPart(
            segments, progress, language_name, seconds, len(self._prompt), is_last
        )


def _spoken_language(model: LoadedSpeechModel, request: TranscriptionRequest) -> str | None:
    """The language's code, or None if it is to be detected."""
    languages = model.tokens.languages
    if request.translate and not languages:
        raise invalid("This model knows only English, so it cannot translate.", "model")
    if request.language is None:
        return model.default_language
    code = language_code(request.language)
    if not languages and code != ENGLISH:
        raise invalid("This model knows only English, so language must be en.", "language")
    if languages and code not in languages:
        message = f"This model has no language {request.language!r}. Give a code such as en or de."
        raise invalid(message, "language")
    return code


def _prompt_ids(model: LoadedSpeechModel, prompt: str) -> list[int]:
    most = model.most_prompt_tokens
    text = prompt.strip()[-most * _CHARACTERS_PER_PROMPT_TOKEN :]
    if not text:
        return []
    token_ids = model.vocabulary.encoding_of(" " + text).ids
    # A prompt may spell out special tokens, which would steer the model.
    return [each for each in token_ids if each < model.tokens.end][-most:]
