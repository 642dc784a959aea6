"""What an application's customers can do and see. Whatever is internal here has `secret` in its name or its text."""

import json
import re
import time
from contextlib import closing
from itertools import islice

import httpx
import pytest
from aiohttp import web
from django.urls import URLResolver, get_resolver

from apps.a2a.server import gateway
from ctxmesh import guests
from ctxmesh.client import Client
from tests.support import manifests
from tests.support.console import PASSWORD, Visitor
from tests.support.issuer import NAMESPACE
from tests.support.stage import Gate, Stage, accepted, failing, fan, refusal, step
from tests.support.teams import Talk, asks, delegate, form_team, hand_off, seat
from tests.support.waiting import eventually

SSE = {"Accept": "text/event-stream"}


def speaks(text, then):
    """Return a handler that streams the text, and then replies as `then` does."""

    def handler(call):
        lines = json.dumps({"delta": text}), json.dumps(then(call))
        return web.Response(text="\n".join(lines), content_type="application/x-ndjson")

    return handler


def after(turns, output):
    """Return a handler like `asks`, which keeps its results to itself."""
    return lambda call: {"output": output} if "output" in (reply := turns(call)) else reply


def events_in(lines):
    return (json.loads(line[5:]) for line in lines if line.startswith("data:"))


@pytest.fixture
def guest(stage):
    return stage.client("guest", "guest")


def test_a_guest_starts_only_what_is_open_and_cannot_tell_the_rest_from_what_is_absent(stage, guest):
    stage.agent("front", guests=True)
    form_team(stage, "echo", ["front"], guests=True)
    stage.workflow([step("go")], guests=True)
    stage.workflow([step("go")], "closed")
    for run in (stage.start(api=guest), stage.start_agent("front", api=guest), Talk(stage, guest).send("Hello")):
        assert guest.get(f"/api/runs/{run['id']}?wait=60").json()["status"] == "succeeded"

    refused = [
        *(stage.post(f"/api/workflows/{name}/runs", guest) for name in ("closed", "closes")),
        *(
            stage.post(path, guest, agent=name)
            for path in ("/api/runs", "/api/conversations")
            for name in ("echo", "ech")
        ),
        stage.post("/api/runs", guest, team="crews"),
        stage.post("/api/runs", guest, agent="front", plan=True),
        stage.post("/api/workflows/flow/runs", guest, requireApproval=True),
    ]
    for each in refused:
        assert (each.status_code, each.json()["error"]["message"].endswith("is not open to guests.")) == (403, True)
    assert stage.post("/api/workflows/flow/runs", guest, conversationId="someone-elses").status_code == 404


def test_closing_a_team_closes_its_conversations(stage, guest):
    stage.agent("helper")
    form_team(stage, "echo", ["helper"], guests=True)
    talk = Talk(stage, guest)
    form_team(stage, "echo", ["helper"])
    assert refusal(talk.post("Hello")) == (403, "forbidden")


def test_a_guest_is_not_told_why_a_resource_is_unsound(stage, guest):
    stage.apply(manifests.workflow("flow", [step("go", "secret-absent")], guests=True))
    refused = stage.post("/api/workflows/flow/runs", guest)
    assert (refusal(refused), "secret" in refused.text) == ((422, "unsound"), False)


def test_an_error_that_a_workflow_has_made_data_of_is_masked_too(stage, guest):
    stage.agent("broken", failing(message="secret host"))
    check = {"name": "check", "ask": {"prompt": "Go on?", "by": "owner"}, "input": {"all": "steps.fan.output"}}
    steps = [fan(completion="settled", join="check"), step("body", "broken"), {**check, "outputSchema": {}}]
    stage.workflow(steps, guests=True, output="steps.fan.output")
    path = f"/api/runs/{(run := stage.start({'items': [1]}, api=guest))['id']}?wait=60"
    masked = [{"error": {"type": "tool_error", "message": "It failed.", "node": None}}]

    assert guest.get(path).json()["requiresAction"]["input"] == {"all": masked}
    stage.decide(run, api=guest, output=True).raise_for_status()
    assert (guest.get(path).json()["output"], "secret host" in str(stage.get(run)["output"])) == (masked, True)


