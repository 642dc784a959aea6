"""This view finds whatever a page has printed: an id or a part of one, a part of a name, or a label."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import urlencode

from apps.accounts import tokens
from apps.console import ids, sections
from apps.console.listing import without_payloads
from apps.console.names import Pasted, users_like
from apps.console.pages import render
from apps.console.views import runs
from apps.console.visitors import namespaces, readable
from apps.conversations.services import conversations
from apps.mesh import deadletters
from apps.registry.models import model_of
from apps.runs.filters import NEWEST_FIRST
from ctxmesh.roles import Caller

MAX_RESULTS_PER_KIND = 20


@dataclass(frozen=True)
class Hit:
    name: str
    namespace: str
    noun: str
    url: str


def show(request: HttpRequest, caller: Caller) -> HttpResponse:
    text = request.GET.get("q", "").strip()
    if (token := text.removeprefix("Token/")).startswith(tokens.MARK):
        return redirect(_url("tokens", id=token[: tokens.PREFIX_LENGTH]))
    hits = [*_with_id(caller, text), *_named(caller, text)] if text else []
    run_lists = list(_run_lists(caller, text)) if text else []
    places = {hit.url for hit in hits} | {
        reverse("admin:run", args=[run.id]) for each in run_lists for run in each["runs"]
    }
    if ids.read(text) and len(places) == 1:
        return redirect(places.pop())
    return render(request, "search", "Search", text=text, hits=hits, run_lists=run_lists)


def _with_id(caller: Caller, text: str) -> Iterator[Hit]:
    for talk in conversations(caller).filter(ids.matching(text))[:MAX_RESULTS_PER_KIND]:
        url = reverse("admin:conversation", args=[talk.id])
        yield Hit(talk.team or talk.active_agent, talk.namespace, "conversation", url)
    letters = deadletters.visible(caller).filter(ids.matching(text)).defer("payload", "envelope")
    for letter in letters[:MAX_RESULTS_PER_KIND]:
        url = reverse("admin:dead_letter", args=[letter.id])
        yield Hit(f"{letter.sender} to {letter.receiver}", letter.namespace, "dead letter", url)


def _named(caller: Caller, text: str) -> Iterator[Hit]:
    pasted = Pasted.read(text)
    for section in sections.BY_KIND.values():
        rows = model_of(section.kind)._default_manager.filter(readable(caller), pasted.as_part)
        for namespace, name in rows.order_by("namespace", "name").values_list("namespace", "name")[
            :MAX_RESULTS_PER_KIND
        ]:
            yield Hit(name, namespace, section.noun, section.url_of(namespace, name))
    for namespace in [each for each in namespaces(caller) if text.lower() in each][:MAX_RESULTS_PER_KIND]:
        yield Hit(namespace, "", "namespace", _url("runs", namespace=namespace))
    if caller.is_superuser:
        for person in User.objects.filter(users_like(text)).order_by("username")[:MAX_RESULTS_PER_KIND]:
            yield Hit(person.username, "", "user", reverse("admin:user", args=[person.pk]))


def _run_lists(caller: Caller, text: str) -> Iterator[dict[str, Any]]:
    queries: dict[str, dict[str, Any]] = {
        "with the id, trace or spec": {"id": text},
        "labelled": {"label": [text]},
        "of teams named like": {"team": text},
        "for users named like": {"user": text},
    }
    for title, query in queries.items():
        if newest := list(without_payloads(runs.select(caller, query)).order_by(*NEWEST_FIRST)[:MAX_RESULTS_PER_KIND]):
            yield {"title": title, "runs": newest, "url": _url("runs", **query)}


def _url(page: str, **query: Any) -> str:
    return f"{reverse(f'admin:{page}')}?{urlencode(query, doseq=True)}"
