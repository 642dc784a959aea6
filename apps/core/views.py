"""The API's description of itself."""

from functools import cache

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.generators import SchemaGenerator
from rest_framework.request import Request

from apps.core.api import PublicView, error_response
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json


class Schema(PublicView):
    """Public, because a browser sends no token. It is the same for every installation, and shows nothing stored."""

    schema = None

    def get(self, request: Request) -> Json:
        return _document()


class Docs(PublicView):
    schema = None

    def get(self, request: Request) -> HttpResponse:
        return render(request, "core/api_docs.html")


@csrf_exempt
def unknown_path(request: HttpRequest) -> HttpResponse:
    return error_response(Refusal(404, "not_found", "There is no such route. /api/docs lists them."))


@cache
def _document() -> Json:
    return SchemaGenerator().get_schema(public=True)