def test_a_guest_of_one_namespace_is_told_of_their_mistakes_in_another(stage):
    stage.platform.token(f"ed-{stage.namespace}", NAMESPACE, "guest")
    editor, run = stage.client("ed", "editor"), stage.run([step("go")])
    refused = editor.post(f"/api/runs/{run['id']}/retry")
    assert (refusal(refused), "succeeded" in refused.text) == ((409, "not_retryable"), True)


@pytest.mark.parametrize("by", [None, "editor"])
def test_a_question_for_staff_shows_a_guest_nothing_and_is_not_theirs_to_decide(stage, guest, by):
    stage.workflow([step("secret-step", input={"note": "'secret'"}, approval={"by": by})], guests=True)
    waiting = guest.get(f"/api/runs/{stage.start(api=guest)['id']}?wait=60")
    assert (waiting.json()["requiresAction"]["kind"], "secret" in waiting.text) == ("step_approval", False)
    assert guest.get("/api/approvals").json()["results"] == []
    assert refusal(stage.decide(waiting.json(), api=guest)) == (403, "forbidden")
    stage.decide(waiting.json(), "deny", reason="A secret reason").raise_for_status()
    ended = [guest.get(f"/api/runs/{waiting.json()['id']}{path}") for path in ("?wait=60", "/events")]
    assert ended[0].json()["error"]["type"] == "cancelled"
    assert not any(word in each.text for each in ended for word in ("secret", "admin"))


def test_a_sub_run_is_seen_only_while_it_asks_the_guest_and_only_as_its_question(stage, guest):
    confirm = step("confirm", input={"total": "12"}, approval={"by": "owner"})
    stage.workflow([confirm], "secret-inner")
    stage.workflow([{"name": "secret-step", "workflowRef": "secret-inner", "input": {"a": "'secret'"}}], guests=True)
    root = stage.start(api=guest)
    [asking] = eventually(lambda: guest.get("/api/approvals").json()["results"])
    assert (asking["rootRunId"], asking["requiresAction"]["input"]) == (root["id"], {"total": 12})
    assert guest.get(f"/api/runs/{asking['id']}").json() == asking
    last = guest.get(f"/api/runs/{root['id']}/events").json()["results"][-1]
    assert (last["runId"], last["data"]) == (asking["id"], {"status": "requires_action"})
    assert guest.post(f"/api/runs/{asking['id']}/cancel").status_code == 404
    assert stage.decide(asking, api=stage.client("other", "guest")).status_code == 404

    decided = stage.decide(asking, api=guest).raise_for_status()
    assert "secret" not in json.dumps([asking, decided.json()])
    assert refusal(stage.decide(asking, api=guest)) == (409, "not_awaiting_action")
    assert guest.get(f"/api/runs/{asking['id']}").status_code == 404
    assert guest.get(f"/api/runs/{root['id']}?wait=60").json()["output"] == {"total": 12}


def test_a_guest_answers_a_question_that_is_theirs(stage, guest):
    size = {"name": "size", "ask": {"prompt": "Which size?", "by": "owner"}, "outputSchema": {"enum": ["S", "L"]}}
    stage.workflow([size], guests=True)
    with Client(stage.platform.url, guest.headers["Authorization"].split()[1], stage.namespace) as client:
        run = client.start_workflow("flow", {}, labels={"order": "A-17"})
        [asking] = eventually(lambda: list(client.approvals()))
        assert (asking.requires_action.prompt, asking.labels) == ("Which size?", {"order": "A-17"})
        assert stage.decide({"id": asking.id}, api=guest, output="XL").status_code == 422
        client.resume(asking.id, "approve", output="L")
        assert client.wait(run.id).result() == "L"
        assert [each.id for each in client.runs(labels={"order": "A-17"})] == [run.id]


