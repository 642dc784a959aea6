"""This module turns a payload into what a model reads: text, or a list of text and images."""

import json
from collections.abc import Callable

from pydantic_ai.messages import BinaryContent, ImageUrl, UserContent

from apps.agents.hosted.completion import Rejected
from ctxmesh.jsontext import Json

LinkImage = Callable[[ImageUrl], UserContent]
"""Returns an image's URL in a form that the library hands on to the provider, and does not fetch by itself."""


def as_text(value: Json) -> str:
    """Return a string as it is and anything else as JSON, less lone surrogates, since the libraries send UTF-8."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()


def well_formed(value: dict[str, Json]) -> dict[str, Json]:
    """Return a copy of the object, with its lone surrogates replaced."""
    return dict(json.loads(as_text(value)))


def is_parts(value: Json) -> bool:
    """Tell whether the value is a list of content parts, as OpenAI's chat API has them."""
    return isinstance(value, list) and bool(value) and all(map(_is_part, value))


def has_image(value: Json) -> bool:
    return is_parts(value) and any(part["type"] == "image_url" for part in value)


def of_user(value: Json, link_image: LinkImage) -> str | list[UserContent]:
    """Return a user's message. Raise `Rejected` if it has an image that cannot be sent."""
    if not is_parts(value):
        return as_text(value)
    return [
        as_text(each["text"]) if each["type"] == "text" else _image(each["image_url"], link_image) for each in value
    ]


def _is_part(part: Json) -> bool:
    match part:
        # With any other key it is somebody's own data, all of which the model should see.
        case {"type": "text", "text": str(), **rest} | {
            "type": "image_url",
            "image_url": {"url": str()} | str(),
            **rest,
        }:
            return not rest
    return False


def _image(image: Json, link_image: LinkImage) -> UserContent:
    image = image if isinstance(image, dict) else {"url": image}
    url, detail = as_text(image["url"]), {"detail": as_text(image["detail"])} if image.get("detail") else None
    if url.startswith(("http://", "https://")):
        return link_image(ImageUrl(url, vendor_metadata=detail))
    try:
        inline = BinaryContent.from_data_uri(url)
    except ValueError:
        inline = None
    if inline is None or not inline.is_image:
        raise Rejected("cannot be sent an image_url that is neither an http(s) URL nor an image as a base64 data: URL")
    return BinaryContent(inline.data, media_type=inline.media_type, vendor_metadata=detail)
