"""Images in tools' results: a vision model sees them, and nothing about them refuses a chat."""

import pytest
from transformers import AutoProcessor

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import IMAGE_MARK, Chat, Picture
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models
from tests.support.pictures import drawing, file_of
from tests.support.replies import FakeModel, finish

RED = Picture(file_of(drawing("red")), "red")
DAMAGED = Picture(RED.data[:120], "damaged")


PARTS = (
    "{% for part in message.content %}{{ part.text }}"
    "{{ '<image>' if part.type == 'image' }}{% endfor %}"
)
PRINTED_RESULTS = (
    "{% if message.role == 'tool' %}{{ message.content | string }}"
    "{% else %}" + PARTS + "{% endif %}"
)
NO_USER_AFTER_RESULT = (
    "{% if message.role == 'user' and not loop.first and loop.previtem.role == 'tool' %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}"
)


def template_writing(content):
    """A template that knows tools. `content` is the Jinja that writes a message's content."""
    return (
        "{{ tools | tojson if tools }}"
        "{% for message in messages %}<{{ message.role }}>"
        + content
        + "{% for call in message.tool_calls %}"
        '<tool_call>\n{"name": "{{ call.function.name }}", '
        '"arguments": {{ call.function.arguments | tojson }}}\n</tool_call>'
        "{% endfor %}<end_of_utterance>{% endfor %}"
        "{{ '<assistant>' if add_generation_prompt }}"
    )


def tool_loop(*returned, attached=None):
    marks = [f"{IMAGE_MARK}{number}{IMAGE_MARK}" for number in range(len(returned) + 1)]
    call = {"type": "function", "id": "1", "function": {"name": "look", "arguments": {}}}
    messages = [
        {"role": "user", "content": "Look"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Seen" + "".join(marks[:-1])},
    ]
    if attached is None:
        return Chat(messages, pictures=returned)
    messages.append({"role": "user", "content": marks[-1]})
    return Chat(messages, pictures=(*returned, attached))


@pytest.fixture(scope="module")
def vision_prompt():
    """Gives a chat's text as a vision model sees it, with `<global-img>` once for each image."""
    processor = AutoProcessor.from_pretrained(models.folder(models.SMOL_VLM))
    processor.image_processor.do_image_splitting = False
    processor.image_processor.size = {"longest_edge": 64}
    vocabulary = Vocabulary(processor.tokenizer)

    def prompt(chat, template=None):
        encoder = PromptEncoder(processor.tokenizer, vocabulary, template, processor)
        return processor.tokenizer.decode(finish(encoder.encode(chat, limit=2000)).token_ids)

    return prompt


def test_a_text_model_reads_a_note():
    assert "Seen[An image was left out: this model takes only text.]" in FakeModel().prompt(
        tool_loop(RED)
    )


def test_a_text_model_still_refuses_an_image_that_a_user_attaches():
    with pytest.raises(RequestError) as refusal:
        FakeModel().prompt(tool_loop(RED, attached=Picture(RED.data, "attached")))
    assert refusal.value.failure.param == "attached"


@pytest.mark.parametrize(
    ("content", "before_image"),
    [
        (None, "returned: Seen"),
        (PARTS, "<tool>Seen"),
        (PRINTED_RESULTS, "<tool>Seen[The image follows.]<end_of_utterance><user>"),
        (NO_USER_AFTER_RESULT + PRINTED_RESULTS, "the tool returned.<end_of_utterance><user>"),
    ],
    ids=["no tools", "images in results", "images from the user", "alternating roles"],
)
def test_a_vision_model_sees_the_image(vision_prompt, content, before_image):
    prompt = vision_prompt(tool_loop(RED), content and template_writing(content))
    assert prompt.count("<global-img>") == 1
    assert f"{before_image}<fake_token_around_image>" in prompt


def test_a_template_that_prints_a_result_gets_its_text(vision_prompt):
    assert "<tool>Seen<end" in vision_prompt(tool_loop(), template_writing(PRINTED_RESULTS))


def test_a_damaged_image_becomes_a_note_and_the_others_stay(vision_prompt):
    prompt = vision_prompt(tool_loop(DAMAGED, RED))
    assert prompt.count("<global-img>") == prompt.count("it is damaged") == 1
    with pytest.raises(RequestError, match="damaged cannot be decoded"):
        vision_prompt(tool_loop(RED, attached=DAMAGED))
