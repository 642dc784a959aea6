"""These filters and tags format values for the admin's pages."""

import json
import re
import secrets
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from apps.console import sections
from apps.registry.models import Resource
from apps.runs.models import Run
from ctxmesh import yamltext
from ctxmesh.cli.terminal.text import dollars, one_line
from ctxmesh.jsontext import Json
from ctxmesh.resources import conditions
from ctxmesh.roles import Caller

register = template.Library()

MAX_SHOWN_CHARACTERS = 20_000
_JSON_TOKEN = re.compile(r'(?P<key>"(?:[^"\\]|\\.)*"(?=:))|(?P<text>"(?:[^"\\]|\\.)*"?)|(?P<atom>[-+.\w]+)')
_UNITS = ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s"))
_STATUS_WORDS = {"requires_action": "needs approval", "unreached": "not reached", "unstarted": "not started"}

register.filter("yaml", yamltext.dumps)
register.filter(dollars)


@register.filter
def badge(status: str) -> SafeString:
    return format_html('<span class="badge is-{}">{}</span>', status, status_words(status))


@register.filter
def status_words(status: str) -> str:
    return _STATUS_WORDS.get(status, status)


@register.filter
def duration(span: timedelta) -> str:
    seconds = max(0.0, span.total_seconds())
    for size, unit, smaller, smaller_unit in _UNITS:
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} {seconds % size // smaller:.0f} {smaller_unit}"
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.0f} ms"


@register.filter
def elapsed(run: Run) -> str:
    return duration((run.finished_at or timezone.now()) - run.created_at)


@register.filter
def ago(moment: datetime | None) -> SafeString:
    if moment is None:
        return mark_safe("")
    seconds = (timezone.now() - moment).total_seconds()
    span = abs(seconds)
    amount = next((f"{span / size:.0f} {unit}" for size, unit, *_ in _UNITS if span >= size), None)
    words = (f"{amount} ago" if amount else "just now") if seconds >= 0 else f"in {amount or 'under a minute'}"
    return format_html('<time datetime="{}" title="{} UTC">{}</time>', moment.isoformat(), f"{moment:%F %T}", words)


@register.filter
def tokens(run: Run) -> str:
    total = run.input_tokens + run.output_tokens
    return f"{total:,}" if total else ""


@register.filter
def item(run: Run) -> int | None:
    """Return a run's index in its map or loop. That of a parallel's branch means nothing to a reader."""
    return None if run.context.get("is_branch") else run.item


@register.filter
def place(run: Run) -> str:
    """Return a run's step with its item, such as `convert[3]`."""
    return (run.step or "") if (index := item(run)) is None else f"{run.step}[{index}]"


@register.filter
def doer(run: Run) -> str:
    """Return what ran for a step."""
    if run.kind != "body":
        return run.label
    return "branch" if run.context.get("is_branch") else "body"


@register.filter
def short(run_id: object) -> str:
    """Return the end of an id. Ids start with the time, so it is their end that tells them apart."""
    return str(run_id)[-8:]


@register.filter
def pairs(mapping: dict[str, Json] | None) -> list[tuple[str, Json]]:
    """Return a dict's items. In a template, `.items` would find a key of that name first."""
    return list(mapping.items()) if mapping else []


@register.filter
def glimpse(value: Json, width: int = 120) -> str:
    return one_line(value if isinstance(value, str) else _start_of(value, width * 4, None), width)


@register.filter
def quoting_code(text: str) -> SafeString:
    """Render text with whatever is between backticks as code."""
    return mark_safe(re.sub("`([^`]*)`", r"<code>\1</code>", escape(text)))


@register.filter
def payload(value: Json) -> SafeString:
    """Render text as it is, and other JSON indented and coloured, with a note if anything is left out."""
    text = value if isinstance(value, str) else _start_of(value, MAX_SHOWN_CHARACTERS, 2)
    shown = text[:MAX_SHOWN_CHARACTERS]
    note = mark_safe('<p class="clipped">Only the start is shown. The API has all of it.</p>')
    body = shown if isinstance(value, str) else _coloured(shown)
    classes = "payload words" if isinstance(value, str) else "payload"
    return format_html('<pre class="{}">\n{}</pre>{}', classes, body, note if shown != text else "")


@register.filter
def in_full(value: Json) -> SafeString:
    """Render a value like `payload` but whole, since a person is to approve it. A long one is not laid out."""
    if len(value if isinstance(value, str) else _start_of(value, MAX_SHOWN_CHARACTERS, 2)) <= MAX_SHOWN_CHARACTERS:
        return payload(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return format_html('<pre class="payload words">\n{}</pre>', text)


@register.filter
def fault(row: Resource) -> str | None:
    return conditions.fault_in(row.status)


@register.filter
def section_of(row: Resource) -> sections.Section:
    return sections.BY_KIND[row.kind.name]


@register.filter
def page(row: Resource, name: str = "resource") -> str:
    return section_of(row).url_of(row.namespace, row.name, name)


@register.filter
def can_run(caller: Caller, namespace: str) -> bool:
    return caller.can_run(namespace)


@register.simple_tag
def resource_url(kind: str, namespace: str, name: str) -> str:
    return sections.BY_KIND[kind].url_of(namespace, name)


@register.simple_tag
def once() -> SafeString:
    """Render a hidden idempotency key, so that a form which is sent twice starts one run."""
    return format_html('<input type="hidden" name="once" value="{}">', secrets.token_hex(16))


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html('<span class="material-symbols-outlined" aria-hidden="true">{}</span>', name)


def _start_of(value: Json, length: int, indent: int | None) -> str:
    """Return the start of a value's JSON: just over `length` characters, without writing out the rest."""
    text = ""
    for part in json.JSONEncoder(ensure_ascii=False, indent=indent).iterencode(value):
        if len(text := text + part) > length:
            break
    return text


def _coloured(text: str) -> SafeString:
    parts: list[Any] = []
    end = 0
    for token in _JSON_TOKEN.finditer(text):
        parts += [escape(text[end : token.start()]), f'<span class="{token.lastgroup}">{escape(token[0])}</span>']
        end = token.end()
    return mark_safe("".join([*parts, escape(text[end:])]))
