"""JSON in and out of the API, with the limits of `ctxmesh.jsontext`."""

from collections.abc import Iterable, Mapping
from typing import IO, Any

from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from ctxmesh import jsontext
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Json:
        assert parser_context
        try:
            return jsontext.loads(parser_context["request"].body)  # unlike the stream, it has a size limit
        except jsontext.JsonError as error:
            raise Refusal(422, "invalid", f"The body {error}.") from None


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(
        self, data: Json, accepted_media_type: str | None = None, renderer_context: Mapping[str, Any] | None = None
    ) -> bytes:
        return b"" if data is None else jsontext.dumps(data)


class AlwaysJson(BaseContentNegotiation):
    """Ignores `Content-Type` and `Accept`: `curl -d` sends the wrong type, and a stream's refusal is JSON too."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type