def test_a_guests_streams_have_the_live_text_of_those_who_talk_to_them_and_of_nobody_else(stage, guest):
    stage.agent("front", asks(hand_off("back")))
    stage.agent("back", speaks("One moment.", after(asks(delegate("secret-agent", "A secret task")), "Done.")))
    stage.agent("secret-agent", speaks("A secret thought", failing(message="A secret fault")))
    roster = [seat("back", delegateTo=["secret-agent"]), "secret-agent"]
    form_team(stage, {"agentRef": "front", "transferTo": ["back"]}, roster, guests=True)
    talk, heard = Talk(stage, guest), []
    with guest.stream("GET", f"{talk.path}/events", headers=SSE) as stream:
        lines = stream.iter_lines()
        next(lines)
        with Client(stage.platform.url, guest.headers["Authorization"].split()[1], stage.namespace) as client:
            *_, answer = client.stream_answer(client.send(talk.id, "Hello").id)
        for event in events_in(lines):
            heard.append(event)
            if (event["runId"], event["data"].get("status")) == (answer.id, "succeeded"):
                break
    assert answer.result() == "Done."
    assert {each["data"]["text"] for each in heard if each["type"] == "delta"} == {"One moment."}
    assert {each["type"] for each in heard} == {"status", "transfer", "delta"}
    assert {each["runId"] for each in heard} == {answer.id, answer.handoff_from_run_id}
    assert len(stage.calls("secret-agent")) == 1


def test_a_stream_and_a_wait_end_when_their_token_expires(platform, issuer, agents, namespace):
    stage, gate = Stage(platform, agents, NAMESPACE), Gate()
    stage.agent(namespace, gate, guests=True)
    run = stage.start_agent(namespace, api=platform.http(issuer.token(namespace)))
    with httpx.Client(base_url=f"{platform.url}/api/runs/", timeout=30, trust_env=False) as api:
        for path, headers in [(f"{run['id']}/events", SSE), (f"{run['id']}?wait=60", {})]:

            def ask(path=path, headers=headers):
                api.headers["Authorization"] = f"Bearer {issuer.token(namespace, exp=time.time() + 0.5)}"
                return api.get(path, headers=headers).is_success

            eventually(ask)
            assert api.get(path, headers=headers).status_code == 401
    gate.open()


def test_what_is_added_to_a_run_or_an_event_is_hidden():
    action = {"kind": "input", "by": "owner", "new": 1}
    run = {"parentRunId": None, "senderRunId": None, "error": None, "waitingFor": None, "requiresAction": action}
    event = {"type": "status", "new": 1, "data": {"status": "queued", "new": 1}}
    assert "new" not in json.dumps([guests.run({**run, "new": 1}), guests.event(event)])


# Every route, by what it gives a guest. A new one fails the walk below until it is listed here.

