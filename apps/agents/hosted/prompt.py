"""This module builds the chat request for a turn.

It is built anew each time from the stored turns, so any worker can make it.
"""

import json
from collections.abc import Iterator

from apps.agents.hosted import answers
from apps.agents.hosted.toolbox import Toolbox
from ctxmesh.engine.agents.invocation import Invocation, Turn
from ctxmesh.engine.agents.replies import Result
from ctxmesh.jsontext import Json

MAX_GRAMMAR_BOUND = 20
_FILLERS = {"user": "(Earlier messages are left out.)", "assistant": "(This got no answer.)"}


def request(call: Invocation, toolbox: Toolbox) -> dict[str, Json]:
    messages = [*_system(call), *_dialogue(call)]
    for turn in call.turns:
        messages += _tool_turn(turn, toolbox) if turn["calls"] else _repair(turn, call.output_schema)
    body: dict[str, Json] = {"messages": messages}
    repairing = bool(call.turns) and not call.turns[-1]["calls"]
    # Never both: a server that enforces a format by grammar leaves the model no way to call a tool.
    if toolbox.functions and not repairing:
        body["tools"] = [{"type": "function", "function": each} for each in toolbox.functions]
    elif isinstance(call.output_schema, dict) and call.output_schema.get("type") == "object":
        schema = {"name": "output", "schema": _without_large_bounds(call.output_schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return well_formed(body)


def well_formed(value: dict[str, Json]) -> dict[str, Json]:
    """Return the value with its lone surrogates replaced, since the libraries send UTF-8."""
    return dict(json.loads(_text(value).encode(errors="replace")))


def _without_large_bounds(schema: Json) -> Json:
    """Return the schema without its large bounds.

    llama.cpp spells a bound out in its grammar, and fails on a large one. The output is held to it all the same.
    """
    if isinstance(schema, list):
        return [_without_large_bounds(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    large = [
        key for key in ("maxLength", "maxItems") if type(schema.get(key)) is int and schema[key] > MAX_GRAMMAR_BOUND
    ]
    return {key: _without_large_bounds(each) for key, each in schema.items() if key not in large}


def _system(call: Invocation) -> list[Json]:
    assert call.spec.model
    parts = [call.spec.model.instructions]
    if call.extras:
        parts.append(f"What you have to work with: {_text(dict(call.extras))}")
    if call.output_schema is not None:
        parts.append(f"Give your final answer as JSON alone, fitting this JSON Schema: {_text(call.output_schema)}")
    content = "\n\n".join(filter(None, parts))
    return [{"role": "system", "content": content}] if content else []


def _dialogue(call: Invocation) -> Iterator[Json]:
    """Yield the history and the input, with fillers so that the roles alternate.

    Many chat templates refuse roles that do not alternate, as after a turn that failed.
    """
    due = "user"
    for message in (*call.history, {"role": "user", "content": call.input}):
        if message["role"] != due:
            yield {"role": due, "content": _FILLERS[due]}
        yield {"role": message["role"], "content": _text(message["content"])}
        due = "assistant" if message["role"] == "user" else "user"


def _tool_turn(turn: Turn, toolbox: Toolbox) -> list[Json]:
    asked, results = [], []
    for each in turn["calls"]:
        # Servers parse the arguments of earlier calls, and refuse the request if they cannot.
        arguments = each["arguments"] if isinstance(each["arguments"], dict) else {}
        function = {"name": toolbox.alias_of(each), "arguments": _text(arguments)}
        asked.append({"id": each["id"], "type": "function", "function": function})
        results.append({"role": "tool", "tool_call_id": each["id"], "content": _result(each["result"])})
    return [{"role": "assistant", "content": _text(turn["state"] or "") or None, "tool_calls": asked}, *results]


def _repair(turn: Turn, schema: Json) -> list[Json]:
    _, fault = answers.structured(turn["state"], schema)
    again = f"{fault or 'The output does not fit its schema.'}\nAnswer again, with the corrected JSON alone."
    return [
        {"role": "assistant", "content": turn["state"] or _FILLERS["assistant"]},
        {"role": "user", "content": again},
    ]


def _result(result: Result) -> str:
    content = _text(result["content"])
    return f"Error ({result['code']}): {content}" if result["isError"] else content


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
