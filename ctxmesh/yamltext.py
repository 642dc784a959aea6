"""This module writes JSON values as YAML that reads back the same in ctxmesh (YAML 1.2) and in kubectl (YAML 1.1).

Readers disagree on what unquoted text means (`no`, `1_000`, `+.5e3`, `[?a]`), so text is quoted unless it has a form
that all of them take as text.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator

from ruamel.yaml import YAML, events
from ruamel.yaml.tag import Tag

from ctxmesh.jsontext import Json

MAX_INLINE_LENGTH = 70
# A longer key is written after a "?". Readers take 1,024 characters without one, and an escape takes up to ten.
MAX_SIMPLE_KEY_LENGTH = 100

_KEYWORDS = frozenset(("y", "n", "yes", "no", "on", "off", "true", "false", "null"))


def dumps(value: Json) -> str:
    """Return one YAML document. It holds no character that a terminal or a page would hide or act on."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width = 1 << 30
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.emitter.MAX_SIMPLE_KEY_LENGTH = MAX_SIMPLE_KEY_LENGTH
    start, end = events.DocumentStartEvent(), events.DocumentEndEvent()
    yaml.emit([events.StreamStartEvent(), start, *_events(value, inline=False), end, events.StreamEndEvent()], text)
    return re.sub(r"[^\n -~]", _escape_if_unprintable, text.getvalue())


def dumps_all(documents: Iterable[Json]) -> str:
    return "---\n".join(map(dumps, documents))


def _events(value: Json, inline: bool) -> Iterator[events.Event]:
    if isinstance(value, dict):
        inline = inline or ("type" in value and _is_short(value))  # a small schema
        yield events.MappingStartEvent(None, None, True, flow_style=inline)
        for key, member in value.items():
            yield from _events(key, inline)
            yield from _events(member, inline)
        yield events.MappingEndEvent()
    elif isinstance(value, list | tuple):
        inline = inline or (not any(isinstance(each, dict | list | tuple) for each in value) and _is_short(value))
        yield events.SequenceStartEvent(None, None, True, flow_style=inline)
        for item in value:
            yield from _events(item, inline)
        yield events.SequenceEndEvent()
    elif isinstance(value, str):
        yield _scalar(value, _style(value, inline))
    else:
        # YAML 1.1 takes 1e+16 for text, and 1.0e+16 for a number.
        yield _scalar(re.sub(r"^(-?\d+)e", r"\1.0e", json.dumps(value, allow_nan=False)), style=None)


def _scalar(text: str, style: str | None) -> events.Event:
    """Return a scalar's event. The emitter needs a tag, and leaves it out because it is implicit."""
    return events.ScalarEvent(None, Tag(suffix="tag:yaml.org,2002:str"), (True, True, True), text, style=style)


def _is_short(value: Json) -> bool:
    return len(json.dumps(value, ensure_ascii=False)) <= MAX_INLINE_LENGTH


def _style(text: str, inline: bool) -> str | None:
    """Choose double quotes, a literal block, or None for no quotes unless YAML's syntax needs them."""
    if not text.replace("\n", "").isprintable():
        return '"'
    if "\n" in text:
        is_block = not inline and text == text.lstrip() and text.removesuffix("\n") == text.rstrip()
        return "|" if is_block else '"'
    is_word = (text[:1].isalpha() or text.startswith(("$", "/"))) and text.lower() not in _KEYWORDS
    return None if is_word and not (inline and re.search("[?:]", text)) else '"'


def _escape_if_unprintable(match: re.Match[str]) -> str:
    """Escape a character that cannot be printed.

    `_style` has put every such character inside double quotes, where YAML's escapes are Python's.
    """
    return match[0] if match[0].isprintable() else match[0].encode("unicode_escape").decode()
