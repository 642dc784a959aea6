import json
import re
from datetime import timedelta

import pytest
from django.contrib.staticfiles import finders
from django.core.management import call_command
from django.db import connection
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rest_framework.request import Request

from apps.accounts.models import AuditEntry
from apps.core.pagination import paginate
from apps.registry.models import AgentDeployment
from tests.support.manifests import agent, manifest, registry, team
from tests.support.platform import sql

AGENTS = "/api/namespaces/default/agentdeployments"
TENANT = manifest("Tenant", "acme", None, {"namespaces": ["default"]})

YAML = """
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: main}
spec: {memberSelector: {}}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: a}
spec: {endpoint: "http://a"}
"""


def refusal(response):
    error = response.json()["error"]
    assert error.keys() == {"code", "message", "details"}
    return response.status_code, error["code"]


def test_apply_takes_yaml_and_says_what_changed(api):
    first = api.apply(YAML, "?namespace=mine").json()
    assert (first["items"][0]["status"]["members"], first["changes"]) == (["a"], ["created", "created"])
    assert api.apply(YAML.replace("//a", "//b"), "?namespace=mine").json()["changes"] == ["unchanged", "configured"]
    assert api.get("/api/namespaces/mine/agentregistries/main/").json() == first["items"][0]


def test_one_malformed_manifest_stores_nothing_and_every_fault_says_where_it_is(api):
    response = api.apply([agent("good"), agent("b", rol="x"), registry(roles="x")])
    assert refusal(response) == (422, "invalid")
    first, second = response.json()["error"]["details"]
    assert first == {
        "path": "spec.rol",
        "message": "unknown field (did you mean 'role'?) (in manifest 2, AgentDeployment/b)",
    }
    assert second["path"] == "spec.roles"
    assert not AgentDeployment.objects.exists()


@pytest.mark.parametrize(("query", "status"), [("?dryRun=true", 200), ("?dryrun=true", 422), ("?dryRun=yes", 422)])
def test_what_may_be_meant_as_a_dry_run_changes_nothing(api, query, status):
    api.apply(agent("kept"))
    assert api.apply(agent("a"), query).status_code == status
    api.send("PUT", f"{AGENTS}/a{query}", agent("a"))
    api.delete(f"{AGENTS}/kept{query}")
    assert [row.name for row in AgentDeployment.objects.all()] == ["kept"]


def test_a_resource_is_put_read_and_deleted_with_each_write_in_the_audit_log(api):
    assert api.send("PUT", f"{AGENTS}/a", agent("a")).status_code == 201
    assert api.send("PUT", f"{AGENTS}/a", agent("a", maxTurns=3)).status_code == 200
    assert api.get(f"{AGENTS}/a").json()["metadata"]["generation"] == 2
    assert api.delete(f"{AGENTS}/a").status_code == 204
    assert refusal(api.get(f"{AGENTS}/a")) == refusal(api.delete(f"{AGENTS}/a")) == (404, "not_found")
    log = AuditEntry.objects.filter(target="AgentDeployment/a").order_by("id")
    assert [(each.username, each.namespace, each.detail["change"]) for each in log] == [
        ("root", "default", change) for change in ("created", "configured", "deleted")
    ]


@pytest.mark.parametrize("body", [agent("b"), agent("a", namespace="other"), registry("a"), [agent("a"), agent("b")]])
def test_a_put_must_be_of_the_resource_in_its_path(api, body):
    assert refusal(api.send("PUT", f"{AGENTS}/a", body)) == (422, "invalid")


@pytest.mark.parametrize(
    ("namespace", "role", "read", "write"),
    [
        ("default", "editor", 200, 200),
        ("default", "viewer", 200, 403),
        ("default", "runner", 200, 403),
        ("other", "editor", 404, 404),
    ],
)
def test_roles_bound_reads_and_writes(api, api_as, namespace, role, read, write):
    api.apply(agent("a"))
    user = api_as("ann", namespace, role)
    assert user.get(AGENTS).status_code == user.get(f"{AGENTS}/a").status_code == read
    assert user.apply(agent("a")).status_code == user.send("PUT", f"{AGENTS}/a", agent("a")).status_code == write
    assert user.delete(f"{AGENTS}/a").status_code == (204 if write == 200 else write)
    assert user.get("/api/whoami").json() == {
        "user": "ann",
        "superuser": False,
        "roles": {namespace: role},
        "scopes": [],
    }


def test_one_forbidden_manifest_refuses_the_whole_apply(api_as):
    editor = api_as("ann", "default", "editor")
    assert editor.apply([agent("a"), agent("b", namespace="other")]).status_code == 404
    assert editor.apply([agent("a"), TENANT]).status_code == 403
    assert not AgentDeployment.objects.exists()


def test_tenants_are_for_superusers(api, api_as):
    assert api.send("PUT", "/api/tenants/acme", TENANT).status_code == 201
    [listed] = api.get("/api/tenants").json()["results"]
    assert "namespace" not in listed["metadata"]
    editor = api_as("ann", "default", "editor")
    assert refusal(editor.get("/api/tenants")) == refusal(editor.delete("/api/tenants/acme")) == (403, "forbidden")


