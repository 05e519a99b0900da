"""The parts of a message's content, in the form of OpenAI's chat and Assistants APIs."""

from typing import Annotated

from deployments.contracts.failures import RequestError, invalid
from deployments.ingress.api.common.fields import Body, required, string_as_object
from deployments.ingress.http.errors import quote
from deployments.ingress.http.images import mark


class ImageUrl(Body):
    """Where an image is: a data URL, or an HTTP URL on a host that the operator allows."""

    url: str


class ContentPart(Body):
    """A text, a refusal or an image within a message."""

    type: str
    image_url: Annotated[ImageUrl, string_as_object("url")] | None = None
    text: str | None = None
    refusal: str | None = None

    def to_text(self, path: str) -> str:
        """The part's text, or the marker of its image. Errors name the part by `path`."""
        if self.type == "image_url":
            if self.image_url is None:
                raise required(f"{path}.image_url")
            return mark(self.image_url.url, path)
        if self.type not in ("text", "refusal"):
            raise unknown_part(path, self.type)
        text = self.text if self.type == "text" else self.refusal
        if text is None:
            raise required(f"{path}.{self.type}")
        return text


def unknown_part(path: str, part_type: str) -> RequestError:
    """The 400 for content such as audio or a file, which no model here can take."""
    message = f"{path} has the type {quote(part_type)}, but only text and images are supported."
    return invalid(message, f"{path}.type")
