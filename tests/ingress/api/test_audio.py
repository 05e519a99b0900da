"""Speech to text through the ingress: whisper-tiny against the pipeline, then scripted replicas."""

import asyncio
import contextlib
import difflib
import json
import tempfile
from dataclasses import replace
from unittest import mock

import jsonschema
import pytest

from deployments.config import ModelConfig
from deployments.contracts.failures import overloaded
from deployments.contracts.money import TokenPrices
from deployments.contracts.speech import AudioAccepted, Progress, Segment, TranscriptPart
from deployments.model.dry_run import Verdict, dry_run
from tests.support import models, needs, speech
from tests.support.channels import until_sent
from tests.support.ingress import COMPLETION, SERVING, USER, running_ingress
from tests.support.speech import CONTAINERS, RATE, TRANSCRIPTIONS, TRANSLATIONS, clip, words
from tests.support.wire import error_of

pytestmark = pytest.mark.anyio

FIRST = TranscriptPart(
    [Segment(0, 0, 2.5, " Fish & chips.", [1, 2], -0.1, 0.01)],
    Progress(0, (1, 2), "en", 2),
    "english",
    seconds=2.5,
    prompt_tokens=3,
)
LAST = TranscriptPart(
    [Segment(3599, 3599.9996, 3661.02, " a -->\n\nb", [3], -0.2, 0.02)],
    Progress(3700 * RATE, (), "en", 3),
    "english",
    seconds=3700,
    prompt_tokens=3,
    is_last=True,
)
SCRIPT = [AudioAccepted(), FIRST, LAST]
TEXT = "Fish & chips. a -->\n\nb"


@pytest.fixture(scope="module")
def whisper():
    return speech.service()


@contextlib.asynccontextmanager
async def ingress_for(service, **settings):
    """The usual sync every few milliseconds would take as much CPU as the model does."""
    async with running_ingress(service=service, **settings) as ingress:
        with mock.patch("deployments.ingress.cluster.client.REPORT_INTERVAL_S", 0.2):
            yield ingress


def post(ingress, audio=b"audio", path=TRANSCRIPTIONS, **fields):
    data = {"model": "m"} | fields
    return ingress.http.post(path, data=data, files={"file": ("a.bin", audio)}, headers=USER)


