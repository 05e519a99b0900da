"""Synthetic speech, in any container, and transformers' pipeline as the oracle."""

import copy
import functools
import io
import re
from pathlib import Path

import av
import numpy as np

from deployments.config import ModelConfig
from deployments.model.metrics import ReplicaMetrics
from deployments.model.speech.loading import load_speech_model
from deployments.model.speech.service import SpeechService
from tests.support import models

WHISPER = "openai/whisper-tiny"
ENGLISH_WHISPER = "openai/whisper-tiny.en"
RATE = 16_000
DATA = Path(__file__).parent / "data" / "speech"
SENTENCES = (DATA / "long.txt").read_text().splitlines()
TRANSCRIPTIONS = "/v1/audio/transcriptions"
TRANSLATIONS = "/v1/audio/translations"
CONTAINERS = {
    "wav": {"codec": "pcm_s24le", "rate": 8000},
    "mp3": {"form": "mp3", "codec": "libmp3lame", "rate": 44100, "layout": "stereo"},
    "m4a with its index last": {"form": "ipod", "codec": "aac", "rate": 22050},
    "ogg": {"form": "ogg", "codec": "libopus", "rate": 24000},
    "webm without a duration": {"form": "webm", "codec": "libopus", "rate": 48000, "live": "1"},
    "flac": {"form": "flac", "codec": "flac", "rate": 96000, "layout": "stereo"},
}
"""The arguments of `encode` for each."""


def clip(name):
    return (DATA / f"{name}.ogg").read_bytes()


def decode(data):
    """Mono samples at 16 kHz, as the pipeline has the ffmpeg program make them."""
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(io.BytesIO(data)) as container:
        frames = [*container.decode(audio=0), None]
    resampled = [each for frame in frames for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in resampled])


@functools.cache
def samples(name):
    return decode(clip(name))


def encode(mono, form="wav", codec="pcm_s16le", rate=RATE, layout="mono", bit_rate=0, **options):
    """A file of samples at 16 kHz. `options` are for FFmpeg's muxer."""
    file = io.BytesIO()
    with av.open(file, "w", format=form, container_options=options) as container:
        track = container.add_stream(codec, rate=rate, layout=layout)
        if bit_rate:
            track.bit_rate = bit_rate
        for start in range(0, len(mono), RATE):
            piece = np.ascontiguousarray(mono[None, start : start + RATE], np.float32)
            frame = av.AudioFrame.from_ndarray(piece, format="flt", layout="mono")
            frame.sample_rate = RATE
            frame.pts = start
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
    return file.getvalue()


def words(text):
    return re.findall(r"[\w']+", text.lower())


def service(name=WHISPER):
    config = ModelConfig(name=name, num_threads=1)
    model = load_speech_model(config, Path(models.folder(name)))
    return SpeechService(model, config.max_in_flight, ReplicaMetrics(name))


@functools.cache
def _pipeline(name):
    from transformers import pipeline

    recognizer = pipeline("automatic-speech-recognition", models.folder(name), device="cpu")
    _reuse_last_encoding(recognizer.model.get_encoder())
    return recognizer


def _reuse_last_encoding(encoder):
    """The pipeline encodes a window twice: to detect its language, and to transcribe it."""
    encode = encoder.forward
    last = {}

    @functools.wraps(encode)
    def forward(input_features, **options):
        key = input_features.numpy().tobytes()
        if key not in last:
            last.clear()
            last[key] = encode(input_features, **options)
        return copy.copy(last[key])

    encoder.forward = forward


def oracle(mono, name=WHISPER, prompt=None, **options):
    """The pipeline's text and chunks, decoded greedily and with timestamps."""
    recognizer = _pipeline(name)
    if prompt:
        options["prompt_ids"] = recognizer.tokenizer.get_prompt_ids(prompt, return_tensors="pt")
    return recognizer(mono, return_timestamps=True, generate_kwargs={"num_beams": 1} | options)
