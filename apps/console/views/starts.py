"""This view is the form that starts a workflow, a team or an agent."""

import json

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import sections
from apps.console.pages import render
from apps.console.sections import Section
from apps.registry import resources
from apps.runs import idempotency, services
from apps.runs.models import Run
from apps.runs.views import Input
from apps.workflows import services as workflows
from ctxmesh import jsontext
from ctxmesh.engine.control import StartRequest
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller

_BLANKS: dict[str, Json] = {"string": "", "number": 0, "integer": 0, "boolean": False, "array": [], "object": {}}


def start(request: HttpRequest, caller: Caller, section: Section, namespace: str, name: str) -> HttpResponse:
    caller.require(namespace, "run")
    row = resources.find(section.kind, namespace, name)
    schema = row.spec.get("inputSchema")
    text, gated = request.POST.get("input"), "gated" in request.POST
    refusal = None
    if text is not None:
        try:
            labels, input = _parse_labels(request.POST.get("labels", "")), _parse(text)
            terms = StartRequest(caller, namespace, labels=labels)
            run = idempotency.once(
                caller.user_id,
                request.POST.get("once"),
                [request.path, input, gated, labels],
                lambda: _start(terms, section, name, input, gated),
            )
            return redirect("admin:run", run.id)
        except Refusal as error:
            refusal = error
    return render(
        request,
        "start",
        f"Start {name}",
        status=refusal.status if refusal else 200,
        section=section,
        row=row,
        schema=schema,
        text=json.dumps(blank(schema or {"type": "object"}), indent=2, ensure_ascii=False) if text is None else text,
        gated=gated,
        refusal=refusal,
    )


def _start(terms: StartRequest, section: Section, name: str, input: Json, gated: bool) -> Run:
    if section is sections.WORKFLOWS:
        return workflows.start(terms, name, input, require_approval=gated)
    agent, team = (None, name) if section is sections.TEAMS else (name, None)
    return services.start_agent(terms, input, agent, team, plan=gated)


def _parse(text: str) -> Json:
    try:
        return jsontext.loads(text)
    except jsontext.JsonError as error:
        raise Refusal(422, "invalid", f"The input {error}. Put plain text in double quotes.") from None


def _parse_labels(text: str) -> dict[str, str]:
    pairs = [line.partition("=") for line in text.splitlines() if line.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise Refusal(422, "invalid", "Write each label on a line of its own, as key=value.")
    return Input.parse({"labels": {key.strip(): value.strip() for key, _, value in pairs}}, "The form").labels


def blank(schema: Json) -> Json:
    """Return a value of the schema's shape, for the user to fill in. The schema may be one that is unsound."""
    match schema:
        case {"default": value} | {"const": value} | {"examples": [value, *_]} | {"enum": [value, *_]}:
            return value
        case {"properties": dict(properties)}:
            return {name: blank(each) for name, each in properties.items()}
        case {"type": str(type)} | {"type": [str(type), *_]}:
            return _BLANKS.get(type)
    return None