OPEN = """
    GET api/whoami
    GET POST api/runs
    GET api/runs/<uuid:id>
    GET api/runs/<uuid:id>/tree
    GET api/runs/<uuid:id>/events
    POST api/runs/<uuid:id>/cancel
    POST api/runs/<uuid:id>/resume
    GET api/approvals
    POST api/workflows/<str:name>/runs
    GET POST api/conversations
    GET api/conversations/<uuid:id>
    GET POST api/conversations/<uuid:id>/messages
    GET api/conversations/<uuid:id>/events
"""
PUBLIC = """
    GET .well-known/jwks.json
    GET api/health
    GET api/schema
    GET api/docs
"""
FOR_AGENTS = """
    POST api/runs/<uuid:id>/complete
    POST api/mesh/hops
"""
CLOSED = """
    DELETE api/runs/<uuid:id>
    DELETE api/conversations/<uuid:id>
    GET api/runs/<uuid:id>/turns
    POST api/runs/<uuid:id>/fork
    POST api/runs/<uuid:id>/retry
    POST api/runs/<uuid:id>/signals/<str:name>
    POST api/workflows/runs
    GET api/workflows/spec-schema
    GET api/workflows/<str:name>/recordings
    POST api/apply
    GET api/<resources>
    GET PUT DELETE api/<resources>/<str:name>
    GET api/<resources>/<str:name>/revisions
    POST api/<resources>/<str:name>/rollback
    GET api/<resources>/<str:name>/dead-letters
    GET DELETE api/<resources>/<str:name>/dead-letters/<uuid:id>
    POST api/<resources>/<str:name>/dead-letters/<uuid:id>/redrive
    GET metrics
    GET a2a/{namespace}/{plural}/{name}/.well-known/agent-card.json
    POST a2a/{namespace}/{plural}/{name}
    POST a2a/{namespace}/{plural}/{name}/
"""
WAYS_IN = {"", "^api(?:/|$)", "admin/login/", "admin/login/sso/", "admin/login/sso/callback/"}
"""These have no user yet. Every other page of the admin is closed to a guest."""


def listed(table):
    return {(method, line.split()[-1]) for line in table.strip().splitlines() for method in line.split()[:-1]}


def routes(patterns=None, prefix=""):
    """Yield each route of the server, with the methods that it takes if it is one of the API."""
    for each in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, prefix + str(each.pattern))
        else:
            view = getattr(each.callback, "view_class", None)
            methods = [name.upper() for name in ("get", "post", "put", "patch", "delete") if hasattr(view, name)]
            yield prefix + str(each.pattern), methods
    if patterns is None:
        yield from ((each.path[1:], each.methods - {"HEAD"}) for each in gateway.application.routes)


def general(route):
    return re.sub(r"namespaces/<str:namespace>/\w+|tenants", "<resources>", route)


class Scene:
    """A namespace in which a guest and a stranger have each run a team and left secrets behind. All is named `main`."""

    def __init__(self, stage, guest):
        def front(call):
            if "state" not in call.body:  # the message is delivered by a root run, in the guest's name and stream
                headers = {"Authorization": call.headers["Authorization"]}
                accepted(
                    stage.api.post("/api/mesh/hops?target=secret-agent&mode=async", json="secret", headers=headers)
                )
            return after(asks(delegate("secret-agent", "A secret task")), "Done.")(call)

        def every_run():
            runs = stage.api.get("/api/runs", params={"namespace": stage.namespace}).json()["results"]
            return all(each["finishedAt"] for each in runs) and runs

        stage.apply(manifests.registry(guards={"maxDeliveries": 1}))
        stage.agent("front", front, description="A secret prompt")
        stage.agent("secret-agent", failing(message="A secret fault"))
        form_team(stage, "front", ["secret-agent"], "main", guests=True)
        stage.workflow([step("secret-step", "secret-agent")], "main", guests=True, description="A secret plan")
        talk, theirs = Talk(stage, guest, team="main"), Talk(stage, stage.client("other", "guest"), team="main")
        theirs.say("Another's secret")
        self.namespace = stage.namespace
        self.own = {talk.id, talk.say("Hello")["id"], stage.start(name="main", api=guest)["id"]}
        self.ids = {each["id"] for each in eventually(every_run)} | {talk.id, theirs.id}
        assert len(self.ids - self.own) == 7

    def paths(self, route, ids):
        """Yield the route's path for each of the ids, with that id. A route that takes no id has one path."""
        values = {"namespace": self.namespace, "name": "main", "plural": "teams", "global": "tenants", "int": "1"}

        def value(part):
            return next((values[key] for key in part.groups() if key in values), "workflows")

        for id in ids if "<uuid:id>" in route else [None]:
            values["uuid"] = id
            yield re.sub(r"<(\w+):(\w+)>|\{(\w+)\}", value, route), id

    def body(self, route):
        """Return a body that would be accepted, from someone who may use the route."""
        return {
            "api/runs": {"namespace": self.namespace, "team": "main"},
            "api/conversations": {"namespace": self.namespace, "team": "main"},
            "api/workflows/<str:name>/runs": {"namespace": self.namespace},
            "api/conversations/<uuid:id>/messages": {"input": "Hello again"},
            "api/runs/<uuid:id>/resume": {"decision": "approve"},
            "api/runs/<uuid:id>/fork": {"fromStep": "secret-step"},
        }.get(route, {})

    def statuses(self, guest, method, route):
        """Try the route on everything, check that it shows nothing but the guest's own, and return what it answered."""
        answered = set()
        for path, id in self.paths(route, self.ids):
            query = {"target": "front"} if route == "api/mesh/hops" else None
            response = guest.request(method, path, params=query, json=None if method == "GET" else self.body(route))
            answered.add(response.status_code)
            assert [each for each in ("secret", *self.ids - self.own) if each in response.text] == [], (method, path)
            assert not response.is_success or id in (None, *self.own), (method, path)
            if response.is_success and route.endswith("/events"):
                stored = response.json()["results"]
                with guest.stream("GET", path, headers=SSE) as stream:
                    streamed = (each for each in events_in(stream.iter_lines()) if each["seq"])
                    assert list(islice(streamed, len(stored))) == stored
        return answered


