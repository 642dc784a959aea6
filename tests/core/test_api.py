"""What every API view has from DRF's classes."""

import pytest
from django.urls import get_resolver
from rest_framework.views import APIView

from apps.core.api import PublicView
from tests.registry.test_queries import filled, routes

TAKE_NO_API_TOKEN = {
    *("/api/health", "/api/docs", "/api/schema", "/.well-known/jwks.json"),
    *("/api/mesh/hops", "/api/runs/<uuid:id>/complete"),
}


def test_every_route_takes_a_token_unless_it_is_listed_here(db, client):
    views = dict(routes(get_resolver()))
    assert {path for path, view in views.items() if issubclass(view, PublicView)} == TAKE_NO_API_TOKEN
    assert {client.get(filled(path)).status_code for path in views.keys() - TAKE_NO_API_TOKEN} == {401}


def test_a_plain_drf_view_is_denied_by_default(db, rf):
    assert APIView.as_view()(rf.get("/", headers={"Authorization": "Bearer wrong"})).status_code == 401


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain", ""])
def test_json_is_read_and_written_whatever_the_headers_say(api, kind):
    def faults(body):
        response = api.generic("POST", "/api/runs", body, kind, headers={"Accept": "text/html"})
        assert (response.status_code, response["Content-Type"]) == (422, "application/json")
        return response.json()["error"]

    assert faults('{"agent": 1}')["details"][0]["path"] == "agent"
    assert faults("") == faults("{}")
    assert "not valid JSON" in faults("a=1")["message"]
