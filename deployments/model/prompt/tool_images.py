"""Shows the images in tools' results to the model, or puts notes in their place.

The client did not choose these images, and sends them again with every turn. So one that the model
cannot use must not refuse the chat, as an image that a user attaches does.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import TypeVar

from deployments.contracts.failures import RequestError
from deployments.contracts.notes import left_out
from deployments.contracts.requests import IMAGE_MARK, Chat, Picture
from deployments.model.prompt.chat_template import ChatTemplate
from deployments.model.prompt.history import Message
from deployments.model.prompt.traits import sample_tool_loop
from deployments.model.workers import Job

_Encoded = TypeVar("_Encoded")
_Placement = Callable[[list[Message]], list[Message]]

_MARKED_NUMBER = re.compile(f"{IMAGE_MARK}([0-9]+){IMAGE_MARK}")
_FIRST_PICTURE = f"{IMAGE_MARK}0{IMAGE_MARK}"
_MOVED = "[The image follows.]"
# Some templates want the assistant to speak between a tool's result and the user.
_ACKNOWLEDGEMENT = {"role": "assistant", "content": "I will look at what the tool returned."}


class ToolImages:
    """Fits the images that tools returned to one model."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template

    def encode(self, chat: Chat, encode: Callable[[Chat], Job[_Encoded]]) -> Job[_Encoded]:
        """Calls `encode` on the chat, with those of its tools' images that the model can use."""
        numbers = _numbers_in_results(chat)
        if not numbers:
            return (yield from encode(chat))
        if not self._template.takes_images:
            return (yield from encode(_with_notes(chat, numbers, "this model takes only text")))
        try:
            return (yield from encode(self._placed(chat)))
        except RequestError:
            # Processing is slow, so the images are tried one by one only after a failure.
            unusable = yield from self._unusable(chat, numbers)
            if not unusable:
                raise
        chat = _with_notes(chat, unusable, "it is damaged, or has a shape that cannot be used")
        return (yield from encode(self._placed(chat)))

    def _placed(self, chat: Chat) -> Chat:
        if not chat.pictures:
            return chat
        return replace(chat, messages=self._placement(chat.messages))

    def _unusable(self, chat: Chat, numbers: set[int]) -> Job[set[int]]:
        unusable = set()
        for number in numbers:
            yield
            alone = Chat([_from_user(_FIRST_PICTURE)], pictures=(chat.pictures[number],))
            try:
                self._template.render_tokens(alone)
            except RequestError:
                unusable.add(number)
        return unusable

    @cached_property
    def _placement(self) -> _Placement:
        """The smallest change to a chat with which the template shows a tool's image."""
        in_results: _Placement = list
        after_results = partial(_with_images_after_results, between=[])
        for placement in (in_results, after_results):
            if self._shows_images(placement):
                return placement
        return partial(_with_images_after_results, between=[_ACKNOWLEDGEMENT])

    def _shows_images(self, placement: _Placement) -> bool:
        """Whether a tool's image adds as much to the template's text as a user's image does."""
        try:
            from_tool = self._image_length(lambda images: placement(_loop_with_result(images)))
            return from_tool == self._image_length(lambda images: [_from_user(images)])
        except RequestError:
            return False

    def _image_length(self, messages_with: Callable[[str], list[Message]]) -> int:
        """How many characters a second image adds to the text of some messages."""
        lengths = []
        for count in (1, 2):
            chat = Chat(messages_with(_FIRST_PICTURE * count), pictures=(Picture(b"", "probe"),))
            lengths.append(len(self._template.render_text(chat)))
        return lengths[1] - lengths[0]


def _loop_with_result(content: str) -> list[Message]:
    *earlier, result = sample_tool_loop(call_count=1)
    return [*earlier, result | {"content": content}]


def _numbers_in_results(chat: Chat) -> set[int]:
    if not chat.pictures:
        return set()
    results = [message["content"] for message in chat.messages if message["role"] == "tool"]
    return {int(number) for result in results for number in _MARKED_NUMBER.findall(result)}


def _with_notes(chat: Chat, numbers: set[int], why: str) -> Chat:
    """Replaces the pictures that have these numbers with notes, and numbers the others again."""
    kept: list[Picture] = []

    def stand_in(marked: re.Match[str]) -> str:
        number = int(marked[1])
        if number in numbers:
            return left_out("An image", why)
        kept.append(chat.pictures[number])
        return f"{IMAGE_MARK}{len(kept) - 1}{IMAGE_MARK}"

    messages = [
        message | {"content": _MARKED_NUMBER.sub(stand_in, message["content"])}
        for message in chat.messages
    ]
    return replace(chat, messages=messages, pictures=tuple(kept))


def _with_images_after_results(messages: list[Message], between: list[Message]) -> list[Message]:
    """Moves the images of each run of results into a user message that follows the run."""
    moved: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if not are_results:
            moved += run
            continue
        images = []
        for result in run:
            images += [marked[0] for marked in _MARKED_NUMBER.finditer(result["content"])]
            text = _MARKED_NUMBER.sub("", result["content"])
            if text != result["content"]:
                text += _MOVED
            moved.append(result | {"content": text})
        if images:
            moved += [*between, _from_user("".join(images))]
    return moved


def _from_user(content: str) -> Message:
    return {"role": "user", "content": content}