def test_pages_have_no_gap_when_rows_go_in_between(api):
    api.apply([agent(name) for name in "edcba"])
    names, url = [], f"{AGENTS}?limit=2"
    while url:
        page = api.get(url).json()
        names += [each["metadata"]["name"] for each in page["results"]]
        api.delete(f"{AGENTS}/{names[-1]}")
        url = page["next"]
    assert names == list("abcde")


def test_pages_follow_several_columns_through_ties(db, rf):
    now = timezone.now()
    AuditEntry.objects.bulk_create(AuditEntry(at=now + timedelta(microseconds=n % 3)) for n in range(10))
    ids, url = [], "/?limit=3"
    while url:
        page = paginate(Request(rf.get(url)), AuditEntry.objects.all(), ("-at", "id"), lambda row: row.id).data
        ids, url = ids + page["results"], page["next"]
    assert ids == [row.id for row in AuditEntry.objects.order_by("-at", "id")]


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("GET", "/api/nowhere", "", (404, "not_found")),
        ("POST", "/api/namespaces/default/gadgets", "", (404, "not_found")),
        ("GET", f"{AGENTS}/%00", "", (404, "not_found")),
        ("GET", "/api/apply", "", (405, "method_not_allowed")),
        ("OPTIONS", "/api/apply", "", (405, "method_not_allowed")),
        *(("GET", f"{AGENTS}?limit={limit}", "", (422, "invalid")) for limit in ("0", "1001", "x", "%C2%B2", "%00")),
        ("GET", f"{AGENTS}?cursor=forged:x", "", (422, "invalid")),
        ("PUT", f"/api/namespaces/{'n' * 64}/agentdeployments/a", agent("a"), (422, "invalid")),
        ("POST", "/api/apply", "", (422, "invalid")),
        ("POST", "/api/apply", "a: [", (422, "invalid")),
        ("POST", "/api/apply", [agent("a"), agent("a", maxTurns=1)], (422, "invalid")),
        pytest.param("POST", "/api/apply", " " * (4 * 2**20 + 1), (413, "too_large"), id="too large"),
    ],
)
def test_every_error_has_the_one_shape(api, method, path, body, expected):
    assert refusal(api.send(method, path, body)) == expected


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic YTpi", "Bearer \xff"])
def test_a_missing_or_wrong_token_gets_401(db, client, header):
    response = client.get("/api/whoami", headers={"Authorization": header})
    assert (refusal(response), response["WWW-Authenticate"]) == ((401, "unauthenticated"), "Bearer")


@pytest.mark.django_db(transaction=True)
def test_a_lost_database_connection_gets_503_and_the_next_one_works(api, postgres):
    sql(postgres.url(), "SELECT pg_terminate_backend(%s, 5000)", [connection.connection.info.backend_pid])
    assert refusal(api.get("/api/whoami")) == (503, "unavailable")
    connection.close()
    assert api.get("/api/whoami").status_code == 200


ODD_TEXT = st.sampled_from(["", "a", "\0", "\ud800", "main", "http://a", "(", "\\"])
ODD_JSON = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, -1, 1.5, 10**30]) | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ODD_TEXT, inner, max_size=2),
    max_leaves=3,
)
SAMPLES = [
    agent("a", model={"routeRef": "r", "instructions": "x"}, runtime={"outputSchema": {"type": "object", "$ref": "#"}}),
    agent("b", image="b", env=[{"name": "A", "value": "b"}], resources={"limits": {"cpu": "1"}}),
    registry(rolePolicy=[{"from": "worker", "to": ["worker"]}]),
    team("t", {"agentRef": "a", "transferTo": ["b"]}, [{"name": "b", "agentRef": "b", "delegateTo": ["a"]}]),
    manifest("GuardrailPolicy", "p", None, {"patternDenylist": [{"name": "n", "pattern": "a"}]}),
    TENANT,
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_value_in_any_field_causes_a_server_error(api, data):
    value = json.loads(json.dumps(data.draw(st.sampled_from(SAMPLES))))
    container, key = data.draw(st.sampled_from(list(places(value))))
    container[key] = data.draw(ODD_JSON)
    assert api.apply(value).status_code in (200, 422)


def test_the_openapi_document_is_valid_and_describes_every_view(tmp_path, client):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    document = client.get("/api/schema").json()
    assert "timeoutSeconds" in document["components"]["schemas"]["AgentSpec"]["properties"]
    assert document["paths"]["/api/apply"]["post"]["security"] == [{"token": []}]


def test_the_docs_page_loads_only_files_that_are_installed(client):
    links = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', client.get("/api/docs").text)
    assert len(links) == 2
    assert all(finders.find(link.removeprefix("/static/")) for link in links)


def test_the_key_set_needs_no_token(db, client):
    assert client.get("/.well-known/jwks.json").json()["keys"][0]["alg"] == "ES256"
