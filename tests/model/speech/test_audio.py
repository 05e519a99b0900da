"""Decoding audio files: every container, the limits, and files that are no audio."""

import http.server
import io
import struct
import threading
import tracemalloc
import wave

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.contracts.failures import RequestError
from deployments.model.speech.audio import AudioFile
from deployments.model.workers import run_at_once
from tests.support.speech import CONTAINERS, RATE, decode, encode, samples

TONE = (0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * RATE) / RATE)).astype(np.float32)


def read(data, max_duration_s=60):
    audio = AudioFile(data, max_duration_s)
    run_at_once(audio.check_duration())
    return run_at_once(audio.read(0, 100 * RATE))


def refusal(data, max_duration_s=60):
    with pytest.raises(RequestError) as raised:
        read(data, max_duration_s)
    failure = raised.value.failure
    assert (failure.status, failure.param) == (400, "file")
    return failure


def wav_of(frames, rate):
    """`frames` is [sample, channel]. The header names no layout for the channels."""
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((frames.shape[1], 2, rate, 0, "NONE", ""))
        writer.writeframes((frames * 2**15).astype("<i2").tobytes())
    return file.getvalue()


def assert_is_the_tone(heard):
    assert len(heard) / RATE == pytest.approx(2, abs=0.2)
    second = heard[RATE // 2 :][:RATE]
    assert np.abs(np.fft.rfft(second)).argmax() == 440
    assert 0.05 < np.abs(second).max() < 0.6


@pytest.mark.parametrize("name", CONTAINERS)
def test_each_container_gives_one_channel_at_16_khz(name):
    assert_is_the_tone(read(encode(TONE, **CONTAINERS[name])))


@pytest.mark.parametrize("name", CONTAINERS)
def test_each_container_gives_the_samples_that_the_pipeline_gets(name):
    file = encode(samples("short"), **CONTAINERS[name])
    # Rayloom averages two channels, whereas FFmpeg keeps their power.
    gain = 0.5**0.5 if CONTAINERS[name].get("layout") == "stereo" else 1
    np.testing.assert_allclose(read(file), gain * decode(file), atol=1e-6)


def test_the_awkward_containers_are_what_their_names_say():
    m4a = encode(TONE, **CONTAINERS["m4a with its index last"])
    assert m4a.index(b"mdat") < m4a.index(b"moov")
    with av.open(io.BytesIO(encode(TONE, **CONTAINERS["webm without a duration"]))) as webm:
        assert webm.duration is None


@pytest.mark.parametrize(("channels", "rate"), [(2, 11025), (3, 4000), (9, 192_000)])
def test_speech_in_any_one_channel_is_heard(channels, rate):
    frames = np.zeros((2 * rate, channels))
    frames[:, -1] = 0.9 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)
    assert_is_the_tone(read(wav_of(frames, rate)))


def test_files_of_different_rates_may_be_joined():
    bare = {"form": "mp3", "codec": "libmp3lame", "id3v2_version": "0", "write_xing": "0"}
    joined = encode(TONE, **bare) + encode(TONE, rate=44100, layout="stereo", **bare)
    assert len(read(joined)) / RATE == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("name", ["wav", "mp3", "flac", "webm without a duration"])
def test_a_recording_that_was_cut_off_is_read_as_far_as_it_goes(name):
    data = encode(np.tile(TONE, 3), **CONTAINERS[name])
    assert 2 < len(read(data[: 2 * len(data) // 3])) / RATE < 5


def test_windows_overlap_and_skip_without_losing_their_place():
    data = encode(np.random.default_rng(0).uniform(-1, 1, 5 * RATE))
    whole = read(data)
    audio = AudioFile(data, 60)
    for start in (0, 1001, 40_000, 40_000, 70_000, 5 * RATE):
        window = run_at_once(audio.read(start, RATE))
        assert np.array_equal(window, whole[start : start + RATE])


def test_samples_that_are_not_numbers_become_numbers():
    odd = np.tile([np.nan, np.inf, -1e38, 0.5], 1000)
    assert np.isfinite(read(encode(odd, codec="pcm_f32le")) ** 2).all()


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_long_file_is_refused_before_any_of_it_is_decoded(name):
    data = encode(TONE, **CONTAINERS[name])
    run_at_once(AudioFile(data, 2).check_duration())
    with pytest.raises(RequestError, match="longer than 1 seconds"):
        run_at_once(AudioFile(data, 1).check_duration())


def test_decoding_stops_at_the_limit_whatever_the_packets_say():
    with pytest.raises(RequestError, match="audio_too_long"):
        run_at_once(AudioFile(encode(TONE), 1).read(0, 30 * RATE))


def test_only_a_window_of_a_long_file_is_in_memory():
    audio = AudioFile(encode(np.zeros(300 * RATE, np.float32), "flac", "flac"), 300)
    tracemalloc.start()
    try:
        assert len(run_at_once(audio.read(290 * RATE, RATE))) == RATE
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**21


@pytest.mark.parametrize("rate", [1, 2**31 - 1])
def test_an_absurd_rate_is_refused(rate):
    data = bytearray(wav_of(np.zeros((50, 1)), RATE))
    struct.pack_into("<I", data, 24, rate)
    assert "sample rate" in refusal(bytes(data)).message


@pytest.mark.parametrize(
    "data",
    [b"", b"Hello\n" * 1000, bytes(5000), b"\x89PNG\r\n\x1a\n" + bytes(99)],
    ids=["empty", "text", "zeros", "picture"],
)
def test_a_file_that_is_no_audio_is_refused(data):
    assert refusal(data).code == "invalid_audio"


def test_other_containers_and_empty_ones_are_refused():
    assert refusal(encode(TONE, "aiff", "pcm_s16be")).code == "invalid_audio"
    assert refusal(wav_of(np.zeros((0, 1)), RATE)).code == "invalid_audio"


def test_a_playlist_opens_no_file_and_no_url(tmp_path, monkeypatch):
    (tmp_path / "tone.mp3").write_bytes(encode(TONE, **CONTAINERS["mp3"]))
    monkeypatch.chdir(tmp_path)
    fetched = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *unused):
            fetched.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            for target in ("tone.mp3", f"http://127.0.0.1:{server.server_port}/tone.mp3"):
                concat = f"ffconcat version 1.0\nfile '{target}'\n"
                hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n"
                assert refusal(concat.encode()).code == "invalid_audio"
                assert refusal(hls.encode()).code == "invalid_audio"
        finally:
            server.shutdown()
    assert fetched == []


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_damaged_file_is_read_or_refused(name):
    sound = encode(TONE[: RATE // 4], **CONTAINERS[name])

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.integers(-700, 700), st.integers(0, 255)), max_size=8))
    def check(changes):
        data = bytearray(sound)
        for place, byte in changes:
            data[place % len(data)] = byte
        try:
            samples = read(bytes(data))
        except RequestError:
            return
        assert np.isfinite(samples).all()

    check()
