"""Speech to text with the official SDK."""

import openai
import pytest

from tests.support import models, speech
from tests.support.server import eventually


def test_the_sdk_transcribes_translates_and_streams(server):
    audio = server.client.audio
    german = {"model": speech.WHISPER, "file": speech.DATA / "german.ogg"}
    with server.added(speech.WHISPER) as model:
        assert model["task"] == "transcribe"
        whole = audio.transcriptions.create(
            **german, response_format="verbose_json", timestamp_granularities=["segment"]
        )
        *deltas, done = audio.transcriptions.create(**german, stream=True)
        subtitles = audio.translations.create(**german, response_format="srt")
        with pytest.raises(openai.BadRequestError, match="/v1/audio/transcriptions"):
            server.client.completions.create(model=speech.WHISPER, prompt="Hi")
    assert whole.language == "german"
    assert whole.segments[0].text.startswith(" Guten Morgen")
    assert "".join(event.delta for event in deltas) == done.text == whole.text
    assert subtitles.startswith("1\n00:00:00,000 --> ")
    assert "Thank you" in subtitles

    def billed_audio():
        return sum(row["prompt_tokens"] for row in server.usage(model=speech.WHISPER))

    eventually(lambda: billed_audio() == 3 * done.usage.input_tokens)


@pytest.mark.parametrize("model", [models.GPT2, models.EMBEDDER])
def test_a_model_for_another_task_says_so(server, model):
    with pytest.raises(openai.BadRequestError) as raised:
        server.client.audio.transcriptions.create(model=model, file=speech.DATA / "short.ogg")
    assert raised.value.code == "wrong_model_task"