async def verbose(ingress, audio, path=TRANSCRIPTIONS, **fields):
    reply = await post(ingress, audio, path, response_format="verbose_json", **fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


def events_of(reply):
    *frames, done = reply.text.removesuffix("\n\n").split("\n\n")
    assert done == "data: [DONE]"
    return [json.loads(frame[6:]) for frame in frames if frame.startswith("data: ")]


def assert_equals_the_pipelines(reply, expected):
    assert reply["text"] == expected["text"].strip()
    times = [(segment["start"], segment["end"]) for segment in reply["segments"]]
    assert times == [pytest.approx(chunk["timestamp"]) for chunk in expected["chunks"]]


async def test_speech_in_mono_and_in_stereo_is_transcribed_as_the_pipeline_does(whisper):
    """tests/model/speech/test_audio.py shows that every container gives the pipeline's samples."""
    containers = [CONTAINERS["m4a with its index last"], CONTAINERS["mp3"]]
    files = [speech.encode(speech.samples("short"), **each) for each in containers]
    async with ingress_for(whisper) as ingress:
        replies = await asyncio.gather(*(verbose(ingress, file) for file in files))
    for file, reply in zip(files, replies, strict=True):
        assert_equals_the_pipelines(reply, speech.oracle(speech.decode(file)))
        assert "was reading the newspaper near the window" in " ".join(words(reply["text"]))
        assert reply["language"] == "english"
        assert reply["duration"] == pytest.approx(7.13, abs=0.15)


async def test_the_language_the_task_and_the_prompt_act_as_in_the_pipeline(whisper):
    german = speech.samples("german")
    async with ingress_for(whisper) as ingress:
        detected, forced, translated, prompted = await asyncio.gather(
            verbose(ingress, clip("german")),
            verbose(ingress, clip("german"), language="nl-BE"),
            verbose(ingress, clip("german"), TRANSLATIONS),
            verbose(ingress, clip("german"), prompt="guten morgen<|en|> vielen dank für"),
        )
    assert [each["language"] for each in (detected, forced)] == ["german", "dutch"]
    assert "Thank you" in translated["text"]
    assert prompted["text"] != detected["text"]
    assert_equals_the_pipelines(detected, speech.oracle(german))
    assert_equals_the_pipelines(forced, speech.oracle(german, language="nl"))
    assert_equals_the_pipelines(translated, speech.oracle(german, task="translate"))
    expected = speech.oracle(german, prompt="guten morgen vielen dank für")
    assert prompted["text"] == expected["text"].strip()


async def test_three_minutes_lose_and_repeat_no_sentence_though_the_replica_dies(whisper):
    async with ingress_for(whisper) as ingress:
        calls = []

        async def die_once(options, call):
            calls.append(call)
            async for event in call.run_on(whisper):
                yield event
                progress = getattr(event, "progress", Progress())
                if len(calls) == 1 and progress.window_start and progress.window_tokens:
                    await until_sent()
                    replica.break_channels(ConnectionError())
                    return

        replica = ingress.model.add_replica("replica", die_once)
        *deltas, done = events_of(await post(ingress, clip("long"), stream="true"))
        billed = await ingress.control.billed()
    assert len(calls) == 2
    assert "".join(delta["delta"] for delta in deltas) == done["text"]
    seconds = len(speech.samples("long")) / RATE
    assert seconds > 180
    assert (
        billed.prompt_tokens == done["usage"]["input_tokens"] == pytest.approx(50 * seconds, abs=1)
    )

    spoken = words(" ".join(speech.SENTENCES))
    matcher = difflib.SequenceMatcher(None, spoken, words(done["text"]), autojunk=False)
    # The model mishears a word or two in a row. A sentence has at least nine.
    for kind, start, end, heard_start, heard_end in matcher.get_opcodes():
        if kind != "equal":
            assert max(end - start, heard_end - heard_start) < 5, spoken[start:end]
    assert matcher.ratio() > 0.9


async def test_an_english_only_model_transcribes_and_refuses_other_languages():
    async with ingress_for(speech.service(speech.ENGLISH_WHISPER)) as ingress:
        reply = await verbose(ingress, clip("short"), language="English")
        assert error_of(await post(ingress, language="de"), 400)["param"] == "language"
        assert "translate" in error_of(await post(ingress, path=TRANSLATIONS), 400)["message"]
    expected = speech.oracle(speech.samples("short"), speech.ENGLISH_WHISPER)
    assert_equals_the_pipelines(reply, expected)


async def test_a_replicas_refusals_are_http_errors_and_cost_nothing(whisper):
    async with ingress_for(whisper, audio={"max_duration_s": 6}) as ingress:
        no_audio = await post(ingress, b"Hello", stream="true")
        assert error_of(no_audio, 400)["code"] == "invalid_audio"
        assert error_of(await post(ingress, clip("short")), 400)["code"] == "audio_too_long"
        assert error_of(await post(ingress, language="xx"), 400)["param"] == "language"
        for path in ("/v1/completions", "/v1/embeddings"):
            reply = await ingress.http.post(path, json=COMPLETION | {"input": "a"}, headers=USER)
            assert TRANSCRIPTIONS in error_of(reply, 400)["message"]
        assert (await ingress.control.billed()).requests == 0
    assert whisper.report()["in_flight"] == 0
    assert await whisper.probe()


def test_the_dry_run_passes_whisper_and_names_a_setting_that_it_cannot_have():
    entry = {"name": "m", "source": models.folder(speech.WHISPER)}
    sound, quantized = dry_run([ModelConfig(**entry), ModelConfig(**entry, quantization="int8")])
    assert sound.verdict == Verdict.NO_FAULT
    assert (quantized.verdict, quantized.detail[:12]) == (Verdict.CANNOT_LOAD, "quantization")


@pytest.mark.parametrize(
    ("response_format", "expected"),
    [
        ("text", TEXT + "\n"),
        (
            "srt",
            "1\n00:00:00,000 --> 00:00:02,500\nFish & chips.\n\n"
            "2\n01:00:00,000 --> 01:01:01,020\na -> b\n\n",
        ),
        (
            "vtt",
            "WEBVTT\n\n00:00:00.000 --> 00:00:02.500\nFish &amp; chips.\n\n"
            "01:00:00.000 --> 01:01:01.020\na --&gt; b\n\n",
        ),
    ],
)
async def test_text_and_subtitles(response_format, expected):
    async with running_ingress(SCRIPT) as ingress:
        assert (await post(ingress, response_format=response_format)).text == expected


async def test_replies_follow_openais_description():
    components = json.loads(needs.spec("openai-openapi.json").read_text())["components"]
    async with running_ingress(SCRIPT, SCRIPT, SCRIPT, SCRIPT) as ingress:
        delta, _, done = events_of(await post(ingress, stream="true"))
        replies = {
            "CreateTranscriptionResponseJson": (await post(ingress)).json(),
            "CreateTranscriptionResponseVerboseJson": await verbose(ingress, b"a"),
            "CreateTranslationResponseVerboseJson": await verbose(ingress, b"a", TRANSLATIONS),
            "TranscriptTextDeltaEvent": delta,
            "TranscriptTextDoneEvent": done,
        }
    for name, reply in replies.items():
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        jsonschema.Draft202012Validator(schema).validate(reply)
        assert reply.get("text", TEXT) == TEXT


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"timestamp_granularities[]": ["word", "segment"]}, "word timestamps"),
        ({"timestamp_granularities": "word"}, "word timestamps"),
        ({"response_format": "diarized_json"}, "diarization"),
        ({"known_speaker_names[]": "Ann"}, "diarization"),
        ({"include[]": "logprobs"}, "logprobs"),
        ({"keywords[]": "Ray"}, "keywords"),
        ({"languages[]": "de"}, "languages"),
        ({"stream": "true", "response_format": "srt"}, "srt"),
        ({"response_format": "xml"}, "response_format"),
        ({"temperature": "nan"}, "temperature"),
        ({"temperature": "-1"}, "temperature"),
    ],
)
async def test_what_cannot_be_honoured_is_named(fields, named):
    async with running_ingress() as ingress:
        assert named in error_of(await post(ingress, **fields), 400)["message"]


