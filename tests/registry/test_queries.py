"""Every route refuses a query parameter that it does not document."""

import re
from uuid import UUID

from django.urls import URLResolver, get_resolver

from apps.core.api import ApiView
from tests.support.manifests import registry


def routes(resolver):
    for each in resolver.url_patterns:
        if isinstance(each, URLResolver):
            yield from routes(each)
        elif issubclass(view := getattr(each.callback, "view_class", object), ApiView):
            yield f"/{each.pattern}", view


def filled(path):
    return re.sub(r"<[^>]*>|{[^}]*}", lambda _: str(UUID(int=1)), path)


def faults(response):
    return response.json()["error"]["details"] if response.status_code == 422 else []


def test_every_read_refuses_an_unknown_parameter(api):
    paths = [filled(path) for path, view in routes(get_resolver()) if hasattr(view, "get")]
    assert {"/api/runs", "/api/conversations", "/api/tenants", "/api/health", "/metrics"} < set(paths)
    for path in paths:
        assert [each["path"] for each in faults(api.get(f"{path}?bogus=1"))] == ["bogus"], path
        assert api.head(f"{path}?bogus").status_code == 422, path


def test_every_operation_takes_what_it_documents_and_nothing_else(api):
    paths = api.get("/api/schema").json()["paths"]
    names = {
        (method.upper(), filled(path)): {each["name"] for each in about.get("parameters", []) if each["in"] == "query"}
        for path, operations in paths.items()
        for method, about in operations.items()
    }
    everything = {"bogus"}.union(*names.values())
    assert {"dryRun", "wait", "cursor"} < everything
    for (method, path), documented in names.items():
        response = api.generic(method, f"{path}?{'&'.join(everything)}")
        assert {each["path"] for each in faults(response)} == everything - documented, (method, path)


def test_the_refusal_names_the_nearest_parameter_or_else_all_of_them(api):
    assert faults(api.get("/api/runs?workflw=x")) == [
        {"path": "workflw", "message": "unknown parameter (did you mean 'workflow'?)"}
    ]
    assert faults(api.get("/api/approvals?page=2"))[0]["message"].endswith("(this route takes limit, cursor)")
    assert faults(api.get("/api/whoami?a"))[0]["message"].endswith("(this route takes none)")


def test_a_mistyped_dry_run_stores_nothing(api):
    assert api.apply(registry(), "?dryrun=true").status_code == 422
    assert api.get("/api/namespaces/default/agentregistries").json()["results"] == []


def test_a_missing_token_and_a_wrong_method_are_told_first(api, client):
    assert client.get("/api/runs?bogus").status_code == 401
    assert api.delete("/api/runs?bogus").status_code == 405
