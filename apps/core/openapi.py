"""Describing views in the OpenAPI document. A handler's docstring is its description."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from pydantic import BaseModel, create_model

from ctxmesh.shapes import Shape

Handler = TypeVar("Handler", bound=Callable[..., Any])

_QUERY = "query_parameters"
_REPEATED = {"type": "array", "items": {"type": "string"}}
_PAGE_PARAMETERS = [
    OpenApiParameter("limit", {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}),
    OpenApiParameter("cursor", str, description="From the `next` of the page before."),
]


class ErrorDetail(Shape):
    path: str
    """Where in the request the fault is, such as `spec.steps[0].name`."""
    message: str


class ErrorBody(Shape):
    code: str
    """Stable, for programs."""
    message: str
    """For people."""
    details: list[ErrorDetail]


class Error(Shape):
    """The shape of every error."""

    error: ErrorBody


def documented(
    operation: str,
    *,
    body: type[BaseModel] | None = None,
    returns: type[BaseModel] | None = None,
    page_of: type[BaseModel] | None = None,
    status: int | tuple[int, ...] = 200,
    query: Mapping[str, type] | None = None,
    tag: str | None = None,
) -> Callable[[Handler], Handler]:
    """Describe a handler: `@documented("startRun", body=Start, returns=Run, status=202)`.

    A query parameter that is not described here is refused.
    """
    parameters = [OpenApiParameter(name, _REPEATED if kind is list else kind) for name, kind in (query or {}).items()]
    if page_of:
        returns, parameters = _page(page_of), [*parameters, *_PAGE_PARAMETERS]
    answers = dict.fromkeys(status if isinstance(status, tuple) else (status,), returns)
    describe = extend_schema(
        operation_id=operation,
        request=body,
        responses={**answers, "default": OpenApiResponse(Error, "A refusal.")},
        parameters=parameters,
        tags=[tag] if tag else None,
    )

    def decorate(handler: Handler) -> Handler:
        vars(handler)[_QUERY] = tuple(parameter.name for parameter in parameters)
        return describe(handler)

    return decorate


def query_parameters(handler: Callable[..., Any]) -> tuple[str, ...] | None:
    """Return the names that the handler's `documented` gave, or None if it is not documented."""
    return getattr(handler, _QUERY, None)


class Inspector(AutoSchema):
    def get_auth(self) -> list[dict[str, Any]]:
        return [{"token": []}] if self.view.authentication_classes else []

    def _is_list_view(self, serializer: Any = None) -> bool:
        return False  # guessed from the path by default; here a list says so with `page_of`


GENERATED = {"use_attribute_docstrings": False}
"""For a model that is made at run time. Searching for its source would add a second to every start."""


@cache
def _page(item: type[BaseModel]) -> type[BaseModel]:
    fields: dict[str, Any] = {"results": list[item], "next": str | None}  # type: ignore[valid-type]
    return create_model(f"{item.__name__}Page", __base__=Shape, __cls_kwargs__=GENERATED, **fields)