def test_a_guest_walks_every_route_stream_and_page(stage, guest):
    kinds = {each: table for table in (OPEN, PUBLIC, FOR_AGENTS, CLOSED) for each in listed(table)}
    found = sorted((method, route) for route, methods in routes() if route not in WAYS_IN for method in methods)
    assert {(method, general(route)) for method, route in found} == set(kinds), (
        "classify each route in the tables above"
    )
    pages = [route for route, methods in routes() if not methods and route not in WAYS_IN]
    assert [route for route in pages if not route.startswith("admin/")] == []
    scene, user, elsewhere = Scene(stage, guest), f"guest-{stage.namespace}", f"elsewhere-{stage.namespace}"

    for method, route in found:
        if (kind := kinds[method, general(route)]) is OPEN:
            assert scene.statuses(guest, method, route) - {404} in ({200}, {201}, {202}, {409}), (method, route)
        elif kind is PUBLIC:
            assert guest.get(route, headers={"Authorization": ""}).status_code == 200, route
        else:
            assert scene.statuses(guest, method, route) == {403 if kind is CLOSED else 401}, (method, route)

    # A guest who is an editor elsewhere gets past the door of every route and page, and must find nothing behind it.
    stage.platform.token(user, elsewhere, "editor")
    for method, route in found:
        if kinds[method, general(route)] is not PUBLIC:
            answered = scene.statuses(guest, method, route)
            if kinds[method, general(route)] is CLOSED and route not in ("metrics", "api/workflows/spec-schema"):
                assert answered <= {403, 404, 422}, (method, route)
    with closing(Visitor(stage.platform, user)) as visitor:

        def visit(route):
            for path, _ in scene.paths(route.removeprefix("admin/"), scene.own):
                yield from (visitor.get(path), visitor.submit(path, decision="approve", action_id="1", input="{}"))

        assert not any("secret" in html or "/main/" in html for html in visitor.crawl().values())
        for route in pages:
            if "<uuid:id>" in route or "<slug:namespace>" in route:
                assert {each.status_code for each in visit(route)} <= {403, 404, 405}, route

        stage.platform.sql("DELETE FROM registry_rolebinding WHERE namespace = %s", [elsewhere])
        for route in pages:
            lands_on = {each.headers.get("Location", "").partition("?")[0] for each in visit(route)}
            assert lands_on == {"/admin/" if route == "admin/logout/" else "/admin/login/"}, route
        assert "no role that opens the admin" in visitor.submit("login/", username=user, password=PASSWORD).text