async def test_an_upload_is_limited_and_reaches_the_replica_whole_without_the_disk():
    audio = bytes(range(256)) * 8192
    fields = {"language": "", "temperature": "0.5", "prompt": "Grüße"}
    async with running_ingress(SCRIPT, audio={"max_mb": 2}, max_body_mb=1) as ingress:
        with mock.patch.object(tempfile, "TemporaryFile", side_effect=AssertionError):
            assert (await post(ingress, audio, **fields)).status_code == 200
        assert "2 MiB" in error_of(await post(ingress, audio + b"!"), 413)["message"]
        error_of(await ingress.http.post(TRANSCRIPTIONS, json={}, headers=USER), 415)
    (request,) = ingress.model.requests
    assert request.audio == audio
    assert (request.language, request.temperature, request.prompt) == (None, 0.5, "Grüße")
    assert request.tenant.id == "key_user"


async def test_a_failover_resumes_after_the_last_segment_and_is_billed_once():
    scripts = [AudioAccepted(), FIRST, ConnectionError()], [AudioAccepted(), LAST]
    async with running_ingress(*scripts) as ingress:
        ingress.control.status = replace(SERVING, prices=TokenPrices(2, 2, 5))
        ingress.control.limit_user(tokens_per_day=1000)
        await ingress.control.wait_for_syncs(2)
        assert (await post(ingress)).json()["text"] == TEXT
        billed = await ingress.control.billed()
        assert error_of(await post(ingress), 429)["param"] == "tokens_per_day"
    assert [request.resume for request in ingress.model.requests] == [None, FIRST.progress]
    assert billed[:3] == (1, 3700 * 50 + 3, 3)
    assert billed.cost == 2 * billed.prompt_tokens + 5 * 3


async def test_a_file_that_kills_replicas_before_any_output_is_ended_after_two():
    scripts = [[AudioAccepted(), ConnectionError()]] * 2
    with mock.patch("deployments.ingress.dispatch.failover._SUSPECT_REQUEST_DELAY_S", 0):
        async with running_ingress(*scripts) as ingress:
            (event,) = events_of(await post(ingress, stream="true"))
    assert event["error"]["code"] == "replicas_lost"


async def test_a_full_queue_is_a_503_and_a_client_that_leaves_cancels_the_call():
    first_part_sent = asyncio.Event()

    async def hang():
        first_part_sent.set()
        await asyncio.Event().wait()

    async with running_ingress([overloaded("Full.").failure], [*SCRIPT[:2], hang]) as ingress:
        assert error_of(await post(ingress, stream="true"), 503)["code"] == "overloaded"
        request = asyncio.ensure_future(post(ingress))
        await first_part_sent.wait()
        await until_sent()
        request.cancel()
        await ingress.model.was_cancelled.wait()
        assert (await ingress.control.billed())[:3] == (1, 125 + 3, 2)
